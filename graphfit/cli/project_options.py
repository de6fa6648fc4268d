"""The options that `lint` and `fix` share."""

from pathlib import Path
from typing import Annotated

import typer

Models = Annotated[
    list[str],
    typer.Argument(metavar="MODEL...", help="ONNX or TFLite files, .task bundles, folders or globs."),
]
Select = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="Only these findings (GF101, or a prefix) or rules (a name, or a glob)."
    ),
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Leave out these findings or rules.")]
RuleFiles = Annotated[
    list[Path] | None, typer.Option("--rules", metavar="FILE.py", help="Add your own rules. May be repeated.")
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Default: the nearest graphfit.toml or [tool.graphfit]."),
]
NoConfig = Annotated[bool, typer.Option("--no-config", help="Read no configuration file.")]
SkipPointers = Annotated[
    bool,
    typer.Option("--skip-lfs-pointers", help="Pass over Git LFS pointers with a warning, as the hooks do."),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every finding, partition and crossing.")]


def config_from(file: Path | None, no_config: bool) -> Path | bool:
    return file or not no_config
