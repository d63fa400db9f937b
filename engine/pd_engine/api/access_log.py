"""Gives each request an id, and each completion one log line at its end."""

import asyncio
import logging
import re
import time
import uuid

from aiohttp import web
from aiohttp.typedefs import Handler

log = logging.getLogger(__name__)

REQUEST_ID = web.RequestKey("request_id", str)

_USABLE_ID = re.compile("[!-~]{1,128}")


@web.middleware
async def log_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    given = request.headers.get("X-Request-Id", "")
    request[REQUEST_ID] = given if _USABLE_ID.fullmatch(given) else uuid.uuid4().hex
    if request.match_info.http_exception or not request.path.endswith("/completions"):
        return await handler(request)
    started, status = time.monotonic(), 500
    try:
        response = await handler(request)
        status = response.status
        return response
    except asyncio.CancelledError:
        status = 499
        raise
    finally:
        fields = {"request_id": request[REQUEST_ID], "path": request.path, "status": status}
        fields["seconds"] = round(time.monotonic() - started, 4)
        log.log(logging.WARNING if status >= 500 else logging.INFO, "request ended", extra=fields)
