"""Options that several commands share."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import typer

from graphfit.errors import InputError
from graphfit.shapes import parse_shape


class TextOrJson(StrEnum):
    TEXT = "text"
    JSON = "json"


TARGET_HELP = "A name from `graphfit targets`, or the path of a profile."

Target = Annotated[str, typer.Option("--target", "-t", help=TARGET_HELP)]
Targets = Annotated[list[str] | None, typer.Option("--target", "-t", help=f"{TARGET_HELP} May be repeated.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1x3x224x224", help="The shape of an input. May be repeated."),
]
Format = Annotated[TextOrJson, typer.Option("--format", case_sensitive=False, help="The form of the result.")]


def shapes_from(arguments: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    """Read `--shape` arguments. One without a name is stored under "", for a model's only input."""
    shapes: dict[str, tuple[int, ...]] = {}
    for argument in arguments or ():
        name, _, sizes = argument.rpartition("=")
        shape = parse_shape(sizes, f"--shape {argument}")
        if shapes.setdefault(name.strip(), shape) != shape:
            raise InputError(f"--shape {argument}: that input already has another shape")
    return shapes
