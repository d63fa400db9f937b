"""The routes that clients see."""

import asyncio
import codecs

import aiohttp
from aiohttp import web
from pydantic_core import from_json

from pd_router.accounting import REQUEST_ID_HEADER, TRACE, accounting
from pd_router.answers import Json
from pd_router.directory import Directory
from pd_router.errors import RouterError, shape_errors
from pd_router.exchange import Exchange
from pd_router.metrics import Metrics

MAX_BODY_BYTES = 16 << 20
BODY_SECONDS = 60
CONNECT_SECONDS = 5


def engine_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # One connection for each stream; the engines do the queueing.
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def front_door(directory: Directory, namespace: str, metrics: Metrics) -> web.Application:
    async def complete(request: web.Request) -> web.StreamResponse:
        body = await _read_object(request)
        return await Exchange(request, body, directory, namespace, metrics).run()

    async def models(request: web.Request) -> web.StreamResponse:
        return await Exchange(request, None, directory, namespace, metrics).run()

    async def health(_: web.Request) -> web.Response:
        if not directory.engines:
            raise RouterError(503, "no_engine", "no engine is ready")
        return web.Response(text="ok\n")

    async def on_response(request: web.Request, response: web.StreamResponse) -> None:
        metrics.responses(response.status).inc()
        if trace := request.get(TRACE):
            response.headers[REQUEST_ID_HEADER] = trace.request_id

    middlewares = [accounting(metrics), shape_errors]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(on_response)
    app.router.add_post("/v1/completions", complete)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/v1/models", models)
    app.router.add_get("/health", health)
    return app


async def _read_object(request: web.Request) -> Json:
    too_large = RouterError(413, "request_too_large", f"the body is over {MAX_BODY_BYTES} bytes")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            raw = await request.read()
        body = from_json(
            raw.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings=False
        )
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise RouterError(408, "slow_body", f"the body took over {BODY_SECONDS} s") from None
    except (ValueError, web.RequestPayloadError) as error:
        raise RouterError(400, "invalid_json", f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise RouterError(400, "invalid_json", "the body must be a JSON object")
    return body
