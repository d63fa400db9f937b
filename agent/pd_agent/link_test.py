"""Runs the link test that a PDInstance's annotation asks for."""

import asyncio
import logging
import threading
from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from datadist import DataDistError, Status
from pd_agent import scratch
from pd_agent.core import CountedEndpoint
from pd_api.instance import PDInstance
from pd_api.link_test import LinkTestRequest, LinkTestStatus
from pd_api.names import LINK_TEST_ANNOTATION, endpoint_name

log = logging.getLogger(__name__)


class LinkTester:
    """`status` answers the present annotation, and goes with it."""

    def __init__(
        self,
        endpoint: CountedEndpoint,
        instance: PDInstance,
        tasks: asyncio.TaskGroup,
        on_change: Callable[[], None],
    ) -> None:
        self.status: LinkTestStatus | None = None
        self._endpoint = endpoint
        self._tasks = tasks
        self._on_change = on_change
        # One that is there already may be what a killed command left, long ago.
        self._asked = instance.metadata.annotations.get(LINK_TEST_ANNOTATION)
        self._running: asyncio.Task[None] | None = None

    def follow(self, instance: PDInstance) -> None:
        asked = instance.metadata.annotations.get(LINK_TEST_ANNOTATION)
        if asked == self._asked:
            return
        self._asked, self.status = asked, None
        if self._running:
            self._running.cancel()
        if asked is None:
            return
        try:
            request = LinkTestRequest.model_validate_json(asked)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"]])
            log.warning("%s ignores %s: %s", self._endpoint.name, LINK_TEST_ANNOTATION, cause)
            self._endpoint.tally.count("link_test", Status.LLM_PARAM_INVALID)
        else:
            self._running = self._tasks.create_task(self._run(request, instance))

    async def _run(self, request: LinkTestRequest, instance: PDInstance) -> None:
        stop, loop = threading.Event(), asyncio.get_running_loop()

        def answer(status: LinkTestStatus) -> None:
            if not stop.is_set():
                self._endpoint.tally.count("link_test", Status[status.code])
                self.status = status
                self._on_change()

        try:
            if request.source:
                peer = endpoint_name(instance.metadata.namespace, request.source)
                timeout = instance.spec.transfer.timeout_seconds
                answer(await self._endpoint.aside(scratch.measure, request, peer, timeout, stop))
            else:
                offered = LinkTestStatus(id=request.id, code=Status.LLM_SUCCESS.name)
                ready = partial(loop.call_soon_threadsafe, answer, offered)
                await self._endpoint.aside(scratch.offer, request, ready, stop)
        except DataDistError as error:
            answer(LinkTestStatus(id=request.id, code=error.status.name, message=error.message))
        finally:
            stop.set()
