"""`pdcluster link-test`: has the agents move verified scratch bytes over each link in turn."""

import asyncio
import secrets
import time
from contextlib import AsyncExitStack, suppress

from rich.text import Text

from pd_api.base import Model
from pd_api.instance import PDInstance
from pd_api.kube import API_FAILURES, ApiError, resources
from pd_api.link_test import LinkTestRequest, LinkTestStatus
from pd_api.names import LINK_TEST_ANNOTATION
from pd_cli.errors import CommandError, Unhealthy
from pd_cli.plugin.connection import Connection
from pd_cli.plugin.report import LinkRow, links_of, live_report
from pd_cli.plugin.terminal import Output, show, show_json, size, table, text
from pd_cli.progress import spinner

POLL_SECONDS = 0.05
SUCCESS = "LLM_SUCCESS"


class Result(Model):
    decode: str
    prefill: str
    ok: bool
    code: str | None
    message: str | None = None
    path: str | None = None
    verified_bytes: int | None = None
    bytes_per_second: int | None = None
    latency_microseconds: float | None = None


async def link_test(api: Connection, name: str, nbytes: int, wait: float, output: Output) -> bool:
    links = list(links_of(await api.instances(await api.cluster(name))))
    if not links:
        raise Unhealthy(f"{name} has no links to test; see `pdcluster status {name}`")
    results = []
    # One at a time, so that no link competes with another, and scratch memory stays small.
    for number, link in enumerate(links, 1):
        with spinner(f"link {number} of {len(links)}"):
            results.append(await _test(api, link, nbytes, wait))
    ok = all(result.ok for result in results)
    if output is Output.JSON:
        rows = [result.model_dump(mode="json", by_alias=True) for result in results]
        show_json({"name": name, "namespace": api.namespace, "ok": ok, "links": rows})
    else:
        _draw(results)
    return ok


async def _test(api: Connection, link: LinkRow, nbytes: int, wait: float) -> Result:
    pair = {"decode": link.decode, "prefill": link.prefill}
    if not link.up:
        message = f"the link is down: {link.message or 'it is not made yet'}"
        return Result.model_validate(pair | {"ok": False, "code": link.code, "message": message})
    offer = LinkTestRequest(id=secrets.token_hex(8), bytes=nbytes)
    read = offer.model_copy(update={"source": link.prefill})
    async with AsyncExitStack() as cleanup:
        for instance, request in ((link.prefill, offer), (link.decode, read)):
            cleanup.push_async_callback(_withdraw, api, instance, request)
            status = await _ask(api, instance, request, wait)
            if status.code != SUCCESS:
                break
    return Result.model_validate(status.model_dump() | pair | {"ok": status.code == SUCCESS})


async def _ask(api: Connection, name: str, request: LinkTestRequest, wait: float) -> LinkTestStatus:
    deadline = time.monotonic() + wait
    patch = {"metadata": {"annotations": {LINK_TEST_ANNOTATION: request.encode()}}}
    try:
        await api.patch(resources.PD_INSTANCES, name, patch)
    except ApiError as error:
        if error.status != 404:
            raise
    while instance := await _get(api, name):
        report = live_report(instance)
        if report and report.link_test and report.link_test.id == request.id:
            return report.link_test
        if instance.metadata.annotations.get(LINK_TEST_ANNOTATION) != request.encode():
            raise CommandError(f"another link-test is using {name}; run one at a time")
        if time.monotonic() >= deadline:
            message = f"the agent of {name} did not answer in {wait:g} s; run `pdcluster doctor`"
            return LinkTestStatus(id=request.id, code="LLM_TIMEOUT", message=message)
        await asyncio.sleep(POLL_SECONDS)
    return LinkTestStatus(id=request.id, code="LLM_NOT_YET_LINK", message=f"{name} was deleted")


async def _get(api: Connection, name: str) -> PDInstance | None:
    body = await api.kube.get(resources.PD_INSTANCES, api.namespace, name)
    return PDInstance.model_validate(body) if body else None


async def _withdraw(api: Connection, name: str, request: LinkTestRequest) -> None:
    # If this fails, the agent frees its scratch memory by the clock.
    with suppress(*API_FAILURES):
        instance = await _get(api, name)
        if instance and instance.metadata.annotations.get(LINK_TEST_ANNOTATION) == request.encode():
            patch = {"metadata": {"annotations": {LINK_TEST_ANNOTATION: None}}}
            await api.patch(resources.PD_INSTANCES, name, patch)


def _draw(results: list[Result]) -> None:
    def cells(result: Result) -> tuple[object, ...]:
        code = text(result.code or "unknown", "green" if result.ok else "red")
        measured: tuple[str | None, ...] = (None, None, None)
        if result.ok:
            rate = f"{size(result.bytes_per_second)}/s"
            measured = (size(result.verified_bytes), rate, f"{result.latency_microseconds:.1f} us")
        return result.decode, result.prefill, result.path, *measured, code

    headers = ("DECODE", "PREFILL", "PATH", "VERIFIED", "BANDWIDTH", "LATENCY", "CODE")
    failures: list[Text] = [
        text(f"{r.decode} -> {r.prefill}: {r.message}", "red") for r in results if not r.ok
    ]
    passed = f"{len(results) - len(failures)} of {len(results)} links passed"
    show(table(headers, map(cells, results)), *failures, passed)
