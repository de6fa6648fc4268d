import json
from pathlib import Path
from typing import Annotated

import typer

from graphfit.cli.device_options import Delegate, Timeout, ToolchainOptions
from graphfit.cli.frame_options import DataPath, with_frame_options
from graphfit.cli.options import Dims, Format, Shapes, Target, TextOrJson
from graphfit.cli.status import emit
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.shapes import shapes_from


@with_frame_options
def command(
    model: Annotated[Path, typer.Argument(help="The model, after `fix` or `quantize` if it needs them.")],
    target: Target,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="The bundle.")],
    data: DataPath = None,
    shape: Shapes = None,
    dim: Dims = None,
    tail: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="The second part. Default: NAME.tail beside it.")
    ] = None,
    quantize: Annotated[
        bool | None,
        typer.Option(help="Quantise on --data first. Default: where the target is at its best in integers."),
    ] = None,
    allow_cpu: Annotated[bool, typer.Option("--allow-cpu", help="Build a model that does not fit.")] = False,
    delegate: Delegate = None,
    option: ToolchainOptions = None,
    timeout: Timeout = 300,
    format: Format = TextOrJson.TEXT,
    *,
    frames: FrameSettings,
) -> None:
    """Write what goes on the board: the compiled model, manifest.json and run.py."""
    from graphfit.commands.build import build
    from graphfit.report.build import render_build
    from graphfit.runtimes.targets import parse_options

    result = build(
        model,
        target,
        output,
        data=data,
        shapes=shapes_from(shape, dim),
        frames=frames,
        tail=tail,
        quantize=quantize,
        allow_cpu=allow_cpu,
        delegate=delegate,
        options=parse_options(option),
        timeout=timeout,
    )
    emit(json.dumps(result.to_dict(), indent=2) if format is TextOrJson.JSON else render_build(result))
    raise typer.Exit(0 if result.passed else 1)
