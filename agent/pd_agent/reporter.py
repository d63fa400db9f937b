"""Writes each instance's status, when it differs from what the API server holds."""

import asyncio
import logging
from collections.abc import Callable

from pd_agent.agent import Agent, Key
from pd_api.kube import API_FAILURES, ApiError, Body, Kube, resources

log = logging.getLogger(__name__)

# One manager per rank, whichever node it is on: a pod that moves takes its entry along.
MANAGER = "pd-agent-rank-0"
# Lets an attach and its links become one write.
GATHER_SECONDS = 0.02
RETRY_SECONDS = 1.0


class Reporter:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._marked: set[Key] = set()
        self._wake = asyncio.Event()

    def mark(self, key: Key) -> None:
        self._marked.add(key)
        self._wake.set()

    async def run(self, agent: Agent, on_written: Callable[[Body], None]) -> None:
        while True:
            await self._wake.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._wake.clear()
            keys, self._marked = self._marked, set()
            outcomes = await asyncio.gather(*(self._report(agent, k, on_written) for k in keys))
            if not all(outcomes):
                await asyncio.sleep(RETRY_SECONDS)

    async def _report(self, agent: Agent, key: Key, on_written: Callable[[Body], None]) -> bool:
        slot = agent.slots.get(key)
        if slot is None or (status := slot.status(agent.info)) == slot.instance.status:
            return True
        metadata = {"namespace": key[0], "name": key[1], "uid": slot.instance.metadata.uid}
        body = {"metadata": metadata, "status": status.to_json()}
        try:
            on_written(await self._kube.apply(resources.PD_INSTANCES, body, MANAGER, "status"))
        except API_FAILURES as error:
            if isinstance(error, ApiError) and error.status == 404:
                return True
            log.warning("cannot write the status of %s/%s: %r", *key, error)
            self.mark(key)
            return False
        return True
