"""Vela, which turns each partition of a TFLite model into one custom operator."""

from __future__ import annotations

import csv
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from graphfit.runtimes.worker.base import Session, package_version

#: The options that describe a board's memories, and Vela's flags for them.
FLAGS = {
    "allocator": "tensor-allocator",
    **{
        flag.replace("-", "_"): flag
        for flag in ("config", "system-config", "memory-mode", "arena-cache-size", "optimise")
    },
}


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
            arguments += [
                f"--{flag}={self.options[key]}" for key, flag in FLAGS.items() if key in self.options
            ]
            sys.argv = ["vela", *arguments]
            if import_module("ethosu.vela.vela").main(arguments):
                raise RuntimeError("Vela refused the model")
            verdict = self.compiled_verdict(Path(folder, "model_vela.tflite"), "ethos-u")
            for summary in Path(folder).glob("*_summary_*.csv"):
                for row in csv.DictReader(summary.read_text().splitlines()):
                    verdict["cycles"] = int(float(row["cycles_total"]))
            return verdict
