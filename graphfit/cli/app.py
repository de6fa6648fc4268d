"""The typer application: one module per command, each with a function `command`."""

from importlib import import_module
from typing import Annotated

import typer

from graphfit import __version__

COMMANDS = (
    *("lint", "fix", "validate", "diff", "quantize", "build", "bench", "inspect"),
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


def make_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    # Loading only the command that was asked for keeps start-up short.
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        command = import_module(f"graphfit.cli.{name}").command
        app.command(name, short_help=command.__doc__.partition("\n")[0])(command)
    return app
