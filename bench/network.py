"""A network namespace for the run. Mooncake listens on every interface, and here there is one."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

_INSIDE = "DATADIST_BENCH_NAMESPACE"
_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def isolate() -> bool:
    """Starts the program again in a namespace, if the host allows it. Says whether it is in one."""
    if _INSIDE not in os.environ:
        if subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode:
            return False
        os.execvpe(_UNSHARE[0], [*_UNSHARE, *sys.orig_argv], os.environ | {_INSIDE: "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return True


def set_congestion_control(algorithm: str) -> None:
    """For the peers, which take the default. Call it only within the namespace."""
    Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text(algorithm)
