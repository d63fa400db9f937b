"""One client request on its way through prefill and decode."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, suppress

import aiohttp
from aiohttp import web
from pydantic_core import to_json

from pd_api.names import endpoint_name
from pd_policy.routing import choose_route
from pd_router.accounting import CLIENT_GONE, REQUEST_ID_HEADER, TRACE
from pd_router.answers import (
    DONE,
    EVENT_END,
    TRANSFER_FIELD,
    Json,
    public_body,
    public_events,
    transfer_params,
)
from pd_router.directory import Directory
from pd_router.errors import RouterError
from pd_router.metrics import Metrics
from pd_router.upstream import Upstream, UpstreamError

MAX_ATTEMPTS = 3
# How long an engine may answer no probe. Giving up on decode costs more, so it gets longer.
PREFILL_PATIENCE_SECONDS = 5
DECODE_PATIENCE_SECONDS = 30
# How long a client may leave a stream unread once the buffers between us are full.
CLIENT_PATIENCE_SECONDS = 60

# The event loop keeps only weak references to tasks.
_releases: set[asyncio.Task[None]] = set()


class ClientGoneError(Exception):
    """In place of aiohttp's error, a ClientError, which would be held against the engine."""

    def __init__(self, stream: web.StreamResponse) -> None:
        self.stream = stream


class Exchange:
    """Tries another route after a failure, for as long as the client has been sent nothing."""

    def __init__(
        self,
        request: web.Request,
        body: Json | None,
        directory: Directory,
        namespace: str,
        metrics: Metrics,
    ) -> None:
        self._request = request
        # A lease of the client's choosing would be somebody else's KV.
        self._body = body and {key: v for key, v in body.items() if key != TRANSFER_FIELD}
        self._directory = directory
        self._namespace = namespace
        self._metrics = metrics
        self._started = time.monotonic()
        self._trace = request[TRACE]
        self._headers = {REQUEST_ID_HEADER: self._trace.request_id}
        self._stream: web.StreamResponse | None = None

    async def run(self) -> web.StreamResponse:
        failure = RouterError(503, "no_engine", "no engine is ready; see `kubectl get pdc -o wide`")
        not_found: web.StreamResponse | None = None
        other_models: set[str] = set()
        for _ in range(MAX_ATTEMPTS):
            engines = self._directory.engines
            engines = {name: e for name, e in engines.items() if e.revision not in other_models}
            if (route := choose_route(engines)) is None:
                break
            decode = engines[route.decode]
            try:
                with decode.booked():
                    response = await self._attempt(decode, engines.get(route.prefill or ""))
            except ClientGoneError as gone:
                self._trace.status = CLIENT_GONE
                return gone.stream
            except UpstreamError as error:
                failure = RouterError(502, "engine_failed", str(error))
                if self._stream is not None:
                    return await self._break_off(self._stream, failure)
                self._metrics.decode_failures("before_response").inc()
                continue
            if response.status != 404:
                return response
            # In a rollout, another revision may have the model that was asked for.
            not_found = response
            other_models.add(decode.revision)
        if not_found is not None and failure.status != 502:
            return not_found
        raise failure

    async def _attempt(self, decode: Upstream, prefill: Upstream | None) -> web.StreamResponse:
        transfer = await self._prefill(prefill, decode) if self._body is not None else None
        served_by = {"x-pd-decode": decode.name}
        if transfer and prefill:
            served_by["x-pd-prefill"] = prefill.name
        self._trace.prefill, self._trace.decode = served_by.get("x-pd-prefill"), decode.name
        try:
            async with self._call(decode, transfer, DECODE_PATIENCE_SECONDS) as answer:
                if answer.content_type != "text/event-stream":
                    headers = served_by | {"Content-Type": answer.content_type}
                    whole = await public_body(answer)
                    if answer.ok:
                        transfer = None
                    return web.Response(status=answer.status, body=whole, headers=headers)
                async for events in public_events(answer):
                    transfer = None
                    await self._relay(events, served_by)
                    if events.endswith(DONE):
                        # A client that hangs up now has had everything.
                        self._trace.status = answer.status
                assert self._stream is not None  # A whole stream has at least its [DONE].
                return self._stream
        finally:
            # Decode deals with the lease once it serves. Until then, it may never have seen it.
            if transfer and prefill:
                _releases.add(
                    task := asyncio.create_task(_release(prefill, transfer, self._headers))
                )
                task.add_done_callback(_releases.discard)

    async def _prefill(self, prefill: Upstream | None, decode: Upstream) -> Json | None:
        """What decode needs to pull the prompt's KV. Without it, decode computes the prompt."""
        transfer, outcome = None, "skipped"
        if prefill:
            reader = endpoint_name(self._namespace, decode.name)
            ask = {"do_remote_decode": True, "do_remote_prefill": False, "reader": reader}
            try:
                with prefill.booked():
                    async with self._call(prefill, ask, PREFILL_PATIENCE_SECONDS) as answer:
                        if answer.ok:
                            transfer = await transfer_params(answer)
                outcome = "leased" if transfer else "declined"
            except UpstreamError:
                outcome = "failed"
        self._metrics.hops(outcome).inc()
        return transfer

    def _call(
        self, engine: Upstream, transfer: Json | None, patience: float
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        extra = {TRANSFER_FIELD: transfer} if transfer else {}
        body = None if self._body is None else to_json(self._body | extra)
        return engine.call(self._request.path, body, self._headers, patience)

    async def _relay(self, events: bytes, served_by: dict[str, str]) -> None:
        if self._stream is None:
            self._metrics.first_event_seconds.observe(time.monotonic() - self._started)
            headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
            self._stream = web.StreamResponse(headers=headers | served_by)
        try:
            async with asyncio.timeout(CLIENT_PATIENCE_SECONDS):
                await self._stream.prepare(self._request)
                await self._stream.write(events)
        except (ConnectionError, TimeoutError):
            if self._request.transport:
                self._request.transport.abort()
            raise ClientGoneError(self._stream) from None

    async def _break_off(
        self, stream: web.StreamResponse, error: RouterError
    ) -> web.StreamResponse:
        """An error event, so that the client cannot take the stream for a whole one."""
        self._metrics.decode_failures("mid_stream").inc()
        self._trace.status = error.status
        with suppress(ClientGoneError):
            await self._relay(b"data: " + error.body() + EVENT_END, {})
        return stream


async def _release(prefill: Upstream, transfer: Json, headers: dict[str, str]) -> None:
    body = to_json({"lease": transfer.get("lease")})
    with suppress(UpstreamError):
        async with prefill.call("/pd/release", body, headers, PREFILL_PATIENCE_SECONDS):
            pass
