"""Opens the API server for one command, and puts its failures into words."""

import asyncio
import os
import re
import ssl
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config.config_exception import ConfigException
from kubernetes.aio.config.kube_config import KubeConfigLoader

from pd_api import process
from pd_api.cluster import PDCluster
from pd_api.instance import Address, PDInstance
from pd_api.kube import ApiError, Body, Kube, resources
from pd_api.kube.client import CALL_SECONDS, MERGE_PATCH
from pd_api.names import CLUSTER_LABEL
from pd_cli.errors import CommandError, NotFound
from pd_cli.plugin.flags import Target
from pd_cli.plugin.kubeconfig import Choice, Kubeconfig

T = TypeVar("T")

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
# `logs --follow` holds one for each container.
MAX_CONNECTIONS = 4096


@dataclass(frozen=True)
class Connection:
    kube: Kube
    namespace: str

    async def cluster(self, name: str) -> PDCluster:
        path = resources.PD_CLUSTERS.path(self.namespace, checked_name("PDCluster", name))
        try:
            return PDCluster.model_validate(await self.kube.call("GET", path))
        except ApiError as error:
            if error.status != 404:
                raise
        raise NotFound(f"no PDCluster {name} in namespace {self.namespace}{await self._hint()}")

    async def instances(self, cluster: PDCluster) -> list[PDInstance]:
        bodies = await self.of_cluster(resources.PD_INSTANCES, cluster)
        return [PDInstance.model_validate(body) for body in bodies]

    async def of_cluster(self, resource: resources.Resource, cluster: PDCluster) -> list[Body]:
        labels = f"{CLUSTER_LABEL}={cluster.metadata.name}"
        return (await self.kube.list(resource, self.namespace, labels)).items

    async def patch(
        self, resource: resources.Resource, name: str, patch: Body, dry_run: bool = False
    ) -> Body:
        query = {"fieldManager": "pdcluster-cli", "dryRun": "All" if dry_run else ""}
        path = resource.path(self.namespace, name)
        return await self.kube.call("PATCH", path, patch, query, MERGE_PATCH)

    async def _hint(self) -> str:
        try:
            items = (await self.kube.list(resources.PD_CLUSTERS)).items
        except ApiError as error:
            return "; the CRDs are missing: run `pdcluster doctor`" if error.status == 404 else ""
        found = [f"{i['metadata']['name']} (-n {i['metadata']['namespace']})" for i in items[:5]]
        return f"; there are: {', '.join(found)}" if found else ""


def checked_name(kind: str, name: str) -> str:
    """Names go into paths and selectors."""
    if not DNS_LABEL.fullmatch(name):
        raise CommandError(f"{name!r} cannot name a {kind}: use up to 63 of a-z, 0-9 and '-'")
    return name


def run(target: Target, work: Callable[[Connection], Awaitable[T]]) -> T:
    return asyncio.run(_run(target, work))


async def _run(target: Target, work: Callable[[Connection], Awaitable[T]]) -> T:
    choice = _choose(target)
    namespace = checked_name("namespace", choice.namespace or "default")
    kube = await _open(choice, target.request_timeout or CALL_SECONDS)
    server = f"the API server at {kube.configuration.host}"
    try:
        async with kube:
            return await work(Connection(kube, namespace))
    except ApiError as error:
        if error.status == 401:
            raise CommandError(f"{server} does not accept your credentials") from error
        raise CommandError(str(error).strip() or f"{server} answered {error.status}") from error
    except TimeoutError as error:
        raise CommandError(f"{server} did not answer in time; see --request-timeout") from error
    except aiohttp.ClientError as error:
        raise CommandError(f"cannot reach {server}: {error}") from error


def _choose(target: Target) -> Choice:
    kubeconfig = Kubeconfig(target.kubeconfig)
    choice = kubeconfig.choose(target)
    if choice.cluster.get("server"):
        return choice
    account, host = process.service_account_dir(), os.environ.get("KUBERNETES_SERVICE_HOST")
    if host and not target.kubeconfig and (account / "token").exists():
        return _in_pod(choice, account, host)
    files = " or ".join(map(str, kubeconfig.paths))
    raise CommandError(
        f"no current context with a server in {files}; set KUBECONFIG, --kubeconfig or --context"
    )


def _in_pod(choice: Choice, account: Path, host: str) -> Choice:
    address = Address(host=host, port=int(os.environ.get("KUBERNETES_SERVICE_PORT", "443")))
    cluster = {"server": f"https://{address}", "certificate-authority": str(account / "ca.crt")}
    user = {"tokenFile": str(account / "token")}
    namespace = choice.namespace or (account / "namespace").read_text().strip()
    return Choice(cluster | choice.cluster, user | choice.user, namespace)


async def _open(choice: Choice, call_seconds: float) -> Kube:
    server, user = str(choice.cluster["server"]).strip(), dict(choice.user)
    server = server if "://" in server else f"https://{server}"
    configuration = Configuration()
    configuration.connection_pool_maxsize = MAX_CONNECTIONS
    # Many clusters' authorities lack extensions that Python 3.13 asks for, and kubectl does not.
    configuration.disable_strict_ssl_verification = True
    try:
        if "tokenFile" in user and "token" not in user:
            user["token"] = Path(user["tokenFile"]).read_text().strip()
        configuration.proxy = _proxy_for(server)
        loader = KubeConfigLoader(
            {
                "current-context": "chosen",
                "contexts": [{"name": "chosen", "context": {"cluster": "it", "user": "me"}}],
                "clusters": [{"name": "it", "cluster": choice.cluster | {"server": server}}],
                "users": [{"name": "me", "user": user}],
            }
        )
        await loader.load_and_set(configuration)
        if hasattr(loader, "exec_plugin_expiry"):
            configuration.refresh_api_key_hook = loader.load_and_set  # type: ignore[assignment]
        return Kube(configuration, _impersonation(user), call_seconds)
    except (ConfigException, ValueError, ssl.SSLError) as error:
        raise CommandError(f"cannot use the server or credentials for {server}: {error}") from error


def _impersonation(user: Body) -> list[tuple[str, str]]:
    groups = [("Impersonate-Group", str(group)) for group in user.get("as-groups", ())]
    if groups and "as" not in user:
        raise CommandError("--as-group needs --as")
    return [("Impersonate-User", str(user["as"])), *groups] if "as" in user else []


def _proxy_for(server: str) -> str | None:
    """As in kubectl, loopback is never proxied, and NO_PROXY may hold address ranges."""
    url, proxies = urlsplit(server), urllib.request.getproxies_environment()
    for network in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(network.strip(), strict=False):
                return None
    if url.hostname == "localhost" or urllib.request.proxy_bypass(url.netloc):
        return None
    return proxies.get(url.scheme)
