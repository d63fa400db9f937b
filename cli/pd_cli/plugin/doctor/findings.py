"""What a check can find. Anything that is wrong comes with its fix."""

from dataclasses import dataclass
from enum import StrEnum

MAX_NAMES_SHOWN = 5


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding(Verdict.OK, message)


def warning(message: str, fix: str) -> Finding:
    return Finding(Verdict.WARNING, message, fix)


def failed(message: str, fix: str) -> Finding:
    return Finding(Verdict.FAILED, message, fix)


def some(names: list[str]) -> str:
    hidden = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")
