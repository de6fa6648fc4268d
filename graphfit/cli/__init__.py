"""The `graphfit` program: one module per command, each with a function `command`."""

import atexit
import gc
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from graphfit import __version__
from graphfit.cli.status import showing_progress
from graphfit.errors import GraphfitError

COMMANDS = (
    *("lint", "fix", "validate", "diff", "quantize", "bench", "inspect"),
    *("probe", "setup", "targets", "rules", "explain"),
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"graphfit {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the CPU fallback islands in ONNX and TFLite models, and rewrite them away."""


def _app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    # Loading only the command that was asked for keeps start-up short.
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        app.command(name)(import_module(f"graphfit.cli.{name}").command)
    return app


def main() -> None:
    # As an exception, a termination request still removes partial files and stops child processes.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    # A graph is many small objects that live to the end, so looking for cycles among them only costs time.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
    try:
        with showing_progress():
            _app(sys.argv[1:])(prog_name="graphfit")
    except GraphfitError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
