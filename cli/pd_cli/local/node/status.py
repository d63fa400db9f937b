"""Works out a pod's status from the state of its containers."""

from pd_api.kube import Body
from pd_cli.local.node.container import Container
from pd_cli.local.node.context import PodContext, timestamp

NO_DEBUGGERS = {
    "reason": "Unsupported",
    "message": "a process node does not support ephemeral containers",
}


class PodStatus:
    def __init__(self, pod: PodContext, init: list[Container], main: list[Container]) -> None:
        self.ended = False
        self.reported: Body = {}
        self._pod = pod
        self._init = init
        self._main = main
        self._start_time = timestamp()
        self._transitions: dict[str, tuple[bool, str]] = {}

    def unreported(self) -> Body | None:
        """The status, if the API server lacks it."""
        status = self._current()
        # While a node is silent, the node controller marks its pods unready.
        overwritten = self._transitions["Ready"][0] and not self._listed_as("Ready")
        return status if status != self.reported or overwritten else None

    def _current(self) -> Body:
        unfinished = [c.name for c in self._init if not c.succeeded]
        unready = [c.name for c in self._main if not c.ready]
        gates = [gate["conditionType"] for gate in self._pod.spec.get("readinessGates", [])]
        closed = [gate for gate in gates if not self._listed_as(gate)]
        host = self._pod.node.address
        status: Body = {
            "phase": self._phase(),
            "startTime": self._start_time,
            "hostIP": host,
            "hostIPs": [{"ip": host}],
            "conditions": [
                self._condition("Initialized", "ContainersNotInitialized", unfinished),
                self._condition("ContainersReady", "ContainersNotReady", unready),
                self._condition(
                    "Ready",
                    "ContainersNotReady" if unready else "ReadinessGatesNotReady",
                    unready or closed,
                ),
            ],
            "initContainerStatuses": [container.status() for container in self._init],
            "containerStatuses": [container.status() for container in self._main],
            "ephemeralContainerStatuses": [
                {"name": debugger["name"], "state": {"waiting": NO_DEBUGGERS}}
                for debugger in self._pod.spec.get("ephemeralContainers", [])
            ],
        }
        if address := self._pod.address:
            status |= {"podIP": address, "podIPs": [{"ip": address}]}
        return status

    def _phase(self) -> str:
        if all(container.succeeded for container in self._main):
            return "Succeeded"
        init_failed = any(c.finished and not c.succeeded for c in self._init)
        if self.ended or init_failed or all(container.finished for container in self._main):
            return "Failed"
        return "Running" if all(container.has_run for container in self._main) else "Pending"

    def _condition(self, kind: str, reason: str, awaited: list[str]) -> Body:
        met = not awaited
        if kind not in self._transitions or self._transitions[kind][0] != met:
            self._transitions[kind] = (met, timestamp())
        return {
            "type": kind,
            "status": str(met),
            "lastTransitionTime": self._transitions[kind][1],
            "reason": None if met else reason,
            "message": None if met else f"waiting for {', '.join(awaited)}",
        }

    def _listed_as(self, kind: str) -> bool:
        conditions = self._pod.body["status"].get("conditions", [])
        return any(c["type"] == kind and c["status"] == "True" for c in conditions)
