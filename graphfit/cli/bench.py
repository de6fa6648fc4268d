import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graphfit.cli.device_options import Delegate, DeviceUrl, Strict, Timeout, ToolchainOptions
from graphfit.cli.frame_options import DataPath, with_frame_options
from graphfit.cli.options import Dims, Shapes
from graphfit.cli.status import emit
from graphfit.errors import InputError, ToolchainError
from graphfit.files import check_destination, write_text
from graphfit.preprocessing.frame_settings import FrameSettings
from graphfit.shapes import shapes_from

if TYPE_CHECKING:
    from graphfit.benchmarking.result import BenchResult

INTERRUPTED = 130


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"


SUFFIXES = {
    ".txt": Form.TEXT,
    ".json": Form.JSON,
    ".md": Form.MARKDOWN,
    ".html": Form.HTML,
    ".htm": Form.HTML,
}


def _several(metavar: str, description: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=f"{description} May be repeated.")


@with_frame_options
def command(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="Such as a model before and after `fix`.")
    ],
    target: Annotated[list[str], _several("TARGET", "A target, a profile's path, or cpu.", "--target", "-t")],
    shape: Shapes = None,
    dim: Dims = None,
    data: DataPath = None,
    device: DeviceUrl = None,
    delegate: Delegate = None,
    option: ToolchainOptions = None,
    strict: Strict = False,
    optimization: Annotated[
        list[str] | None, _several("LEVEL", "ONNX Runtime's: off, basic, extended or all.")
    ] = None,
    threads: Annotated[
        list[int] | None, _several("N", "The runtime's threads. Default: its own choice.")
    ] = None,
    cores: Annotated[list[str] | None, _several("LIST", "Pin to these cores, such as 4-7, or all.")] = None,
    mode: Annotated[
        list[str] | None, _several("MODE", "sequential (the default) or pipelined.", "--mode")
    ] = None,
    no_baseline: Annotated[
        bool, typer.Option("--no-baseline", help="Do not time the CPU alone too.")
    ] = False,
    runs: Annotated[
        int | None, typer.Option(metavar="N", help="Frames to time. Default: 300 to 5000, within 10 s.")
    ] = None,
    warmup: Annotated[
        int | None, typer.Option(metavar="N", help="Frames before that. Default: 10, or 2 s.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="Add a sustained run, such as 10m.")
    ] = None,
    budget: Annotated[
        list[str] | None, _several("LIMIT", "Exit 1 unless it holds, such as 'p95<33ms'.")
    ] = None,
    report: Annotated[
        list[Path] | None, _several("FILE", "Also write the report: .md, .json or .html.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the timeline for Perfetto.")
    ] = None,
    timeout: Timeout = 300,
    format: Annotated[
        Form, typer.Option("--format", case_sensitive=False, help="The form of the result.")
    ] = Form.TEXT,
    *,
    frames: FrameSettings,
) -> None:
    """Time the whole camera loop, and compare models, targets and settings in one run."""
    from graphfit.commands.bench import BenchInterrupted, bench
    from graphfit.report.trace import render_trace
    from graphfit.runtimes.targets import parse_options

    _check_outputs(report or [], trace)
    interrupted = False
    try:
        result = bench(
            models,
            target,
            shapes=shapes_from(shape, dim),
            data=data,
            frames=frames,
            device=device,
            delegate=delegate,
            options=parse_options(option),
            strict=strict,
            optimization=optimization or (),
            threads=threads or (),
            cores=cores or (),
            modes=mode or (),
            baseline=not no_baseline,
            runs=runs,
            warmup=warmup,
            duration=duration,
            budgets=budget or (),
            timeout=timeout,
        )
    except BenchInterrupted as interruption:
        result, interrupted = interruption.result, True
    try:
        for path in report or ():
            write_text(path, _render(result, SUFFIXES[path.suffix.casefold()]).rstrip("\n") + "\n")
        if trace:
            write_text(trace, render_trace(result))
    finally:
        emit(_render(result, format))
    if result.error and not interrupted:
        raise ToolchainError(result.error)
    raise typer.Exit(INTERRUPTED if interrupted else 0 if result.passed else 1)


def _check_outputs(reports: list[Path], trace: Path | None) -> None:
    """Before the run, which may be a long one."""
    for path in reports:
        if path.suffix.casefold() not in SUFFIXES:
            raise InputError(f"--report {path}: the name must end in .md, .json, .html or .txt")
    taken: set[Path] = set()
    for path in [*reports, *filter(None, [trace])]:
        check_destination(path)
        if path.resolve() in taken:
            raise InputError(f"{path}: that is another output of this run")
        taken.add(path.resolve())


def _render(result: "BenchResult", form: Form) -> str:
    from graphfit.report.bench import TITLE, bench_blocks
    from graphfit.report.document import as_html, as_markdown, as_text

    if form is Form.JSON:
        return json.dumps(result.to_dict(), indent=2)
    blocks = bench_blocks(result)
    return (
        as_text(blocks)
        if form is Form.TEXT
        else (as_html if form is Form.HTML else as_markdown)(TITLE, blocks)
    )
