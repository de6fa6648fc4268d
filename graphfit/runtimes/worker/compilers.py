"""Offline compilers, which turn each partition of a TFLite model into one custom operator."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from .base import Session, package_version


class VelaSession(Session):
    forks = True

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return package_version("ethos-u-vela")

    @classmethod
    def preload(cls) -> None:
        import_module("ethosu.vela.vela")

    def verdict(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            # Vela picks its reader by the suffix.
            source = Path(folder, "model.tflite")
            source.write_bytes(self.model.read_bytes())
            accelerator = self.options.get("accelerator", "ethos-u55-128")
            arguments = [str(source), f"--accelerator-config={accelerator}", f"--output-dir={folder}"]
            if "allocator" in self.options:
                arguments.append(f"--tensor-allocator={self.options['allocator']}")
            sys.argv = ["vela", *arguments]
            if import_module("ethosu.vela.vela").main(arguments):
                raise RuntimeError("Vela refused the model")
            return {"compiled": Path(folder, "model_vela.tflite").read_bytes(), "marker": "ethos-u"}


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
            return {"compiled": result.read_bytes(), "marker": "DISPATCH_OP"}
