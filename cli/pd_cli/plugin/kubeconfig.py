"""Picks a cluster, a user and a namespace by kubectl's rules.

The client library's own merging lets the last file's context win, and takes no overrides.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field, ValidationError

from pd_cli.errors import CommandError
from pd_cli.plugin.flags import Target

Section = dict[str, Any]

PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Entry(BaseModel, coerce_numbers_to_str=True):
    name: str
    cluster: Section | None = None
    user: Section | None = None
    context: dict[str, Any] | None = None


class _File(BaseModel, coerce_numbers_to_str=True):
    current_context: str | None = Field(None, alias="current-context")
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


@dataclass(frozen=True)
class Choice:
    cluster: Section
    user: Section
    namespace: str | None


class Kubeconfig:
    """Several files as one. The first that sets a name or the current context wins."""

    def __init__(self, explicit: str | None) -> None:
        listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
        names = [explicit] if explicit else filter(None, listed.split(os.pathsep))
        self.paths = [Path(name).expanduser() for name in names]
        self.current: str | None = None
        self.sections: dict[str, dict[str, Section]] = {"cluster": {}, "user": {}, "context": {}}
        for path in self.paths:
            if explicit or path.exists():
                self._add(_read(path), path.absolute().parent)

    def choose(self, target: Target) -> Choice:
        context = self._section("context", target.context or self.current)
        cluster = self._section("cluster", target.cluster or context.get("cluster"))
        user = self._section("user", target.user or context.get("user"))
        if target.insecure or target.authority:
            cluster = _without(cluster, "certificate-authority", "insecure-skip-tls-verify")
        if target.certificate:
            user = _without(user, "client-certificate", "client-key")
        if target.token:
            user = _without(user, "token", "tokenFile", "exec", "auth-provider")
        cluster_flags = {
            "server": target.server,
            "certificate-authority": target.authority,
            "insecure-skip-tls-verify": target.insecure,
            "tls-server-name": target.server_name,
        }
        user_flags = {
            "token": target.token,
            "client-certificate": target.certificate,
            "client-key": target.key,
            "as": target.as_user,
            "as-groups": target.as_groups,
        }
        namespace = target.namespace or context.get("namespace")
        return Choice(
            cluster | _given(cluster_flags), user | _given(user_flags), namespace and str(namespace)
        )

    def _add(self, file: _File, directory: Path) -> None:
        self.current = self.current or file.current_context
        for kind, known in self.sections.items():
            for entry in getattr(file, f"{kind}s") or ():
                known.setdefault(entry.name, _anchored(getattr(entry, kind) or {}, directory))

    def _section(self, kind: str, name: object) -> Section:
        if not name:
            return {}
        if str(name) not in self.sections[kind]:
            known = ", ".join(self.sections[kind]) or "none"
            raise CommandError(f"the kubeconfig has no {kind} {name!r}; it has: {known}")
        return self.sections[kind][str(name)]


def _read(path: Path) -> _File:
    try:
        # Like kubectl, take the first document.
        return _File.model_validate(next(yaml.safe_load_all(path.read_bytes()), None) or {})
    except OSError as error:
        raise CommandError(f"cannot read the kubeconfig {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        # Without the line's text, which may hold a token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CommandError(f"{path} is not YAML: line {line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise CommandError(f"{path} is not YAML: {str(error).splitlines()[0]}") from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"]))
        cause = f"{where}: {first['msg']}" if where else "it holds no mapping"
        raise CommandError(f"{path} is not a kubeconfig: {cause}") from None


def _anchored(section: Section, directory: Path) -> Section:
    """A relative path is relative to the file that names it."""
    section = _given(section)
    paths = {key: str(directory / str(section[key])) for key in PATH_FIELDS if key in section}
    plugin = section.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        section["exec"] = plugin | {"command": str(directory / plugin["command"])}
    return section | paths


def _given(section: Section) -> Section:
    return {key: value for key, value in section.items() if value}


def _without(section: Section, *keys: str) -> Section:
    return {key: value for key, value in section.items() if key.removesuffix("-data") not in keys}
