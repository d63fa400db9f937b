"""The operator's process."""

import asyncio
import logging
from contextlib import AsyncExitStack

from prometheus_client import CollectorRegistry

from pd_api import process
from pd_api.kube import Kube
from pd_api.names import METRICS_PORT
from pd_operator.agents import AgentRoll
from pd_operator.cache import Cache
from pd_operator.reconciler import Reconciler
from pd_operator.settings import Settings, parse_settings
from pd_operator.watch import watch
from pd_operator.work_queue import WorkQueue


async def operate(settings: Settings) -> None:
    host, namespace = process.required_env("POD_IP"), process.required_env("POD_NAMESPACE")
    registry = CollectorRegistry()
    kube = Kube.from_service_account(process.service_account_dir())
    cache = Cache(settings.namespaces, on_change=lambda key: queue.mark(key))
    agents = AgentRoll(kube, namespace, on_change=cache.touch_all)
    queue: WorkQueue = WorkQueue(Reconciler(kube, cache, agents, settings, registry).reconcile)

    async def reconcile_when_synced() -> None:
        # On a partial view the planner would replace what it cannot see.
        await cache.synced.wait()
        await agents.mirror.synced.wait()
        await queue.run()

    async with kube, asyncio.TaskGroup() as group, AsyncExitStack() as running:
        monitoring = process.monitoring_app(registry, cache.synced.is_set, queue.is_live)
        await running.enter_async_context(process.serving(monitoring, host, METRICS_PORT))
        resync = cache.resync_forever(kube, settings.resync_seconds)
        for service in (resync, agents.mirror.run(), reconcile_when_synced()):
            running.callback(group.create_task(service).cancel)
        # kopf never watches a kind that was missing when it started.
        await cache.synced.wait()
        await watch(kube, cache, on_stop=running.aclose)


if __name__ == "__main__":
    logging.getLogger("kopf").setLevel(logging.WARNING)
    process.run(operate(parse_settings()))
