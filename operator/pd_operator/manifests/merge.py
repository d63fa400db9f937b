"""Lays a user's podTemplate over a generated pod, much as `kubectl patch` would."""

from typing import Any

# Lists whose entries are matched by a key. Any other list is replaced whole.
MATCHED_BY = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "imagePullSecrets": "name",
}
# A matched variable or volume is replaced, or it would end up with two sources.
MERGED_ENTRIES = ("containers", "initContainers")


class TemplateError(ValueError):
    pass


def merge(base: dict[str, Any], overlay: dict[str, Any], path: str) -> dict[str, Any]:
    """Maps merge, null removes a key, and `path` names the overlay in errors."""
    merged = dict(base)
    for key, value in overlay.items():
        present = merged.get(key)
        if key in MATCHED_BY and isinstance(present, list):
            # YAML reads `env:` with no entries as null, which must not take ours away.
            merged[key] = _merge_list(present, [] if value is None else value, key, f"{path}.{key}")
        elif value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge(
                present if isinstance(present, dict) else {}, value, f"{path}.{key}"
            )
        else:
            merged[key] = value
    return merged


def _merge_list(base: list[Any], overlay: object, field: str, path: str) -> list[Any]:
    key = MATCHED_BY[field]
    if not isinstance(overlay, list):
        raise TemplateError(f"{path} must be a list")
    entries = {_identity(entry, key, path): entry for entry in base}
    seen = set()
    for entry in overlay:
        if (name := _identity(entry, key, path)) in seen:
            raise TemplateError(f"{path} has two entries with {key} {name}")
        seen.add(name)
        present = entries.get(name, {}) if field in MERGED_ENTRIES else {}
        entries[name] = merge(present, entry, f"{path}[{name}]")
    return list(entries.values())


def _identity(entry: object, key: str, path: str) -> str | int:
    if isinstance(entry, dict) and isinstance(name := entry.get(key), str | int):
        return name
    raise TemplateError(f"each entry of {path} needs a {key}")
