"""Build or record the environment of a toolchain that cannot share graphfit's."""

import os
import shutil
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from graphfit.errors import InputError, ToolchainError, first_line, suggest
from graphfit.files import StrPath
from graphfit.runtimes import MissingToolchainError, Toolchain, settings
from graphfit.runtimes.adapters import adapters, environments
from graphfit.runtimes.environments import Environment


@dataclass(frozen=True)
class EnvironmentState:
    name: str
    purpose: str
    #: The interpreter, or the Vulkan driver's manifest. None if nothing is recorded.
    location: str | None
    versions: dict[str, str]
    #: Why it cannot be used, or None.
    problem: str | None


@dataclass(frozen=True)
class SetupResult:
    settings_file: str
    environments: tuple[EnvironmentState, ...]

    def to_dict(self) -> dict[str, Any]:
        listed = [asdict(each) for each in self.environments]
        return {"schema": 1, "settings_file": self.settings_file, "environments": listed}


def setup(
    name: str | None = None, *, python: StrPath | None = None, driver: StrPath | None = None
) -> SetupResult:
    """Install the toolchain `name`, or record an existing `python` or Vulkan `driver`. No name lists them."""
    known, file = environments(), str(settings.settings_file())
    offered = {"python": python, "driver": driver}
    if name is None:
        if python or driver:
            raise InputError(f"name the toolchain to set up: {', '.join(known)}")
        return SetupResult(file, tuple(_state(each, each.locate()) for each in known.values()))
    if name not in known:
        raise InputError(f"cannot set up '{name}'; the choices are {', '.join(known)}{suggest(name, known)}")
    environment = known[name]
    given = offered.pop(environment.option)
    if any(offered.values()):
        raise InputError(f"{name} takes --{environment.option}")
    found = (
        environment.existing(Path(given).expanduser()) if given else environment.build(settings.home() / name)
    )
    # Not resolved: a virtual environment's interpreter is a link, and only works under its own name.
    location = Path(os.path.abspath(found))
    state = _state(environment, str(location))
    if state.problem:
        raise ToolchainError(f"{location}: {state.problem}")
    settings.record(name, location)
    return SetupResult(file, (state,))


def _state(environment: Environment, location: str | None) -> EnvironmentState:
    name = environment.name
    adapter = next((each for each in adapters().values() if each.environment is environment), None)
    try:
        if location is None or not Path(shutil.which(location) or location).exists():
            raise MissingToolchainError(f"not set up; run `graphfit setup {name}`")
        if adapter is None:
            versions = _package_version(location, name)
        else:
            with Toolchain(adapter.name, location=location) as toolchain:
                versions = toolchain.versions
                # Not `place`: a cached verdict would pass for any driver.
                environment.prove(lambda model: toolchain.run(model, []).placement)
    except ToolchainError as error:
        return EnvironmentState(name, environment.purpose, location, {}, str(error))
    return EnvironmentState(name, environment.purpose, location, versions, None)


def _package_version(python: str, package: str) -> dict[str, str]:
    script = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
    try:
        done = subprocess.run([python, "-c", script, package], capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MissingToolchainError(first_line(error)) from error
    if done.returncode:
        raise MissingToolchainError(f"{package} is not installed there")
    return {package: done.stdout.strip()}
