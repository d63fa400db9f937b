"""A revision: the hash of what the user wrote for both roles' pods, and those pods rendered."""

from kubernetes.utils.quantity import parse_quantity

from pd_api.base import Role
from pd_api.cluster import ClusterSpec, EngineSpec, PDCluster
from pd_api.names import REVISION_LABEL, revision_name
from pd_operator.manifests.common import Manifest, digest, owned_by
from pd_operator.manifests.engine import PodInputs, engine_template
from pd_operator.settings import Settings


def _inputs(spec: ClusterSpec, role: Role) -> PodInputs:
    own = spec.of_role(role)
    engine = EngineSpec.model_validate(
        spec.engine.to_json() | (own.engine.to_json() if own.engine else {})
    )
    layers = {"spec.podTemplate": spec.pod_template, f"spec.{role}.podTemplate": own.pod_template}
    size = spec.kv_cache.size
    return PodInputs(
        model=spec.model,
        engine=engine.model_copy(update={"args": engine.args or None}),
        kv_cache_bytes=None if size is None else int(parse_quantity(size)),
        overlays={
            path: text for path, layer in layers.items() if layer and (text := layer.to_json())
        },
    )


def revision_of(spec: ClusterSpec) -> str:
    """Fields at their defaults are left out, so a release that adds one restarts no engine."""
    return digest(
        {role: _inputs(spec, role).model_dump(mode="json", exclude_defaults=True) for role in Role}
    )


def controller_revision(cluster: PDCluster, settings: Settings, number: int) -> Manifest:
    revision = revision_of(cluster.spec)
    name = revision_name(cluster.metadata.name, revision)
    return {
        "metadata": owned_by(cluster, name, {REVISION_LABEL: revision}),
        "revision": number,
        "data": {
            role: engine_template(cluster, _inputs(cluster.spec, role), settings) for role in Role
        },
    }


def is_flippable(stored: Manifest) -> bool:
    return bool(stored["data"][Role.PREFILL] == stored["data"][Role.DECODE])
