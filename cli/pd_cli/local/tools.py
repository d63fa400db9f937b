"""The Kubernetes programs, fetched from conda-forge once for all of a user's clusters."""

import asyncio
import fcntl
import hashlib
import os
import platform
import shutil
from pathlib import Path
from typing import TextIO

import rattler
from rattler import exceptions

from pd_cli.errors import CommandError
from pd_cli.progress import Progress

CHANNEL = "conda-forge"
KUBERNETES_VERSION = "1.34.3"
PACKAGES = (
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
    "etcd==3.4.16",
    "kubernetes-helm==4.2.0",
)
FETCH_FAILURES = (
    exceptions.FetchRepoDataError,
    exceptions.GatewayError,
    exceptions.InstallerError,
    exceptions.IoError,
    exceptions.SolverError,
)


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pdcluster").absolute()


async def ensure_tools(progress: Progress) -> Path:
    """Return the directory that holds the programs."""
    digest = hashlib.sha256(repr((platform.machine(), PACKAGES)).encode()).hexdigest()[:12]
    prefix = cache_directory() / f"tools-{digest}"
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        title = f"Fetching etcd, Kubernetes and Helm from {CHANNEL} into {prefix.parent} (once)"
        with progress.step(title), (prefix.parent / "tools.lock").open("w") as lock:
            while not _try_lock(lock):
                await asyncio.sleep(0.2)
            if not complete.exists():
                await _fetch(prefix)
                complete.touch()
    return prefix / "bin"


def _try_lock(file: TextIO) -> bool:
    # A blocking lock would keep Ctrl-C from ending the wait.
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _fetch(prefix: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted fetch left
    downloads = prefix.parent / "downloads"
    try:
        packages = await rattler.solve(
            [CHANNEL],
            PACKAGES,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(packages, prefix, cache_dir=downloads, show_progress=False)
    except FETCH_FAILURES as error:
        raise CommandError(f"cannot fetch {', '.join(PACKAGES)} from {CHANNEL}: {error}") from error
    shutil.rmtree(downloads)
