"""Build the environments of the toolchains that cannot share graphfit's."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from graphfit.errors import InputError, ToolchainError, first_line
from graphfit.progress import report_progress
from graphfit.runtimes import settings
from graphfit.runtimes.placement import Placement


@dataclass(frozen=True)
class Environment:
    """An interpreter with a toolchain installed. Its location is recorded in the settings file."""

    name: str
    purpose: str
    #: The environment variable that overrides the recorded location.
    variable: str
    #: The arguments of each `pip install`.
    installs: tuple[tuple[str, ...], ...] = ()
    #: The option of `graphfit setup` that records one which exists.
    option: ClassVar[str] = "python"

    def locate(self) -> str | None:
        return os.environ.get(self.variable) or settings.recorded().get(self.name)

    def launch(self, location: str | None) -> tuple[str, dict[str, str]]:
        """The interpreter and the environment variables for the worker."""
        return location or sys.executable, {}

    def build(self, folder: Path) -> Path:
        """Install into `folder`, and return the location. Safe to run again."""
        python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        uv = shutil.which("uv")
        if not python.exists():
            create = (
                [uv, "venv", "--seed", "--python", sys.executable] if uv else [sys.executable, "-m", "venv"]
            )
            run_installer(f"creating {folder}", [*create, str(folder)])
        pip = [uv, "pip", "install", "--python", str(python)] if uv else [str(python), "-m", "pip", "install"]
        for arguments in self.installs:
            run_installer(f"installing {self.name}", [*pip, *arguments])
        return python

    def existing(self, path: Path) -> Path:
        """The location of one that the user has."""
        found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
        if found is None:
            raise InputError(f"{path}: no Python interpreter there")
        return Path(found)

    def prove(self, place: Callable[[bytes], Placement]) -> None:
        """Raise MissingToolchainError if it is of no use, where its versions alone would not show that."""


QUANTIZER = Environment(
    "ai-edge-quantizer",
    "the quantiser for TFLite models",
    "GRAPHFIT_QUANTIZER_PYTHON",
    (("ai-edge-quantizer>=0.10",),),
)


def run_installer(activity: str, command: list[str]) -> None:
    report_progress(activity)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=1)
                break
            except subprocess.TimeoutExpired:
                report_progress(activity)
            except BaseException:
                process.kill()
                raise
    if process.returncode:
        cause = first_line(" ".join(output.strip().splitlines()[-4:]), 500)
        raise ToolchainError(f"{activity} failed: {cause}")
