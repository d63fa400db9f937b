"""What the engine shows on /metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from pd_engine.scheduling.scheduler import Scheduler


class Metrics:
    def __init__(self, scheduler: Scheduler, attached: Callable[[], bool]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        prompt = self._counter("prompt_tokens", "Prompt tokens, by source of their KV.", "source")
        self.computed_tokens = prompt.labels("computed")
        self.pulled_tokens = prompt.labels("pulled")
        self.pull_fallbacks = self._counter(
            "pull_fallbacks", "Prompts computed here because their pull failed.", "code"
        )
        self.generated_tokens = self._counter("generated_tokens", "Output tokens.")
        self.preemptions = self._counter("preemptions", "Sequences that lost their KV to others.")

        allocator = scheduler.allocator
        blocks = self._gauge("kv_blocks", "Blocks of the KV cache.", "state")
        blocks.labels("free").set_function(lambda: allocator.free)
        blocks.labels("used").set_function(lambda: allocator.total - allocator.free)
        requests = self._gauge("requests", "Requests in the engine, one for each choice.", "state")
        requests.labels("waiting").set_function(lambda: len(scheduler.waiting))
        requests.labels("pulling").set_function(lambda: len(scheduler.pulling))
        requests.labels("running").set_function(lambda: len(scheduler.running))
        self._gauge("agent_attached", "1 while an agent answers.").set_function(attached)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, labels, namespace="pd_engine", registry=self.registry)

    def _gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(name, description, labels, namespace="pd_engine", registry=self.registry)
