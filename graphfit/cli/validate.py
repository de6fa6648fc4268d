import json
from pathlib import Path
from typing import Annotated

import typer

from graphfit.cli.device_options import Delegate, DeviceUrl, Strict, Timeout, ToolchainOptions
from graphfit.cli.frame_options import DataPath, with_frame_options
from graphfit.cli.options import Dims, Format, MinScore, Shapes, Target, TaskName, TextOrJson, Tokens
from graphfit.cli.status import emit
from graphfit.errors import ToolchainError
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.shapes import shapes_from


@with_frame_options
def command(
    original: Annotated[Path, typer.Argument(help="The model as it was.")],
    fixed: Annotated[Path, typer.Argument(help="The model after `fix` or `quantize`.")],
    target: Target,
    shape: Shapes = None,
    dim: Dims = None,
    data: DataPath = None,
    tail: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="The second part of a split model.")
    ] = None,
    pin: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="As it was given to `fix`.")
    ] = None,
    int32_inputs: Annotated[bool, typer.Option("--int32-inputs", help="As for `fix`.")] = False,
    input_layout: Annotated[str | None, typer.Option(metavar="nhwc|nchw", help="As for `fix`.")] = None,
    output_layout: Annotated[str | None, typer.Option(metavar="nhwc|nchw", help="As for `fix`.")] = None,
    tokens: Tokens = None,
    device: DeviceUrl = None,
    delegate: Delegate = None,
    option: ToolchainOptions = None,
    strict: Strict = False,
    no_run: Annotated[bool, typer.Option("--no-run", help="On the target, compile without running.")] = False,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Judge by the thresholds, not by equality up to rounding.")
    ] = False,
    min_cosine: Annotated[float | None, typer.Option(help="For each output. Default: 0.98.")] = None,
    min_sqnr: Annotated[float | None, typer.Option(help="In dB, for each output. Default: 10.")] = None,
    min_top1: Annotated[
        float | None, typer.Option(help="Top-1 agreement, from 0 to 1. Default: none.")
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(help="The largest error as a share of the peak. Default: 0.1 for an exact float model."),
    ] = None,
    task: TaskName = None,
    min_score: MinScore = None,
    timeout: Timeout = 300,
    format: Format = TextOrJson.TEXT,
    *,
    frames: FrameSettings,
) -> None:
    """Compare two forms of a model, and prove where the second really runs."""
    from graphfit.commands.validate import validate
    from graphfit.report.validate import render_validation
    from graphfit.runtimes.targets import parse_options

    result = validate(
        original,
        fixed,
        target,
        shapes=shapes_from(shape, dim),
        data=data,
        frames=frames,
        tail=tail,
        pin=parse_options(pin, "--pin"),
        int32_inputs=int32_inputs,
        input_layout=input_layout,
        output_layout=output_layout,
        tokens=tokens,
        device=device,
        delegate=delegate,
        options=parse_options(option),
        strict=strict,
        run=not no_run,
        approximate=approximate,
        min_cosine=min_cosine,
        min_sqnr=min_sqnr,
        min_top1=min_top1,
        max_error=max_error,
        task=task,
        min_score=min_score,
        timeout=timeout,
    )
    emit(json.dumps(result.to_dict(), indent=2) if format is TextOrJson.JSON else render_validation(result))
    if result.error:
        raise ToolchainError(result.error)
    raise typer.Exit(0 if result.passed else 1)
