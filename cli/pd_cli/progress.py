"""Progress on standard error: a spinner on a terminal, and plain lines anywhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.text import Text


@contextmanager
def spinner(title: str) -> Iterator[None]:
    """Leaves no trace."""
    console = Console(stderr=True)
    with console.status(Text(title, style="dim")) if console.is_terminal else nullcontext():
        yield


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._started = time.monotonic()

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self.note(title)
        with self._console.status(Text("working", style="dim")):
            yield

    def note(self, message: str) -> None:
        elapsed = f"[{time.monotonic() - self._started:5.1f}s] "
        self._console.print(Text.assemble((elapsed, "dim"), message))
