"""Finds out which pod is calling. A peer's PID means nothing across pods, so it shows a token."""

from dataclasses import dataclass

from datadist import DataDistError, Status
from pd_api.kube import API_FAILURES, Kube, resources
from pd_api.names import AGENT_AUDIENCE


@dataclass(frozen=True)
class Caller:
    namespace: str
    pod: str
    pod_uid: str
    node: str


async def review_token(kube: Kube, token: str) -> Caller:
    review = {"spec": {"token": token, "audiences": [AGENT_AUDIENCE]}}
    try:
        verdict = (await kube.create(resources.TOKEN_REVIEWS, review))["status"]
    except API_FAILURES as error:
        raise DataDistError(Status.LLM_FAILED, f"cannot review the token: {error!r}") from error
    if not verdict.get("authenticated") or AGENT_AUDIENCE not in verdict.get("audiences", ()):
        cause = verdict.get("error", f"it is not for {AGENT_AUDIENCE}")
        raise DataDistError(Status.LLM_PARAM_INVALID, f"the token is refused: {cause}")
    match verdict["user"]["username"].split(":"), verdict["user"].get("extra"):
        case ["system", "serviceaccount", namespace, _], {
            "authentication.kubernetes.io/pod-name": [pod],
            "authentication.kubernetes.io/pod-uid": [uid],
            "authentication.kubernetes.io/node-name": [node],
        }:
            return Caller(namespace, pod, uid, node)
    raise DataDistError(Status.LLM_PARAM_INVALID, "the token is not bound to a pod on a node")
