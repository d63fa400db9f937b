"""`pdcluster local`. The work is imported late, because it needs the `local` extra."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from pd_cli.errors import CommandError
from pd_cli.local.packed import CHART, EXAMPLE
from pd_cli.local.state import StateDir

app = typer.Typer(no_args_is_help=True, help="Run a cluster on this machine, without root.")

DEFAULT_STATE = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "pdcluster/local")
EXTRA_MODULES = ("cryptography", "psutil", "rattler")

State = Annotated[Path, typer.Option(metavar="DIR", help="Where the cluster keeps its files.")]


@contextmanager
def _needing_local_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in EXTRA_MODULES:
            raise
        raise CommandError(
            f"{error}. This command needs the `local` extra: in a checkout, pip install '.[local]'"
        ) from error


def _check_settings(settings: list[str] | None) -> list[str] | None:
    for setting in settings or []:
        if "=" not in setting[1:]:
            raise typer.BadParameter(f"{setting!r} is not of the form KEY=VALUE")
    return settings


def _own_command() -> str:
    """As we were run, since `pdcluster` is not on the PATH of someone who ran it from `.venv`."""
    as_module = sys.argv[0].endswith("__main__.py")
    return shlex.join([sys.executable, "-m", "pd_cli"] if as_module else sys.argv[:1])


@app.command()
def up(
    state: State = DEFAULT_STATE,
    nodes: Annotated[int, typer.Option(min=1, max=32, metavar="N", help="How many nodes.")] = 2,
    values: Annotated[
        list[Path] | None,
        typer.Option(
            "--values",
            "-f",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="A YAML file of values for the chart.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", callback=_check_settings, help="A value for the chart."
        ),
    ] = None,
    no_install: Annotated[
        bool, typer.Option("--no-install", help="Apply the CRDs, but leave out the Helm release.")
    ] = False,
) -> None:
    """Start a cluster and install pdcluster on it."""
    if (values or settings) and no_install:
        raise typer.BadParameter("--values and --set have no effect with --no-install")
    with _needing_local_extra():
        from pd_cli.local.release import ChartValues
        from pd_cli.local.up import bring_up

    directory = StateDir.at(state)
    chart = ChartValues([path.read_bytes() for path in values or []], settings or [])
    bring_up(directory, nodes, None if no_install else chart)
    print(
        "The cluster is up. To use it:\n"
        f"  export KUBECONFIG={shlex.quote(str(directory.kubeconfig))}\n"
        f'  export PATH={shlex.quote(str(directory.bin))}:"$PATH"\n'
        f"  {_own_command()} local example | kubectl apply -f -\n"
        "  kubectl get pdc,pdi,pods\n"
        "To stop it:\n"
        f"  {_own_command()} local down --state {shlex.quote(str(directory.root))}"
    )


@app.command()
def down(state: State = DEFAULT_STATE) -> None:
    """Stop a cluster and remove its files, except the logs."""
    with _needing_local_extra():
        from pd_cli.local.down import bring_down

    directory = StateDir.at(state)
    if bring_down(directory):
        print(f"The cluster is down. Its logs remain in {directory.logs}")
    else:
        print(f"No cluster is up in {directory.root}")


@app.command()
def example() -> None:
    """Print a small PDCluster, for `kubectl apply -f -`."""
    print(EXAMPLE.read_text(), end="")


@app.command("chart")
def chart_path() -> None:
    """Print the directory of the Helm chart, for `helm install` on any cluster."""
    print(CHART)
