"""The `pdcluster` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pd_cli.errors import CommandError
from pd_cli.local import commands as local_commands

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(local_commands.app, name="local")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pdcluster {version('pdcluster')}")
        raise typer.Exit


@app.callback()
def _options(
    show_version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Prefill/decode-disaggregated LLM serving on Kubernetes."""


def main() -> None:
    try:
        app(prog_name="pdcluster")
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
