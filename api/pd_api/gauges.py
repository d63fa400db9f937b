"""A gauge whose series are read at each scrape, so that none outlives its subject."""

from collections.abc import Callable, Iterable, Sequence

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

# The values of the labels, and the gauge's value.
Series = Iterable[tuple[Sequence[str], float]]


class ComputedGauge(Collector):
    def __init__(
        self,
        name: str,
        documentation: str,
        labelnames: Sequence[str],
        registry: CollectorRegistry,
        read: Callable[[], Series] = tuple,
    ) -> None:
        self.labelnames = labelnames
        self.read = read
        self._name = name
        self._documentation = documentation
        registry.register(self)

    def describe(self) -> list[GaugeMetricFamily]:
        return [GaugeMetricFamily(self._name, self._documentation, labels=self.labelnames)]

    def collect(self) -> list[GaugeMetricFamily]:
        (family,) = self.describe()
        for labels, value in self.read():
            family.add_metric(labels, value)
        return [family]
