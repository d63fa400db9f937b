"""A node with real containerd, kubelet and kube-proxy, in namespaces of its own.

`start` runs in the tests' process. This file, run as a program, is the node's first process.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from tests.e2e import network
from tests.e2e.network import ip, mount
from tests.support.waiting import eventually

CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = (
    "blkio",
    "cpu",
    "cpuacct",
    "cpuset",
    "devices",
    "freezer",
    "memory",
    "pids",
    "systemd",
)
# The kubelet sets these for the whole machine, so it is given files in their place.
MACHINE_WIDE_SETTINGS = (
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
)
NAMESPACES = ("--cgroup", "--ipc", "--mount", "--net", "--pid", "--uts")
CONTAINERD = """
version = 2

[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{directory}/cni"
"""


def start(stack, name, directory, logs, authority, server, pause, images):
    """The node ends, with all its containers, when `stack` closes."""
    for part in ("cni", "lib", "log/pods"):
        (directory / part).mkdir(parents=True)
    _write_settings(name, directory, authority, server, pause)
    groups = [_make_cgroup(stack, controller, name) for controller in CONTROLLERS]

    def join_cgroups():
        for group in groups:
            (group / "cgroup.procs").write_text("0")

    program = [sys.executable, "-m", __name__, name, directory, images, logs]
    with (logs / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            ["unshare", *NAMESPACES, "--kill-child", "--mount-proc", *program],
            preexec_fn=join_cgroups,
            stdout=log,
            stderr=log,
        )
    stack.callback(process.wait)
    stack.callback(process.kill)
    ours = Path("/proc/self/ns/net").readlink()
    eventually(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != ours)
    ip(
        f"link add {name} type veth peer name uplink netns {process.pid}",
        f"link set {name} master hub up",
        f"route add {network.pod_range(name)} via {network.node_address(name)}",
    )
    return process


def _make_cgroup(stack, controller, name):
    """Below our own, so that our limits hold for the pods too."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next(
        path for _, names, path in entries if controller in names.removeprefix("name=").split(",")
    )
    parent = CGROUPS / controller / own.lstrip("/")
    group = parent / f"pdcluster-e2e-{name}-{os.urandom(4).hex()}"
    group.mkdir()
    stack.callback(eventually, lambda: _remove_cgroup(group))
    if controller == "cpuset":
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (group / setting).write_text((parent / setting).read_text())
    return group


def _remove_cgroup(group):
    try:
        for path, _, _ in os.walk(group, topdown=False):
            Path(path).rmdir()
    except OSError:
        return False  # Its last processes are still ending.
    return True


def _write_settings(name, directory, authority, server, pause):
    own = authority.issue(name, f"system:node:{name}", "system:nodes", network.node_address(name))
    authority.write_kubeconfig(directory / "kubelet.kubeconfig", server, own)
    proxy = authority.issue(f"{name}-proxy", "system:kube-proxy")
    authority.write_kubeconfig(directory / "proxy.kubeconfig", server, proxy)
    (directory / "containerd.toml").write_text(CONTAINERD.format(pause=pause, directory=directory))
    addresses = {
        "type": "host-local",
        "subnet": network.pod_range(name),
        "routes": [{"dst": network.EVERYTHING}],
    }
    bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": addresses}
    pods = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    (directory / "cni/pods.conflist").write_text(json.dumps(pods))
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(authority.certificate)}},
        "tlsCertFile": str(own.certificate),
        "tlsPrivateKeyFile": str(own.key),
        "clusterDNS": [network.HUB],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/volume-plugins",
        # The disk is the machine's, and an image that was collected could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }
    (directory / "kubelet.yaml").write_text(yaml.safe_dump(kubelet))


def _mount_own_files(directory):
    for path in ("/run", "/dev/shm"):
        mount("--types=tmpfs", "tmpfs", path)
    subprocess.run(["umount", "--no-mtab", "--recursive", "/sys"], check=True)
    mount("--types=sysfs", "sysfs", "/sys")
    mount("--types=tmpfs", "tmpfs", CGROUPS)
    for controller in CONTROLLERS:
        options = "none,name=systemd" if controller == "systemd" else controller
        mount("--mkdir", "--types=cgroup", f"--options={options}", "cgroup", CGROUPS / controller)
    for setting in MACHINE_WIDE_SETTINGS:
        real, copy = Path("/proc/sys", setting), Path("/run", Path(setting).name)
        copy.write_text(real.read_text())
        mount("--bind", copy, real)
    for part in ("lib", "log"):
        mount("--bind", directory / part, f"/var/{part}")
    mount("--make-rshared", "/")


def _join_network(name):
    eventually(lambda: "uplink" in dict(socket.if_nameindex()).values())
    others = [each for each in network.NODES if each != name]
    ip(
        "link set lo up",
        "link set uplink up",
        f"address add {network.node_address(name)}/24 dev uplink",
        # A packet needs a route before kube-proxy's rules can rewrite it.
        f"route add {network.SERVICES} dev uplink",
        *(
            f"route add {network.pod_range(each)} via {network.node_address(each)}"
            for each in others
        ),
    )
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _boot(name, directory, images, logs):
    assert os.getpid() == 1, "this would change the machine's own mounts"
    socket.sethostname(name)
    _mount_own_files(directory)
    _join_network(name)

    def daemon(program, *flags):
        with (logs / f"{name}-{program}.log").open("wb") as log:
            subprocess.Popen([program, *flags], stdout=log, stderr=log)

    daemon("containerd", f"--config={directory}/containerd.toml")
    eventually(Path("/run/containerd/containerd.sock").exists)
    for archive in images.iterdir():
        subprocess.run(["ctr", "--namespace=k8s.io", "images", "import", archive], check=True)
    address = network.node_address(name)
    daemon(
        "kubelet",
        f"--config={directory}/kubelet.yaml",
        f"--kubeconfig={directory}/kubelet.kubeconfig",
        f"--node-ip={address}",
    )
    # The size of the conntrack table is the whole machine's too.
    daemon(
        "kube-proxy",
        f"--kubeconfig={directory}/proxy.kubeconfig",
        f"--bind-address={address}",
        "--conntrack-max-per-core=0",
        # Or a pod would answer the tests directly, past the node that rewrote their request.
        "--masquerade-all",
    )
    while True:
        os.wait()


if __name__ == "__main__":
    _boot(sys.argv[1], *map(Path, sys.argv[2:]))
