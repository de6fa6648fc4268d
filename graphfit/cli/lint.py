from pathlib import Path
from typing import Annotated

import typer

from graphfit.cli import options, project_options
from graphfit.cli.frame_options import DataPath, with_frame_options
from graphfit.cli.lint_run import Form, run
from graphfit.preprocessing.frame_settings import FrameSettings


@with_frame_options
def command(
    models: project_options.Models,
    target: options.Targets = None,
    shape: options.Shapes = None,
    dim: options.Dims = None,
    data: DataPath = None,
    form: Annotated[
        Form, typer.Option("--format", case_sensitive=False, help="The report's form.")
    ] = Form.TEXT,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the report here, not to stdout."),
    ] = None,
    select: project_options.Select = None,
    ignore: project_options.Ignore = None,
    rules: project_options.RuleFiles = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail only where a model is worse than recorded here.")
    ] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Record today's placement in the baseline.")
    ] = False,
    config: project_options.ConfigFile = None,
    no_config: project_options.NoConfig = False,
    skip_lfs_pointers: project_options.SkipPointers = False,
    verbose: project_options.Verbose = False,
    *,
    frames: FrameSettings,
) -> None:
    """Show which nodes a target would leave on the CPU, and why."""
    code = run(
        models,
        target,
        shape,
        dim,
        form,
        output,
        verbose,
        select=select or (),
        ignore=ignore or (),
        rules=rules or (),
        config=project_options.config_from(config, no_config),
        data=data,
        frames=frames,
        baseline=baseline,
        update_baseline=update_baseline,
        skip_lfs_pointers=skip_lfs_pointers,
    )
    raise typer.Exit(code)
