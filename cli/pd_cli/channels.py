"""Kubernetes' port-forwarding over a WebSocket, for one port. Both ends use it.

Each message starts with the number of its channel, and each channel with the port.
"""

import asyncio
from contextlib import suppress

from aiohttp import ClientWebSocketResponse, WSMsgType, web

Socket = ClientWebSocketResponse[bool] | web.WebSocketResponse[bool]

PROTOCOL = "v4.channel.k8s.io"
DATA, ERROR = b"\0", b"\1"
CHUNK_BYTES = 64 << 10
GREETING_SECONDS = 15


async def greet(socket: Socket, port: int) -> None:
    for channel in (DATA, ERROR):
        await socket.send_bytes(channel + port.to_bytes(2, "little"))


async def await_greeting(socket: Socket) -> None:
    for _ in (DATA, ERROR):
        await socket.receive(GREETING_SECONDS)


async def relay(socket: Socket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Pass bytes both ways until either side ends."""

    async def send() -> None:
        with suppress(ConnectionError):
            while chunk := await reader.read(CHUNK_BYTES):
                await socket.send_bytes(DATA + chunk)
        await socket.close()

    sending = asyncio.create_task(send())
    try:
        with suppress(ConnectionError):
            async for message in socket:
                if message.type is not WSMsgType.BINARY or message.data[:1] != DATA:
                    break
                writer.write(message.data[1:])
                await writer.drain()
    finally:
        sending.cancel()
        writer.close()
