"""The WebGPU toolchains, and the Vulkan driver that lets them run with no GPU."""

import platform
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from graphfit.errors import InputError, ToolchainError
from graphfit.files import read_json
from graphfit.runtimes import MissingToolchainError, Placement
from graphfit.runtimes.adapters import Adapter, add_adapters
from graphfit.runtimes.environments import Environment, run_installer

PACKAGES = ("mesa-lavapipe", "libvulkan-loader")
HINT = "a Vulkan driver (`graphfit setup webgpu` installs one that needs no GPU)"
NO_DRIVER = ("No adapters found", "Failed to get a WebGPU adapter")


class VulkanDriver(Environment):
    """Its location is the driver's manifest."""

    option = "driver"

    def launch(self, location: str | None) -> tuple[str, dict[str, str]]:
        if location is None:
            return sys.executable, {}
        # A machine without a GPU often lacks the loader too, so that of the same prefix is used.
        loader = Path(location).parent.parent.parent.parent / "lib" / "libvulkan.so.1"
        preload = {"GRAPHFIT_PRELOAD": str(loader)} if loader.is_file() else {}
        return sys.executable, {self.variable: location, **preload}

    def build(self, folder: Path) -> Path:
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise ToolchainError(
                "the software Vulkan driver comes from conda-forge, and micromamba, mamba and conda are all "
                "missing; install one, or name a driver that you have with --driver"
            )
        manifest = folder / "share" / "vulkan" / "icd.d" / f"lvp_icd.{platform.machine()}.json"
        action = "install" if (folder / "conda-meta").is_dir() else "create"
        channel = ("--override-channels", "-c", "conda-forge")
        run_installer(
            "installing lavapipe", [conda, action, "-y", "-q", "-p", str(folder), *channel, *PACKAGES]
        )
        return manifest

    def existing(self, path: Path) -> Path:
        manifest = read_json(path)
        if not isinstance(manifest, dict) or "ICD" not in manifest:
            raise InputError(f"{path}: not the manifest of a Vulkan driver")
        return path

    def prove(self, place: Callable[[bytes], Placement]) -> None:
        """A driver is loaded only when a model is compiled."""
        from graphfit.formats.tflite.builder import ModelBuilder

        builder = ModelBuilder()
        placement = place(builder.to_bytes(builder.op("RELU", builder.input("x", (1, 4, 4, 4), "float32"))))
        if not placement.partitions:
            raise MissingToolchainError(
                f"the driver compiles nothing: {placement.error or 'it takes no node'}"
            )


def _emulator(system: Mapping[str, str]) -> str | None:
    is_software = system.get("vulkan driver", "").startswith(("lvp", "vk_swiftshader"))
    return "a software Vulkan driver" if is_software else None


DRIVER = VulkanDriver("webgpu", "a Vulkan driver that needs no GPU", "VK_ICD_FILENAMES")
# LiteRT's comes first: it needs no extra, so it is the one that proves the driver.
add_adapters(
    Adapter(
        "litert-webgpu",
        "tflite",
        "graphfit.targets.webgpu.worker:GpuSession",
        f"pip install ai-edge-litert, and {HINT}",
        environment=DRIVER,
        emulator=_emulator,
        no_driver=NO_DRIVER,
    ),
    Adapter(
        "ort-webgpu",
        "onnx",
        "graphfit.targets.webgpu.worker:WebGpuSession",
        f"pip install 'graphfit[webgpu]', and {HINT}",
        {"provider": "WebGpuExecutionProvider"},
        environment=DRIVER,
        emulator=_emulator,
        no_driver=NO_DRIVER,
    ),
)
