import json
from typing import Annotated

import typer

from graphfit.cli import options, project_options
from graphfit.cli.status import emit


def command(
    code: Annotated[str, typer.Argument(help="A finding's code, such as GF101, or a rule's name.")],
    form: options.Format = options.TextOrJson.TEXT,
    files: project_options.RuleFiles = None,
) -> None:
    """Describe a finding or a rule."""
    from graphfit.commands.explain import explain
    from graphfit.report.pages import markdown_page

    page = explain(code, rules=files or ())
    emit(json.dumps(page.to_dict()) if form is options.TextOrJson.JSON else markdown_page(page))
