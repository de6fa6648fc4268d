import json
from typing import Annotated

import typer

from graphfit.cli import options
from graphfit.cli.status import emit
from graphfit.report.terminal import Terminal


def command(
    search: Annotated[
        list[str] | None, typer.Argument(help="A chip or a product, such as qcs6490 or 8s Gen 3.")
    ] = None,
    form: options.Format = options.TextOrJson.TEXT,
) -> None:
    """List the targets, and the evidence behind each."""
    from graphfit.commands.targets import targets

    result = targets(" ".join(search or ()))
    formats: dict[tuple[str, str, str], list[str]] = {}
    for target in result.targets:
        for each in target.profiles:
            formats.setdefault((target.name, each.evidence, each.description), []).append(each.format)
    rows = [[name, ", ".join(both), *rest] for (name, *rest), both in formats.items()]
    table = Terminal.of_stdout().table([["target", "format", "evidence", "description"], *rows])
    emit(json.dumps(result.to_dict()) if form is options.TextOrJson.JSON else "\n".join(table))
