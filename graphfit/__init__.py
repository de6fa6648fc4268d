"""Find the CPU fallback islands in ONNX and TFLite models, and rewrite them away.

Each command of the `graphfit` program is a function of the same name here.
"""

from importlib import import_module
from typing import Any

from graphfit.errors import GraphfitError, InputError, ToolchainError

__version__ = "0.1.0"

_COMMANDS = ("bench", "diff", "explain", "fix", "inspect", "lint", "probe", "quantize", "targets", "validate")

__all__ = ["GraphfitError", "InputError", "ToolchainError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that one command does not pay for the libraries of the others.
    if name in _COMMANDS:
        return getattr(import_module(f"graphfit.commands.{name}"), name)
    raise AttributeError(f"module 'graphfit' has no attribute {name!r}")
