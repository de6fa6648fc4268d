import json
from typing import Annotated

import typer

from graphfit.cli import options, project_options
from graphfit.cli.status import emit
from graphfit.report.terminal import Terminal
from graphfit.shapes import shapes_from


def command(
    old: Annotated[str, typer.Argument(help="The earlier export.")],
    new: Annotated[str, typer.Argument(help="The later export.")],
    target: options.Targets = None,
    shape: options.Shapes = None,
    dim: options.Dims = None,
    form: options.Format = options.TextOrJson.TEXT,
    config: project_options.ConfigFile = None,
    no_config: project_options.NoConfig = False,
) -> None:
    """Show what a new export changed in placement. Exit 1 if it is worse."""
    from graphfit.commands.diff import diff
    from graphfit.report.diff import render

    chosen = project_options.config_from(config, no_config)
    result = diff(old, new, target, shapes=shapes_from(shape, dim), config=chosen)
    is_json = form is options.TextOrJson.JSON
    emit(json.dumps(result.to_dict()) if is_json else render(result, Terminal.of_stdout()))
    raise typer.Exit(int(result.is_worse))
