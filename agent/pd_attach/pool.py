"""Host memory that an engine can hand to its agent."""

import fcntl
import mmap
import os


class HostPool:
    """A sealed, fully allocated memfd, mapped into this process as `memory`."""

    def __init__(self, size: int) -> None:
        self.fd = os.memfd_create("kv-pool", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            # Pages are charged to whoever allocates them: the engine's pod, not the agent's.
            os.posix_fallocate(self.fd, 0, size)
            # A pool that shrank under the agent's mapping would kill it with SIGBUS.
            seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
            fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, seals)
            self.memory = mmap.mmap(self.fd, size)
        except BaseException:
            os.close(self.fd)
            raise
