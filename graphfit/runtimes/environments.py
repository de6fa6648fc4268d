"""Build the environments of the toolchains that cannot share graphfit's."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from graphfit.errors import ToolchainError, first_line
from graphfit.progress import report_progress


@dataclass(frozen=True)
class Recipe:
    purpose: str
    #: The adapter that proves the environment, if one does.
    adapter: str | None
    #: The arguments of each `pip install`. None: a conda-forge prefix with a Vulkan driver.
    installs: tuple[tuple[str, ...], ...] | None


RECIPES = {
    "rknn": Recipe(
        "Rockchip's compiler and simulator",
        "rknn",
        (
            (
                *("torch==2.13.0", "numpy<=1.26.4", "protobuf<=4.25.4", "onnx==1.18.0", "onnxruntime"),
                *("setuptools<80", "fast-histogram", "opencv-python-headless", "psutil", "ruamel.yaml"),
                *("scipy", "tqdm"),
            ),
            # The toolkit works with a newer torch than it declares.
            ("--no-deps", "rknn-toolkit2==2.5.0"),
        ),
    ),
    # Later releases link a Qualcomm library that no wheel ships.
    "litert-qualcomm": Recipe("LiteRT's Qualcomm compiler", "litert-qualcomm", (("ai-edge-litert==2.2.0",),)),
    "webgpu": Recipe("a Vulkan driver that needs no GPU", "litert-webgpu", None),
    "ai-edge-quantizer": Recipe("the quantiser for TFLite models", None, (("ai-edge-quantizer>=0.10",),)),
}
VULKAN_PACKAGES = ("mesa-lavapipe", "libvulkan-loader")


def build(name: str, folder: Path) -> Path:
    """Install into `folder`, and return the interpreter or the driver's manifest. Safe to run again."""
    installs = RECIPES[name].installs
    if installs is None:
        return _build_vulkan(folder)
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    uv = shutil.which("uv")
    if not python.exists():
        create = [uv, "venv", "--seed", "--python", sys.executable] if uv else [sys.executable, "-m", "venv"]
        _run(f"creating {folder}", [*create, str(folder)])
    pip = [uv, "pip", "install", "--python", str(python)] if uv else [str(python), "-m", "pip", "install"]
    for arguments in installs:
        _run(f"installing {name}", [*pip, *arguments])
    return python


def _build_vulkan(folder: Path) -> Path:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise ToolchainError(
            "the software Vulkan driver comes from conda-forge, and micromamba, mamba and conda are all "
            "missing; install one, or name a driver that you have with --driver"
        )
    manifest = folder / "share" / "vulkan" / "icd.d" / f"lvp_icd.{platform.machine()}.json"
    action = "install" if (folder / "conda-meta").is_dir() else "create"
    channel = ("--override-channels", "-c", "conda-forge")
    _run("installing lavapipe", [conda, action, "-y", "-q", "-p", str(folder), *channel, *VULKAN_PACKAGES])
    return manifest


def _run(activity: str, command: list[str]) -> None:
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
