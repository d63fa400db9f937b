"""The kubelet's port-forwarding, in its WebSocket form."""

import asyncio

from aiohttp import web

from pd_cli import channels
from pd_cli.local.node.pods import Pods


async def forward_port(pods: Pods, request: web.Request) -> web.StreamResponse:
    names, port = request.match_info, request.query.get("port", "")
    socket = web.WebSocketResponse(protocols=[channels.PROTOCOL])
    if socket.can_prepare(request).protocol is None:
        raise web.HTTPBadRequest(
            text=f"a process node forwards ports over {channels.PROTOCOL} only, and not for kubectl"
        )
    pod = pods.find(names["namespace"], names["pod"])
    if pod is None or not pod.context.address:
        raise web.HTTPNotFound(text=f"pod {names['pod']} is not running")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise web.HTTPBadRequest(text=f"{port!r} is not one port")
    try:
        reader, writer = await asyncio.open_connection(pod.context.address, int(port))
    except OSError as error:
        raise web.HTTPBadGateway(text=f"port {port} of pod {names['pod']}: {error}") from error
    try:
        await socket.prepare(request)
        await channels.greet(socket, int(port))
        await channels.relay(socket, reader, writer)
    finally:
        writer.close()
    return socket
