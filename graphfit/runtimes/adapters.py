"""The toolchains that graphfit can drive. A vendor adds its own in a module called `adapters`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from graphfit.errors import InputError, suggest
from graphfit.registry import Registry
from graphfit.runtimes.environments import QUANTIZER, Environment
from graphfit.runtimes.model_files import ModelFiles
from graphfit.runtimes.placement import Placement

ORT = "graphfit.runtimes.worker.ort:OrtSession"
LITERT = "graphfit.runtimes.worker.litert:InterpreterSession"
COMMAND = "command"


@dataclass(frozen=True)
class Adapter:
    name: str
    #: None for one that takes either.
    format: Literal["onnx", "tflite"] | None
    #: The `Session` that drives it, as "module:Class". That module is sent to the child process as source.
    backend: str
    #: How to get it, for the message that says it is missing.
    install: str
    defaults: Mapping[str, str] = field(default_factory=dict)
    #: An option without which it cannot start.
    required: str | None = None
    #: The `graphfit setup` entry that says where it lives.
    environment: Environment | None = None
    #: False for a compiler, which gives a verdict and no outputs.
    runs: bool = True
    #: Makes a placement of the session's verdict, where that has a form of its own.
    read: Callable[[Mapping[str, Any], ModelFiles], Placement] | None = None
    #: Given the facts of the system, what stands in for the accelerator there.
    emulator: Callable[[Mapping[str, str]], str | None] = lambda system: None
    #: Given the options and those facts, how the system differs from what the options assume.
    warnings: Callable[[Mapping[str, str], Mapping[str, str]], list[str]] | None = None
    #: Words in an error which mean that a driver is missing, and not that the model is refused.
    no_driver: tuple[str, ...] = ()
    #: For a kind of device that needs one, its own subclass of `Toolchain`, as "module:Class".
    on_device: Mapping[str, str] = field(default_factory=dict)
    #: The adapter that serves on this machine, if it is installed and this one is not.
    stand_in: str | None = None

    @property
    def is_ort(self) -> bool:
        return self.backend == ORT or "provider" in self.defaults


_ADAPTERS: Registry[Adapter] = Registry(__name__, "adapters")
CPU_ADAPTERS = {"onnx": "ort-cpu", "tflite": "litert-cpu"}


def add_adapters(*adapters: Adapter) -> None:
    """Let a profile name these under [toolchain]."""
    for adapter in adapters:
        _ADAPTERS.add(adapter.name, adapter)


add_adapters(
    Adapter("ort-cpu", "onnx", ORT, "pip install onnxruntime"),
    Adapter(
        "ort",
        "onnx",
        ORT,
        "use a build of ONNX Runtime that has it, here or through --device",
        required="provider",
    ),
    Adapter("litert-cpu", "tflite", LITERT, "pip install ai-edge-litert"),
    Adapter("litert-xnnpack", "tflite", LITERT, "pip install ai-edge-litert", {"kernels": "xnnpack"}),
    Adapter(
        "litert-delegate",
        "tflite",
        LITERT,
        "give the vendor's library with --delegate PATH, here or on a --device",
        required="path",
    ),
    # Its options are flags of benchmark_model, such as use_gpu.
    Adapter("litert-android", "tflite", "", "attach a phone and give --device adb://SERIAL", runs=False),
    Adapter(
        COMMAND,
        None,
        "graphfit.runtimes.worker.command:CommandSession",
        "install the program that the profile's [toolchain] names in `command`",
        required="command",
        runs=False,
    ),
)


def adapters() -> dict[str, Adapter]:
    return _ADAPTERS.entries()


def find_adapter(name: str, provider: object = None) -> Adapter:
    """With a `provider` that has an adapter of its own, the general one borrows that one's knowledge."""
    if name not in adapters():
        raise InputError(f"no toolchain adapter is named '{name}'{suggest(name, adapters())}")
    if provider and name == "ort":
        for special in adapters().values():
            if special.defaults.get("provider") == provider:
                return replace(special, name=name, defaults={"provider": str(provider)})
    return adapters()[name]


def environments() -> dict[str, Environment]:
    """What `graphfit setup` can install."""
    listed = [*(adapter.environment for adapter in adapters().values()), QUANTIZER]
    return {environment.name: environment for environment in listed if environment}
