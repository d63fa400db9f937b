"""Names for shell completion. Whatever fails, the answer is no names."""

import re
from dataclasses import replace

import typer

from pd_api.names import CLUSTER_LABEL
from pd_cli.errors import CommandError
from pd_cli.plugin.flags import Target

PATIENCE_SECONDS = 3
# The shell splits and expands what it is given.
PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")


def cluster_names(ctx: typer.Context) -> list[str]:
    return _listed(ctx, "PD_CLUSTERS")


def instance_names(ctx: typer.Context) -> list[str]:
    name = ctx.params.get("name") or next(iter(ctx.args), None)
    return _listed(ctx, "PD_INSTANCES", name)


def namespace_names(ctx: typer.Context) -> list[str]:
    return _listed(ctx, "NAMESPACES")


def context_names(ctx: typer.Context) -> list[str]:
    from pd_cli.plugin.kubeconfig import Kubeconfig

    try:
        contexts = Kubeconfig(Target.of(ctx).kubeconfig).sections["context"]
    except CommandError:
        return []
    return [name for name in contexts if PLAIN_WORD.fullmatch(name)]


def _listed(ctx: typer.Context, kind: str, cluster: str | None = None) -> list[str]:
    from pd_api.kube import resources
    from pd_cli.plugin.connection import Connection, checked_name, run

    async def names(api: Connection) -> list[str]:
        namespace = None if kind == "NAMESPACES" else api.namespace
        labels = f"{CLUSTER_LABEL}={checked_name('PDCluster', cluster)}" if cluster else ""
        listing = await api.kube.list(getattr(resources, kind), namespace, labels)
        return [body["metadata"]["name"] for body in listing.items]

    try:
        return run(replace(Target.of(ctx), request_timeout=PATIENCE_SECONDS), names)
    except (CommandError, OSError):
        return []
