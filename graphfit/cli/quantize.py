"""`graphfit quantize`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from graphfit.cli.frame_options import DATA_HELP, with_frame_options
from graphfit.cli.options import Dims, Format, MinScore, Shapes, Target, TaskName, TextOrJson, Tokens
from graphfit.cli.status import emit, warn
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.shapes import shapes_from


@with_frame_options
def command(
    model: Annotated[str, typer.Argument(help="A float ONNX or TFLite model.")],
    target: Target,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the quantised model.")],
    data: Annotated[Path | None, typer.Option("--data", metavar="PATH", help=DATA_HELP)] = None,
    tokens: Tokens = None,
    shape: Shapes = None,
    dim: Dims = None,
    activations: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="Use this type throughout, such as uint16, and do not search."),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Another of the target's types, such as int4.")
    ] = None,
    calibration: Annotated[
        str, typer.Option(metavar="METHOD", help="minmax, or for ONNX percentile or entropy.")
    ] = "minmax",
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Leave this node in float. May be repeated.")
    ] = None,
    min_cosine: Annotated[
        float, typer.Option(help="Exit 1 if an output is further than this from float.")
    ] = 0.98,
    task: TaskName = None,
    min_score: MinScore = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Follow a saved recipe, and do not search.")
    ] = None,
    save_recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the recipe, as JSON.")
    ] = None,
    format: Format = TextOrJson.TEXT,
    *,
    frames: FrameSettings,
) -> None:
    """Quantise a float model for the target, raising to 16 bits the layers that its task needs."""
    from graphfit.commands.quantize import quantize
    from graphfit.report.quantize import render_quantize

    result = quantize(
        model,
        target,
        data,
        output,
        shapes=shapes_from(shape, dim),
        frames=frames,
        tokens=tokens,
        activations=activations,
        calibration=calibration,
        exclude=exclude or (),
        min_cosine=min_cosine,
        weights=weights,
        task=task,
        min_score=min_score,
        recipe=recipe,
        save_recipe=save_recipe,
    )
    for warning in result.warnings:
        warn(f"warning: {warning}")
    emit(json.dumps(result.to_dict(), indent=2) if format is TextOrJson.JSON else render_quantize(result))
    raise typer.Exit(0 if result.passed else 1)
