import json

from graphfit.cli import options
from graphfit.cli.status import emit
from graphfit.report.terminal import Terminal


def command(form: options.Format = options.TextOrJson.TEXT) -> None:
    """List the targets, and the evidence behind each."""
    from graphfit.commands.targets import targets

    result = targets()
    rows = [[t.name, p.format, p.evidence, p.description] for t in result.targets for p in t.profiles]
    table = Terminal.of_stdout().table([["target", "format", "evidence", "description"], *rows])
    emit(json.dumps(result.to_dict()) if form is options.TextOrJson.JSON else "\n".join(table))
