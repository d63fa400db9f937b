"""Reads Kubernetes' own objects."""

from pd_api.kube import Body


def name_of(body: Body) -> str:
    return str(body["metadata"]["name"])


def title_of(body: Body) -> str:
    return f"{body['metadata']['namespace']}/{name_of(body)}"


def has_condition(body: Body, kind: str) -> bool:
    conditions = body.get("status", {}).get("conditions") or ()
    return any((c["type"], c["status"]) == (kind, "True") for c in conditions)


def is_ready(body: Body) -> bool:
    return has_condition(body, "Ready") and "deletionTimestamp" not in body["metadata"]


def container_statuses(pod: Body) -> list[Body]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def why_not_ready(pod: Body) -> str:
    for condition in pod.get("status", {}).get("conditions", ()):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return f"cannot be scheduled: {condition.get('message')}"
    for container in container_statuses(pod):
        state = container.get("state", {})
        if ended := state.get("terminated") or container.get("lastState", {}).get("terminated"):
            last = (ended.get("message", "").strip().splitlines() or [ended.get("reason")])[-1]
            return f"exited with code {ended['exitCode']}: {last}"
        if waiting := state.get("waiting"):
            return f"waits: {waiting.get('reason')} {waiting.get('message', '')}".strip()
    return "is not ready"
