"""Keeps a Store equal to a selection of objects on the API server."""

import asyncio
import logging

from pd_api.kube.client import API_FAILURES, WATCH_SECONDS, ApiError, Kube
from pd_api.kube.resources import Resource
from pd_api.kube.store import OnChange, Store

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0


class Mirror:
    """Lists, then watches. While the API server is away, `store` keeps what it last saw."""

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        on_change: OnChange = lambda old, new: None,
        *,
        namespace: str | None = None,
        labels: str = "",
        fields: str = "",
        watch_seconds: int = WATCH_SECONDS,
    ) -> None:
        self.store = Store(on_change)
        self.synced = asyncio.Event()
        self._kube = kube
        self._resource = resource
        self._namespace = namespace
        self._selectors = (labels, fields)
        self._watch_seconds = watch_seconds

    async def run(self) -> None:
        last_cause = ""
        while True:
            try:
                listing = await self._kube.list(self._resource, self._namespace, *self._selectors)
                self.store.replace(listing)
                self.synced.set()
                last_cause = ""
                await self._follow(listing.resource_version)
            except API_FAILURES as error:
                if isinstance(error, ApiError) and error.status == 410:
                    continue
                if (cause := str(error) or type(error).__name__) != last_cause:
                    log.warning("cannot watch %s: %s", self._resource.plural, cause)
                last_cause = cause
                await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self, version: str) -> None:
        while True:
            async for kind, body in self._kube.watch(
                self._resource, self._namespace, version, *self._selectors, self._watch_seconds
            ):
                version = body["metadata"]["resourceVersion"]
                if kind == "DELETED":
                    self.store.discard(body)
                elif kind != "BOOKMARK":
                    self.store.put(body)
