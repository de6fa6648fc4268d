"""Where the toolchains that cannot share graphfit's environment live."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import read_json, write_text

VERSION = 1
#: For each entry, the environment variable that overrides it.
VARIABLES = {
    "rknn": "GRAPHFIT_RKNN_PYTHON",
    "litert-qualcomm": "GRAPHFIT_LITERT_QUALCOMM_PYTHON",
    "ai-edge-quantizer": "GRAPHFIT_QUANTIZER_PYTHON",
    "webgpu": "VK_ICD_FILENAMES",
}


def home() -> Path:
    """The folder of the settings file and of the environments that `graphfit setup` builds."""
    if chosen := os.environ.get("GRAPHFIT_HOME"):
        return Path(chosen)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "graphfit")


def settings_file() -> Path:
    return home() / "toolchains.json"


def _recorded() -> dict[str, str]:
    path = settings_file()
    if not path.exists():
        return {}
    data = read_json(path)
    paths = data.get("paths") if isinstance(data, dict) and data.get("version") == VERSION else None
    if not isinstance(paths, dict) or not all(isinstance(value, str) for value in paths.values()):
        raise InputError(f"{path}: not a version {VERSION} settings file; delete it and run `graphfit setup`")
    return paths


def record(name: str, path: Path) -> None:
    paths = {**_recorded(), name: str(path)}
    try:
        home().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{home()}: cannot create: {error.strerror}") from error
    write_text(settings_file(), json.dumps({"version": VERSION, "paths": paths}, indent=2) + "\n")


def locate(name: str) -> str | None:
    return os.environ.get(VARIABLES[name]) or _recorded().get(name)


def launch_settings(name: str | None, location: str | None = None) -> tuple[str, dict[str, str]]:
    """The interpreter and the environment variables for a toolchain on this machine."""
    if name is None:
        return sys.executable, {}
    location = location or locate(name)
    if name == "webgpu":
        return sys.executable, _vulkan_environment(location) if location else {}
    environment = {}
    if name == "litert-qualcomm" and "QAIRT_LIB_PATH" not in os.environ:
        package = find_spec("onnxruntime_qnn")
        if package and package.origin:
            environment["QAIRT_LIB_PATH"] = str(Path(package.origin).parent)
    return location or sys.executable, environment


def _vulkan_environment(manifest: str) -> dict[str, str]:
    """The driver, and the loader of the same prefix, which a machine without a GPU often lacks."""
    prefix = Path(manifest).parent.parent.parent.parent
    loader = prefix / "lib" / "libvulkan.so.1"
    return {VARIABLES["webgpu"]: manifest, **({"GRAPHFIT_PRELOAD": str(loader)} if loader.is_file() else {})}
