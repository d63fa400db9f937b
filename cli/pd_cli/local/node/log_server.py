"""The kubelet's API, as far as `kubectl logs` and `pdcluster chat` use it."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from aiohttp import web

from pd_cli.local.logfile import CHUNK_BYTES, seek_last_lines
from pd_cli.local.node.container import Container
from pd_cli.local.node.context import NodeContext
from pd_cli.local.node.pods import Pods
from pd_cli.local.node.port_forward import forward_port

FOLLOW_SECONDS = 0.1
TIME_OPTIONS = {"timestamps", "sinceSeconds", "sinceTime"}


async def serve_logs(node: NodeContext, pods: Pods) -> int:
    """Serve to holders of a certificate from the cluster's authority. Return the port."""
    pki = node.state.pki
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(pki / f"{node.name}.crt", pki / f"{node.name}.key")
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", partial(_send_log, pods))
    app.router.add_route("*", "/portForward/{namespace}/{pod}", partial(forward_port, pods))
    app.router.add_route("*", "/{other:.*}", _refuse)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, node.address, 0, ssl_context=tls).start()
    return int(runner.addresses[0][1])


async def _refuse(request: web.Request) -> web.Response:
    raise web.HTTPBadRequest(text="a process node serves logs, but no exec or attach")


async def _send_log(pods: Pods, request: web.Request) -> web.StreamResponse:
    names, query = request.match_info, request.query
    pod = pods.find(names["namespace"], names["pod"])
    if pod is None or names["container"] not in pod.containers:
        raise web.HTTPNotFound(text=f"no container {names['container']} in pod {names['pod']}")
    if TIME_OPTIONS & query.keys():
        raise web.HTTPBadRequest(text="a process node keeps no times for the lines of a log")
    container = pod.containers[names["container"]]
    attempt = _choose_attempt(container, previous=query.get("previous") == "true")

    def may_grow() -> bool:
        running = container.attempt == attempt and "running" in container.state
        return running and query.get("follow") == "true"

    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    with container.log(attempt).open("rb") as file, suppress(ConnectionError):
        if "tailLines" in query:
            seek_last_lines(file, int(query["tailLines"]))
        await response.prepare(request)
        allowed = int(query.get("limitBytes", 2**63))
        async for chunk in _chunks(file, may_grow):
            await response.write(chunk[:allowed])
            if (allowed := allowed - len(chunk)) <= 0:
                break
    return response


def _choose_attempt(container: Container, previous: bool) -> int:
    # During a back-off, the run that has just ended is both the latest and the previous one.
    step_back = previous and "waiting" not in container.state
    attempt = container.attempt - 1 if step_back else container.attempt
    if attempt < 0:
        problem = "has no previous run" if previous else "has not started"
        raise web.HTTPBadRequest(text=f'container "{container.name}" {problem}')
    return attempt


async def _chunks(file: BinaryIO, may_grow: Callable[[], bool]) -> AsyncIterator[bytes]:
    while True:
        # Asked first, so that the last lines of a process that exits now are not lost.
        growing = may_grow()
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
        if not growing:
            return
        await asyncio.sleep(FOLLOW_SECONDS)
