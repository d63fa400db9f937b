"""Pieces that several manifests share."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from pd_api.base import Metadata
from pd_api.cluster import PDCluster
from pd_api.names import API_VERSION, CLUSTER_LABEL

Manifest = dict[str, Any]

# Together these meet the Pod Security level `restricted`. The user is the images' own.
NON_ROOT_POD: Manifest = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "runAsGroup": 65532,
    "seccompProfile": {"type": "RuntimeDefault"},
}
UNPRIVILEGED_CONTAINER: Manifest = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def owner_reference(kind: str, owner: Metadata) -> Manifest:
    return {
        "apiVersion": API_VERSION,
        "kind": kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def owned_by(cluster: PDCluster, name: str, labels: dict[str, str] | None = None) -> Manifest:
    """Metadata by which the garbage collector removes an object with its cluster."""
    return {
        "name": name,
        "namespace": cluster.metadata.namespace,
        "labels": {CLUSTER_LABEL: cluster.metadata.name, **(labels or {})},
        "ownerReferences": [owner_reference("PDCluster", cluster.metadata)],
    }


def with_pull_secrets(spec: Manifest, secrets: Sequence[str]) -> Manifest:
    """A pod's spec, with these after the pull secrets that it has."""
    own = spec.get("imagePullSecrets", [])
    # A template's malformed list is left for the API server to refuse by name.
    if not secrets or not isinstance(own, list):
        return spec
    added = [entry for name in secrets if (entry := {"name": name}) not in own]
    return spec | {"imagePullSecrets": [*own, *added]}


def field_env(name: str, path: str) -> Manifest:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def http_probe(path: str, period: int, failures: int) -> Manifest:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
