"""The operator's command line, which the chart fills in."""

import argparse
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    router_image: str
    engine_image: str
    pull_policy: str = "IfNotPresent"
    router_role: str = "pdcluster-router"
    socket_dir: str = "/run/pdcluster"
    url_from: str = "service"
    resync_seconds: float = 30


def parse_settings() -> Settings:
    parser = argparse.ArgumentParser("pd_operator", argument_default=argparse.SUPPRESS)
    parser.add_argument("--router-image", required=True)
    parser.add_argument("--engine-image", required=True, help="unless a PDCluster names another")
    parser.add_argument("--pull-policy", choices=["Always", "IfNotPresent", "Never"])
    parser.add_argument("--router-role", help="the ClusterRole that routers are bound to")
    parser.add_argument("--socket-dir", help="the directory on each node with the agent's socket")
    parser.add_argument("--url-from", choices=["service", "pod"], help="what status.url names")
    parser.add_argument("--resync-seconds", type=float, help="how often everything is listed anew")
    return Settings(**vars(parser.parse_args()))
