import json
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphfit.cli import options, project_options
from graphfit.cli.device_options import DeviceUrl
from graphfit.cli.frame_options import DataPath, with_preprocessing_options
from graphfit.cli.status import emit, warn
from graphfit.errors import InputError
from graphfit.fixing.request import DEFAULT_MAX_ERROR, DEFAULT_PROVE_SECONDS
from graphfit.preprocessing.settings import Preprocessing
from graphfit.report.terminal import Terminal
from graphfit.shapes import shapes_from

if TYPE_CHECKING:
    from graphfit.fixing.result import FixResult


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


@with_preprocessing_options
def command(
    models: project_options.Models,
    target: options.Targets = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT", help="The fixed model.")
    ] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Replace each model that gains.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Search and check, but write nothing.")] = False,
    shape: options.Shapes = None,
    dim: options.Dims = None,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Allow rules that change results, up to --max-error.")
    ] = False,
    max_error: Annotated[
        float,
        typer.Option(metavar="SHARE", help="The largest error allowed, as a share of an output's peak."),
    ] = DEFAULT_MAX_ERROR,
    data: DataPath = None,
    pin: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Fix an input at a number, list or .npy file."),
    ] = None,
    int32_inputs: Annotated[
        bool, typer.Option("--int32-inputs", help="Take int32 in place of int64.")
    ] = False,
    input_layout: Annotated[
        str | None, typer.Option(metavar="nhwc|nchw", help="Take images in this layout.")
    ] = None,
    output_layout: Annotated[
        str | None, typer.Option(metavar="nhwc|nchw", help="Return feature maps in this layout.")
    ] = None,
    split_tail: Annotated[
        bool, typer.Option("--split-tail", help="Cut the CPU's post-processing into a second model.")
    ] = False,
    split_at: Annotated[
        list[str] | None, typer.Option(metavar="TENSOR", help="Cut the model in two there. May be repeated.")
    ] = None,
    static_cache: Annotated[
        int | None, typer.Option(metavar="LENGTH", help="Give a decoder a cache of this many tokens.")
    ] = None,
    prefill: Annotated[
        int | None,
        typer.Option(metavar="N", help="The tokens that its prefill model takes, or 0. Default: 32."),
    ] = None,
    tokens: options.Tokens = None,
    select: project_options.Select = None,
    ignore: project_options.Ignore = None,
    rules: project_options.RuleFiles = None,
    prove: Annotated[
        bool,
        typer.Option("--prove", help="Compile the result, and search again with what is really refused."),
    ] = False,
    prove_time: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long --prove may go on.")
    ] = DEFAULT_PROVE_SECONDS,
    device: DeviceUrl = None,
    unverified: Annotated[
        bool, typer.Option("--unverified", help="Write the rewrites even if the original cannot be run here.")
    ] = False,
    form: Annotated[
        Form, typer.Option("--format", case_sensitive=False, help="The report's form.")
    ] = Form.TEXT,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail only where a model is worse than recorded here.")
    ] = None,
    config: project_options.ConfigFile = None,
    no_config: project_options.NoConfig = False,
    skip_lfs_pointers: project_options.SkipPointers = False,
    verbose: project_options.Verbose = False,
    *,
    preprocessing: Preprocessing,
) -> None:
    """Rewrite a model until the target runs it as one block, and check it against the original."""
    from graphfit.commands.fix import fix
    from graphfit.project.job import Arguments, plan_jobs

    if output is None and not (in_place or dry_run):
        raise InputError("say where the result goes: -o OUT, --in-place or --dry-run")
    chosen_config = project_options.config_from(config, no_config)
    jobs, skipped = plan_jobs(models, chosen_config, Arguments(target), skip_lfs_pointers)
    if output is not None and len(jobs) != 1:
        cause = skipped[0].message if skipped and not jobs else "for several, use --in-place"
        raise InputError(f"-o takes one model: {cause}")
    for problem in skipped:
        warn(f"skipped: {problem.message}")
    status, results = 0, []
    for job in jobs:
        try:
            result = fix(
                job.file.source,
                target,
                output,
                shapes=shapes_from(shape, dim),
                approximate=approximate,
                max_error=max_error,
                data=data,
                preprocessing=preprocessing,
                pin=_pins(pin or ()),
                int32_inputs=int32_inputs,
                input_layout=input_layout,
                output_layout=output_layout,
                split_tail=split_tail,
                split_at=split_at or (),
                static_cache=static_cache,
                prefill=prefill,
                tokens=tokens,
                select=select or (),
                ignore=ignore or (),
                rules=rules or (),
                config=chosen_config,
                baseline=baseline,
                in_place=in_place,
                dry_run=dry_run,
                unverified=unverified,
                prove=prove,
                prove_time=prove_time,
                device=device,
                picture=form is Form.HTML,
            )
        except InputError as error:
            warn(*f"error: {error}".split("\n"))
            status = 2
            continue
        status = max(status, int(not result.ok))
        results.append(result)
        if form is not Form.HTML:
            emit(json.dumps(result.to_dict()) if form is Form.JSON else _text(result, verbose))
    if form is Form.HTML and results:
        emit(_page(results))
    raise typer.Exit(status)


def _pins(arguments: Sequence[str]) -> dict[str, str]:
    for argument in arguments:
        if "=" not in argument:
            raise InputError(f"--pin {argument}: write NAME=VALUE")
    return dict(argument.rpartition("=")[::2] for argument in arguments)


def _text(result: "FixResult", verbose: bool) -> str:
    from graphfit.report.fix import render

    return render(result, Terminal.of_stdout(), verbose)


def _page(results: Sequence["FixResult"]) -> str:
    from graphfit.report.fix import render_page

    return render_page(results)
