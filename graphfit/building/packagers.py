"""How a toolchain's result is shipped. A vendor adds its own in a module called `building`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from graphfit.errors import InputError
from graphfit.registry import Registry
from graphfit.runtimes.worker.ort import OWN_OPTIONS

PROVIDER = "graphfit.building.script.provider:open_provider"
DELEGATE = "graphfit.building.script.delegate:open_model"
COMPILED_MODEL = "graphfit.building.script.compiled_model:open_model"


@dataclass(frozen=True)
class Packager:
    #: The function of run.py that opens the model, as "module:name". That module's text goes into it.
    script: str
    #: What the board must have, beside NumPy.
    needs: str
    #: The options that run.py gives the runtime, from those of the adapter.
    run_options: Callable[[Mapping[str, str]], dict[str, str]] = dict
    #: Of the file that the adapter writes to `compile_to`. None where the runtime compiles on the device.
    suffix: str | None = None
    #: The adapter's option that names the chip.
    chip_option: str = ""
    #: The compiler takes the options `mean` and `std`, and the board is then fed bytes in NHWC.
    normalizes: bool = False
    #: Data is taken as a wish for integers, although the chip has floats too.
    prefers_integers: bool = False


def provider_options(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key not in OWN_OPTIONS - {"provider", "library"}}


#: By the name of the adapter.
PACKAGERS: Registry[Packager] = Registry(__name__, "building")
PACKAGERS.add("ort", Packager(PROVIDER, "a build of ONNX Runtime with the provider", provider_options))
PACKAGERS.add("litert-xnnpack", Packager(DELEGATE, "ai-edge-litert or tflite-runtime"))
PACKAGERS.add("litert-delegate", Packager(DELEGATE, "ai-edge-litert or tflite-runtime, and the delegate"))
PACKAGERS.add(
    "litert-android",
    Packager(DELEGATE, "LiteRT in an app; for run.py, the delegate as a library", lambda options: {}),
)


def packager_for(adapter: str, target: str) -> Packager:
    if adapter not in PACKAGERS.entries():
        raise InputError(f"nothing can be built for {target}: its toolchain, {adapter}, only gives verdicts")
    return PACKAGERS.entries()[adapter]
