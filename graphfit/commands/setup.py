"""Build or record the environment of a toolchain that cannot share graphfit's."""

import os
import shutil
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from graphfit.errors import InputError, ToolchainError, first_line, suggest
from graphfit.files import StrPath, read_json
from graphfit.formats.tflite.builder import ModelBuilder
from graphfit.runtimes import MissingToolchainError, Toolchain, settings
from graphfit.runtimes.environments import RECIPES, build


@dataclass(frozen=True)
class Environment:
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
    environments: tuple[Environment, ...]

    def to_dict(self) -> dict[str, Any]:
        listed = [asdict(each) for each in self.environments]
        return {"schema": 1, "settings_file": self.settings_file, "environments": listed}


def setup(
    name: str | None = None, *, python: StrPath | None = None, driver: StrPath | None = None
) -> SetupResult:
    """Install the toolchain `name`, or record an existing `python` or Vulkan `driver`. No name lists them."""
    if name is None:
        if python or driver:
            raise InputError(f"name the toolchain to set up: {', '.join(RECIPES)}")
        return SetupResult(
            str(settings.settings_file()), tuple(_state(each, settings.locate(each)) for each in RECIPES)
        )
    if name not in RECIPES:
        raise InputError(
            f"cannot set up '{name}'; the choices are {', '.join(RECIPES)}{suggest(name, RECIPES)}"
        )
    is_driver = RECIPES[name].installs is None
    if python if is_driver else driver:
        raise InputError(f"{name} takes {'--driver' if is_driver else '--python'}")
    given = driver or python
    # Not resolved: a virtual environment's interpreter is a link, and only works under its own name.
    location = Path(
        os.path.abspath(_existing(given, is_driver) if given else build(name, settings.home() / name))
    )
    state = _state(name, str(location))
    if state.problem:
        raise ToolchainError(f"{location}: {state.problem}")
    settings.record(name, location)
    return SetupResult(str(settings.settings_file()), (state,))


def _existing(given: StrPath, is_driver: bool) -> Path:
    path = Path(given).expanduser()
    if is_driver:
        manifest = read_json(path)
        if not isinstance(manifest, dict) or "ICD" not in manifest:
            raise InputError(f"{path}: not the manifest of a Vulkan driver")
        return path
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None:
        raise InputError(f"{path}: no Python interpreter there")
    return Path(found)


def _state(name: str, location: str | None) -> Environment:
    recipe = RECIPES[name]
    try:
        if location is None or not Path(shutil.which(location) or location).exists():
            raise MissingToolchainError(f"not set up; run `graphfit setup {name}`")
        if recipe.adapter is None:
            versions = _package_version(location, name)
        else:
            with Toolchain(recipe.adapter, location=location) as toolchain:
                versions = toolchain.versions
                if recipe.installs is None:
                    _try_driver(toolchain)
    except ToolchainError as error:
        return Environment(name, recipe.purpose, location, {}, str(error))
    return Environment(name, recipe.purpose, location, versions, None)


def _try_driver(toolchain: Toolchain) -> None:
    """A driver is loaded only when a model is compiled."""
    builder = ModelBuilder()
    data = builder.input("x", (1, 4, 4, 4), "float32")
    # Not `place`: a cached verdict would pass for any driver.
    placement = toolchain.run(builder.to_bytes(builder.op("RELU", data)), []).placement
    if not placement.partitions:
        raise MissingToolchainError(f"the driver compiles nothing: {placement.error or 'it takes no node'}")


def _package_version(python: str, package: str) -> dict[str, str]:
    script = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
    try:
        done = subprocess.run([python, "-c", script, package], capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MissingToolchainError(first_line(error)) from error
    if done.returncode:
        raise MissingToolchainError(f"{package} is not installed there")
    return {package: done.stdout.strip()}
