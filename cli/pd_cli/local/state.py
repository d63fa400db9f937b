"""The layout of a cluster's state directory, and which files in it are ours."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pd_cli.errors import CommandError

MARKER = ".pdcluster-local"
LINKED_TOOLS = ("kubectl", "helm")


@dataclass(frozen=True)
class StateDir:
    root: Path

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path.expanduser().resolve())

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @property
    def pids(self) -> Path:
        return self.root / "pids"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def data(self) -> Path:
        return self.root / "cluster"

    @property
    def pki(self) -> Path:
        return self.data / "pki"

    def node(self, name: str) -> Path:
        return self.data / name

    def log_of(self, process: str) -> Path:
        return self.logs / f"{process}.log"

    @property
    def is_ours(self) -> bool:
        return (self.root / MARKER).is_file()

    @property
    def has_cluster(self) -> bool:
        """Whether a cluster was started here and has not been cleared away since."""
        return self.is_ours and (self.root / MARKER).stat().st_size > 0

    def claim(self) -> None:
        """Make an empty or absent directory ours."""
        if self.root.exists() and not self.root.is_dir():
            raise CommandError(f"{self.root} is not a directory")
        self.root.mkdir(parents=True, exist_ok=True)
        if any(self.root.iterdir()) and not self.is_ours:
            raise CommandError(
                f"{self.root} is not empty and is not a pdcluster state directory; "
                "give --state an empty or new one"
            )
        (self.root / MARKER).touch(0o600)

    @contextmanager
    def locked(self, wait: bool) -> Iterator[None]:
        with (self.root / MARKER).open() as marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise CommandError(
                    f"{self.root} is in use by another `pdcluster local` command"
                ) from None
            yield

    def prepare(self) -> None:
        """Lay out the directory for a new cluster."""
        self.clear()
        for path in (self.data, self.pids, *self._single_files()):
            if path.exists() or path.is_symlink():
                raise CommandError(f"{path} is in the way and is not ours; move it elsewhere")
        (self.root / MARKER).write_text("A local cluster was started here.\n")
        _remove_tree(self.logs / "pods")
        for directory in (self.data, self.pki, self.pids, self.logs, self.bin):
            directory.mkdir(0o700, exist_ok=True)

    def clear(self) -> None:
        """Remove the cluster's files. The logs stay, since they explain what went wrong."""
        if not self.has_cluster:
            return
        _remove_tree(self.data)
        _remove_tree(self.pids)
        for path in self._single_files():
            path.unlink(missing_ok=True)
        with suppress(OSError):  # The user may keep programs of their own there.
            self.bin.rmdir()
        (self.root / MARKER).write_text("")

    def _single_files(self) -> list[Path]:
        return [self.kubeconfig, *(self.bin / tool for tool in LINKED_TOOLS)]


def _remove_tree(path: Path) -> None:
    if path.exists():
        shutil.rmtree(path)
