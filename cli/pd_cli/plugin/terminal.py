"""Prints what comes from a cluster or a model as text: never as markup or terminal escapes."""

import json
import re
import sys
from collections.abc import Iterable
from enum import StrEnum

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

# Control characters but for tab and newline, and those that reorder a line.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A pipe has no width, and what reads it wants whole lines.
PIPE_COLUMNS = 10_000


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def safe(value: object) -> str:
    return UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def text(value: object, style: str = "") -> Text:
    return Text("-" if value is None else safe(value), style)


def table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    titles = [text(header) for header in headers]
    grid = Table(box=None, pad_edge=False, show_header=any(titles))
    for title in titles:
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return grid


def console() -> Console:
    width = None if sys.stdout.isatty() else PIPE_COLUMNS
    return Console(markup=False, highlight=False, emoji=False, width=width)


def show(*parts: RenderableType) -> None:
    screen = console()
    with screen.capture() as drawn:
        screen.print(*parts, sep="\n")
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()), flush=True)


def show_json(value: object, one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if one_line else 2), flush=True)


def note(message: str) -> None:
    print(safe(message), file=sys.stderr, flush=True)


def size(count: float | None) -> str:
    if count is None:
        return "-"
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"
