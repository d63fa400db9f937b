"""The router's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram

SECONDS_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.responses = Counter(
            "pd_router_responses", "Responses by HTTP status", ["status"], registry=registry
        )
        self.hops = Counter(
            "pd_router_prefill_hops",
            "Prefill hops: leased, declined or failed by the engine, or skipped for want of one",
            ["outcome"],
            registry=registry,
        )
        self.decode_failures = Counter(
            "pd_router_decode_failures",
            "Failures of the decode engine: before the response began, or in mid-stream",
            ["stage"],
            registry=registry,
        )
        self.first_event_seconds = Histogram(
            "pd_router_first_event_seconds",
            "Time to the first event of a streamed response",
            buckets=SECONDS_BUCKETS,
            registry=registry,
        )
        for outcome in ("leased", "declined", "failed", "skipped"):
            self.hops.labels(outcome)
        for stage in ("before_response", "mid_stream"):
            self.decode_failures.labels(stage)
