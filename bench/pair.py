"""A contender's two processes, as the benchmark's main process drives them."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

from bench.contenders import Contender
from bench.workload import PATIENCE_SECONDS, scattered

ROOT = Path(__file__).parents[1]
PEERS_PYTHON = ROOT / ".venv-bench/bin/python"
SETTLE_SECONDS = 0.02


class _Worker:
    def __init__(self, contender: Contender, kind: str, pool_bytes: int) -> None:
        self._name = f"the {kind.lower()} of {contender.name}"
        self._log = Path(tempfile.gettempdir()) / f"{contender.name} {kind}.log"
        self._pipe, theirs = multiprocessing.Pipe()
        arguments = (theirs.fileno(), contender.module, kind, pool_bytes, contender.variant)
        python = PEERS_PYTHON if contender.is_peer else sys.executable
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [python, "-m", "bench.worker", *map(str, arguments)],
                cwd=ROOT,
                env=os.environ | dict(contender.environment),
                pass_fds=[theirs.fileno()],
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        theirs.close()

    def answer(self) -> Any:
        try:
            if self._pipe.poll(PATIENCE_SECONDS):
                return self._pipe.recv()
        except EOFError:
            raise SystemExit(
                f"{self._name} failed:\n{self._log.read_text(errors='replace')}"
            ) from None
        raise SystemExit(f"{self._name} gave no answer in {PATIENCE_SECONDS:g} s")

    def ask(self, *command: object) -> Any:
        self._pipe.send(command)
        return self.answer()


class Pair:
    def __init__(self, contender: Contender, pool_bytes: int) -> None:
        self.contender, self._pool_bytes = contender, pool_bytes
        self._owner, self._reader = (
            _Worker(contender, kind, pool_bytes) for kind in ("Owner", "Reader")
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._signal(signal.SIGKILL)
        for worker in (self._owner, self._reader):
            worker.process.wait()

    def connect(self) -> float:
        """Returns the seconds that the reader took."""
        for worker in (self._owner, self._reader):
            worker.answer()
        seconds: float = self._reader.ask("connect", self._owner.ask("card"))
        self._rest()
        return seconds

    def pull(
        self,
        rng: np.random.Generator,
        block_bytes: int,
        count: int,
        pulls: int = 1,
        pause: float = 0,
    ) -> float:
        """Verified pulls of `count` random blocks into random slots. Returns the seconds of one."""
        blocks, slots = (
            scattered(rng, self._pool_bytes, block_bytes, count * pulls).reshape(pulls, count)
            for _ in range(2)
        )
        with self._awake():
            before = _loopback_bytes()
            offers, offering = self._owner.ask("offer", block_bytes, blocks)
            seconds: float = offering + self._reader.ask(
                "pull", block_bytes, blocks, slots, offers, pause
            )
        if self.contender.over_tcp != (_loopback_bytes() - before >= blocks.size * block_bytes):
            raise SystemExit(f"{self.contender.name} did not take the path that it is listed under")
        return seconds

    @contextmanager
    def _awake(self) -> Iterator[None]:
        if self.contender.spins:
            self._signal(signal.SIGCONT)
        time.sleep(SETTLE_SECONDS)
        yield
        self._rest()

    def _rest(self) -> None:
        if self.contender.spins:
            self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for worker in (self._owner, self._reader):
            os.killpg(worker.process.pid, number)


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent
