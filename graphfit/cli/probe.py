import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from graphfit.cli.options import Format, TextOrJson
from graphfit.cli.status import emit, warn
from graphfit.errors import InputError

TARGET_HELP = (
    "A name from `graphfit targets`, a profile's path, or a provider such as CoreMLExecutionProvider."
)


class ModelFormat(StrEnum):
    ONNX = "onnx"
    TFLITE = "tflite"


def command(
    target: Annotated[str, typer.Option("--target", "-t", help=TARGET_HELP)],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The profile to write.")] = None,
    op: Annotated[
        list[str] | None, typer.Option(help="Measure only this operator, and keep the rest. May be repeated.")
    ] = None,
    variant: Annotated[
        bool, typer.Option("--variant", help="Extend the target, and write only the limits that it lacks.")
    ] = False,
    diff: Annotated[
        str | None, typer.Option(metavar="TARGET", help="Compare with this profile; exit 1 if they differ.")
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="URL", help="Probe a board: ssh://user@host.")] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An option of the toolchain. May be repeated."),
    ] = None,
    model_format: Annotated[
        ModelFormat | None, typer.Option(case_sensitive=False, help="For a target that takes both formats.")
    ] = None,
    effort: Annotated[float, typer.Option(help="Scales the number of random cases.")] = 1.0,
    cache: Annotated[Path | None, typer.Option(help="The folder in which answers are kept.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ask again what earlier runs have asked.")] = False,
    format: Format = TextOrJson.TEXT,
) -> None:
    """Measure what a real toolchain takes, and write it as a profile. Run it again to resume."""
    from graphfit.commands.probe import probe
    from graphfit.report.probe import render

    result = probe(
        target,
        output,
        ops=[name.strip() for names in op or () for name in names.split(",")],
        variant=variant,
        diff=diff,
        device=device,
        options=dict(map(_key_and_value, option or ())),
        model_format=model_format and model_format.value,
        effort=effort,
        cache=cache,
        fresh=fresh,
    )
    if format is TextOrJson.JSON:
        emit(json.dumps(result.to_dict(), indent=2))
    elif output is None and diff is None:
        emit(result.profile)
        warn(*render(result).split("\n"))
    else:
        emit(render(result))
    raise typer.Exit(1 if result.changes else 0)


def _key_and_value(argument: str) -> tuple[str, str]:
    key, equals, value = argument.partition("=")
    if not (key and equals):
        raise InputError(f"--option {argument}: write it as KEY=VALUE")
    return key, value
