"""Writes to the API server, and puts each answer in the cache, which would lag otherwise."""

import json
from typing import Any

from kubernetes.utils.quantity import parse_quantity

from pd_api.kube import ApiError, Body, Kube, Resource
from pd_operator.cache import Cache

MANAGER = "pd-operator"
# What we last set, so that a field which we no longer want can be told from someone else's.
APPLIED_ANNOTATION = "pdcluster.io/applied"


class CreateRefusedError(ApiError):
    pass


class Writer:
    def __init__(self, kube: Kube, cache: Cache) -> None:
        self._kube = kube
        self._stores = cache.stores

    async def create(self, resource: Resource, body: Body) -> None:
        path = resource.path(body["metadata"]["namespace"])
        # Strict, or a misspelt field of a podTemplate would be dropped without a word.
        query = {"fieldValidation": "Strict", "fieldManager": MANAGER}
        try:
            created = await self._kube.call("POST", path, resource.typed(body), query)
        except ApiError as error:
            name = f"{resource.kind} {body['metadata']['name']}"
            taken = "it already exists and is not this PDCluster's; delete it or rename the cluster"
            cause = taken if error.status == 409 else error
            raise CreateRefusedError(error.status, f"cannot create {name}: {cause}") from error
        if resource in self._stores:
            self._stores[resource].put(created)

    async def patch(self, resource: Resource, present: Body, patch: Body) -> None:
        namespace, name = present["metadata"]["namespace"], present["metadata"]["name"]
        self._stores[resource].put(await self._kube.patch(resource, namespace, name, patch))

    async def keep(self, resource: Resource, wanted: Body, present: Body | None) -> None:
        """Create the object, or put back what we set in it. Other fields are left alone."""
        applied = json.dumps(wanted, sort_keys=True, separators=(",", ":"))
        metadata = wanted["metadata"] | {"annotations": {APPLIED_ANNOTATION: applied}}
        wanted = wanted | {"metadata": metadata}
        if present is None:
            await self.create(resource, wanted)
        elif not _holds(present, wanted):
            await self.patch(resource, present, _with_removals(wanted, _last_applied(present)))

    async def delete(self, resource: Resource, body: Body, grace: int | None = None) -> None:
        metadata = body["metadata"]
        answer = await self._kube.delete(
            resource, metadata["namespace"], metadata["name"], metadata["uid"], grace
        )
        if answer and answer["metadata"].get("deletionGracePeriodSeconds"):
            self._stores[resource].put(answer)
        else:
            self._stores[resource].discard(body)

    async def set_status(self, resource: Resource, present: Body, status: Body) -> None:
        metadata = {key: present["metadata"][key] for key in ("namespace", "name", "uid")}
        body = {"metadata": metadata, "status": status}
        self._stores[resource].put(await self._kube.apply(resource, body, MANAGER, "status"))


def _last_applied(present: Body) -> Any:
    try:
        return json.loads(present["metadata"]["annotations"][APPLIED_ANNOTATION])
    except (KeyError, ValueError):
        return None


def _with_removals(wanted: Any, earlier: Any) -> Any:
    """A merge patch that also removes the keys which only `earlier` has."""
    if not (isinstance(wanted, dict) and isinstance(earlier, dict)):
        return wanted
    kept = {key: _with_removals(value, earlier.get(key)) for key, value in wanted.items()}
    return dict.fromkeys(earlier) | kept


def _holds(present: Any, wanted: Any) -> bool:
    """Equal, but for the fields that the server has added, dropped as empty or respelt."""
    if isinstance(wanted, dict) and isinstance(present, dict):
        return all(_holds(present.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(present, list):
        return len(present) == len(wanted) and all(map(_holds, present, wanted))
    if present is None:
        return wanted in (None, "", [], {})
    return bool(present == wanted) or _same_quantity(present, wanted)


def _same_quantity(present: Any, wanted: Any) -> bool:
    try:
        return bool(parse_quantity(str(present)) == parse_quantity(str(wanted)))
    except (ValueError, ArithmeticError):
        return False
