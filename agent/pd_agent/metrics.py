"""The agent's Prometheus metrics."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from datadist import DataDistError, Status

SECONDS_BUCKETS = (0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.statuses = Counter(
            "datadist_status",
            "Core operations by the status code that they ended in",
            ["operation", "code", "pdcluster", "pdinstance"],
            registry=registry,
        )
        self.transferred = Counter(
            "datadist_transfer_bytes",
            "KV bytes pulled by this node's engines",
            ["path"],
            registry=registry,
        )
        self.seconds = Histogram(
            "datadist_operation_seconds",
            "Time of core operations",
            ["operation"],
            buckets=SECONDS_BUCKETS,
            registry=registry,
        )
        self.links = Gauge(
            "datadist_links",
            "Links that this node's decode instances are to make",
            ["state"],
            registry=registry,
        )
        self.leases = Gauge(
            "datadist_leases", "Leases held out by this node's engines", registry=registry
        )
        self.registered = Gauge(
            "datadist_registered_bytes", "KV memory registered on this node", registry=registry
        )
        for path in ("local", "tcp"):
            self.transferred.labels(path)

    def forget(self, cluster: str, instance: str) -> None:
        self.statuses.remove_by_labels({"pdcluster": cluster, "pdinstance": instance})


@dataclass(frozen=True)
class Tally:
    """Counts the operations of one instance."""

    metrics: Metrics
    cluster: str = ""
    instance: str = ""

    def count(self, operation: str, status: Status) -> None:
        self.metrics.statuses.labels(operation, status.name, self.cluster, self.instance).inc()

    @contextmanager
    def of(self, operation: str) -> Iterator[None]:
        """Whatever happens inside ends in exactly one count."""
        status, start = Status.LLM_FAILED, time.perf_counter()
        try:
            yield
            status = Status.LLM_SUCCESS
        except DataDistError as error:
            status = error.status
            raise
        finally:
            self.count(operation, status)
            self.metrics.seconds.labels(operation).observe(time.perf_counter() - start)
