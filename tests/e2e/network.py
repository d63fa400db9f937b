"""The cluster's addresses. They exist only in namespaces that the tests make, with no way out."""

import subprocess

HUB = "172.29.0.1"  # The tests, the control plane and DNS.
EVERYTHING = "172.29.0.0/16"
SERVICES = "172.29.200.0/24"
API_SERVICE = "172.29.200.1"
NODES = {"node-1": 1, "node-2": 2}


def node_address(name):
    return f"172.29.0.{100 + NODES[name]}"


def pod_range(name):
    return f"172.29.{NODES[name]}.0/24"


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *map(str, arguments)], check=True)
