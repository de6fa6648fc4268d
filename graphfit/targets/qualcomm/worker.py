"""Qualcomm's provider for ONNX Runtime, and its compiler plug-in for LiteRT."""

from __future__ import annotations

import os
import platform
import subprocess
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from graphfit.runtimes.worker.base import Session, package_version
from graphfit.runtimes.worker.ort import OrtSession

EMULATING = ("x86_64", "amd64")


def for_real_chip(options: dict[str, str]) -> dict[str, str]:
    """It knows what it is. Its default power mode can be several times slower than a burst."""
    kept = {key: value for key, value in options.items() if key not in ("soc_model", "htp_arch")}
    return {"htp_performance_mode": "burst", **kept}


class QnnSession(OrtSession):
    plugin = "onnxruntime_qnn"

    @classmethod
    def plugin_versions(cls, plugin: str) -> dict[str, str]:
        sdk = import_module(f"{plugin}.build_and_package_info").qnn_version
        return {**super().plugin_versions(plugin), "qnn": sdk}

    def provider_options(self, given: dict[str, str], plugin: Any) -> dict[str, str]:
        if platform.machine().casefold() not in EMULATING and self.options.get("offline") != "1":
            given = for_real_chip(given)
        if "backend_path" in given or "backend_type" in given:
            return given
        return {
            **given,
            **({"backend_path": plugin.get_qnn_htp_path()} if plugin else {"backend_type": "htp"}),
        }


class QualcommSession(Session):
    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        libraries = Path(os.environ.get("QAIRT_LIB_PATH", ""))
        if not (libraries / "libQnnHtp.so").is_file():
            raise ImportError("Qualcomm's libraries (libQnnHtp.so) were not found")
        found = package_version("ai-edge-litert")
        # Otherwise the plug-in aborts on every model, which would pass for a refusal.
        release = tuple(int(part) for part in found["ai-edge-litert"].split(".")[:2])
        if release >= (2, 3) and not (libraries / "libQnnLpai.so").is_file():
            raise ImportError(f"LiteRT {found['ai-edge-litert']} needs libQnnLpai.so, which was not found")
        return found

    def verdict(self) -> dict[str, Any]:
        package = Path(str(import_module("ai_edge_litert").__file__)).parent
        with tempfile.TemporaryDirectory(dir=".") as folder:
            result = Path(folder, "compiled.tflite").resolve()
            flags = {
                # "partition" gives the same verdict without compiling, and so misses a failing compile.
                "cmd": self.options.get("stage", "apply"),
                "model": self.model,
                "o": result,
                "err": "--",
                "soc_manufacturer": "Qualcomm",
                "soc_model": self.options.get("soc_model", "SM8650"),
                "libs": package / "vendors" / "qualcomm" / "compiler",
            }
            command = [
                str(package / "tools" / "apply_plugin_main"),
                *(f"--{k}={v}" for k, v in flags.items()),
            ]
            status = subprocess.call(
                command, env={**os.environ, "LD_LIBRARY_PATH": os.environ["QAIRT_LIB_PATH"]}
            )
            if status:
                raise RuntimeError(f"Qualcomm's compiler plug-in ended with status {status}")
            return self.compiled_verdict(result, "DISPATCH_OP")
