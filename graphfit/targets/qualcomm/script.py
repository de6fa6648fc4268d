"""The part of a bundle's run.py that starts the HTP."""

from __future__ import annotations

import platform
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from graphfit.building.script.provider import open_provider


def open_model(path: str, manifest: dict[str, Any], options: dict[str, str]) -> Any:
    if platform.machine().lower() in ("x86_64", "amd64"):
        print("note: this is no Snapdragon, so the HTP is emulated", file=sys.stderr)
    else:
        # A real chip knows what it is.
        options = {key: value for key, value in options.items() if key not in ("soc_model", "htp_arch")}
        options.setdefault("htp_performance_mode", "burst")
    with suppress(ImportError):
        plugin = import_module("onnxruntime_qnn")
        options = {"library": plugin.get_library_path(), "backend_path": plugin.get_qnn_htp_path(), **options}
    if "backend_path" not in options:
        options["backend_type"] = "htp"
    return open_provider(path, manifest, options)
