import json
from pathlib import Path
from typing import Annotated

import typer

from graphfit.cli.options import TARGET_HELP, Dims, Format, Shapes, TextOrJson
from graphfit.cli.status import emit
from graphfit.shapes import shapes_from


def command(
    log: Annotated[Path, typer.Argument(help="A runtime's log or profile, logcat, or a Perfetto trace.")],
    model: Annotated[
        Path | None, typer.Option(help="The model that ran, to compare with the prediction.")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--target", "-t", help=f"{TARGET_HELP} Default: from the log.")
    ] = None,
    shape: Shapes = None,
    dim: Dims = None,
    save_costs: Annotated[
        Path | None,
        typer.Option(metavar="PROFILE.toml", help="Write the measured crossing cost to this profile."),
    ] = None,
    format: Format = TextOrJson.TEXT,
) -> None:
    """Show the real partitions, and their times, from a log or trace that you already have."""
    from graphfit.commands.inspect import inspect
    from graphfit.report.inspect import render_inspection

    result = inspect(log, model, target=target, shapes=shapes_from(shape, dim), save_costs=save_costs)
    emit(json.dumps(result.to_dict(), indent=2) if format is TextOrJson.JSON else render_inspection(result))
    raise typer.Exit(0 if result.passed else 1)
