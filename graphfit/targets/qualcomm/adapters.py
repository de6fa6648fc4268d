"""Qualcomm's toolchains, one for each format."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from graphfit.runtimes.adapters import Adapter, add_adapters
from graphfit.runtimes.environments import Environment
from graphfit.targets.qualcomm.chips import other_chip


class PluginEnvironment(Environment):
    """LiteRT's plug-in borrows Qualcomm's libraries from the `qnn` extra."""

    def launch(self, location: str | None) -> tuple[str, dict[str, str]]:
        python, variables = super().launch(location)
        package = find_spec("onnxruntime_qnn")
        if package and package.origin and "QAIRT_LIB_PATH" not in os.environ:
            variables["QAIRT_LIB_PATH"] = str(Path(package.origin).parent)
        return python, variables


def _emulator(system: Mapping[str, str]) -> str | None:
    return "the HTP emulator" if system.get("architecture", "").casefold() in ("x86_64", "amd64") else None


add_adapters(
    Adapter(
        "ort-qnn",
        "onnx",
        "graphfit.targets.qualcomm.worker:QnnSession",
        "pip install 'graphfit[qnn]'",
        {"provider": "QNNExecutionProvider", "soc_model": "57", "htp_arch": "75", "verbose": "1"},
        emulator=_emulator,
        warnings=other_chip,
        on_device={"adb": "graphfit.targets.qualcomm.phone:ProviderPhone"},
    ),
    Adapter(
        "litert-qualcomm",
        "tflite",
        "graphfit.targets.qualcomm.worker:QualcommSession",
        "pip install 'graphfit[qnn]' && graphfit setup litert-qualcomm",
        {"soc_model": "SM8650"},
        environment=PluginEnvironment(
            "litert-qualcomm",
            "LiteRT's Qualcomm compiler",
            "GRAPHFIT_LITERT_QUALCOMM_PYTHON",
            # Later releases link a Qualcomm library that no wheel ships.
            (("ai-edge-litert==2.2.0",),),
        ),
        runs=False,
        warnings=other_chip,
        on_device={"adb": "graphfit.targets.qualcomm.phone:DelegatePhone"},
    ),
)
