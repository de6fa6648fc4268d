import json
from pathlib import Path
from typing import Annotated

import typer

from graphfit.cli.options import Format, TextOrJson
from graphfit.cli.status import emit


def command(
    name: Annotated[
        str | None,
        typer.Argument(help="The toolchain. Without one, they are listed."),
    ] = None,
    python: Annotated[
        Path | None, typer.Option(help="Record this interpreter or environment instead of building one.")
    ] = None,
    driver: Annotated[
        Path | None,
        typer.Option(help="Record this Vulkan driver manifest instead of installing."),
    ] = None,
    format: Format = TextOrJson.TEXT,
) -> None:
    """Install a toolchain that needs an environment of its own."""
    from graphfit.commands.setup import setup

    result = setup(name, python=python, driver=driver)
    if format is TextOrJson.JSON:
        emit(json.dumps(result.to_dict(), indent=2))
        return
    for each in result.environments:
        versions = ", ".join(f"{package} {version}" for package, version in each.versions.items())
        emit(f"{each.name}: {each.purpose}\n  {each.problem or f'ready: {each.location} ({versions})'}")
