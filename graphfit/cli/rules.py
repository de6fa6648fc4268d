import json

from graphfit.cli import options, project_options
from graphfit.cli.status import emit
from graphfit.report.terminal import Terminal


def command(form: options.Format = options.TextOrJson.TEXT, files: project_options.RuleFiles = None) -> None:
    """List the rewrites. `graphfit explain NAME` describes one."""
    from graphfit.commands.rules import rules

    result = rules(files or ())
    rows = [[page.name, page.kind, ", ".join(page.formats), page.summary] for page in result.rules]
    table = Terminal.of_stdout().table([["rule", "kind", "formats", "summary"], *rows])
    emit(json.dumps(result.to_dict()) if form is options.TextOrJson.JSON else "\n".join(table))
