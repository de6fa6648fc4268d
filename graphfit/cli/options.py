"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class TextOrJson(StrEnum):
    TEXT = "text"
    JSON = "json"


TARGET_HELP = "A name from `graphfit targets`, or the path of a profile."

Target = Annotated[str, typer.Option("--target", "-t", help=TARGET_HELP)]
Targets = Annotated[list[str] | None, typer.Option("--target", "-t", help=f"{TARGET_HELP} May be repeated.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=1x3x224x224",
        help="The shape of an input; NAME may be a glob. May be repeated.",
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="A named size, in every input. May be repeated."),
]
Format = Annotated[TextOrJson, typer.Option("--format", case_sensitive=False, help="The form of the result.")]
TaskName = Annotated[
    str | None,
    typer.Option(
        "--task",
        metavar="KIND",
        help="classifier, detector, segmenter, embedding, decoder or none. Default: recognised.",
    ),
]
MinScore = Annotated[
    float | None, typer.Option(help="The least of the task's figure. Default: 0.90 to 0.99, by the task.")
]
Tokens = Annotated[
    str | None,
    typer.Option(metavar="IDS|FILE", help="Token ids to try a decoder on: 1,504,17, or a text or .npy file."),
]
