"""Find the CPU fallback islands in ONNX and TFLite models, and rewrite them away.

Each command of the `graphfit` program is a function of the same name here.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphfit.errors import GraphfitError, InputError, ToolchainError

if TYPE_CHECKING:
    from graphfit.benchmarking.result import BenchResult
    from graphfit.commands.bench import bench
    from graphfit.commands.diff import diff
    from graphfit.commands.explain import explain
    from graphfit.commands.fix import fix
    from graphfit.commands.inspect import inspect
    from graphfit.commands.lint import lint
    from graphfit.commands.probe import probe
    from graphfit.commands.quantize import quantize
    from graphfit.commands.rules import rules
    from graphfit.commands.setup import setup
    from graphfit.commands.targets import targets
    from graphfit.commands.validate import validate
    from graphfit.evidence.result import InspectResult
    from graphfit.fixing.result import FixResult
    from graphfit.linting.result import LintReport, LintResult
    from graphfit.preprocessing.frame_settings import FrameSettings
    from graphfit.preprocessing.settings import Preprocessing
    from graphfit.validation.result import ValidateResult

__version__ = "0.1.0"

__all__ = [
    "BenchResult",
    "FixResult",
    "FrameSettings",
    "GraphfitError",
    "InputError",
    "InspectResult",
    "LintReport",
    "LintResult",
    "Preprocessing",
    "ToolchainError",
    "ValidateResult",
    "bench",
    "diff",
    "explain",
    "fix",
    "inspect",
    "lint",
    "probe",
    "quantize",
    "rules",
    "setup",
    "targets",
    "validate",
]

_CLASS_HOMES = {
    "BenchResult": "benchmarking.result",
    "InspectResult": "evidence.result",
    "ValidateResult": "validation.result",
    "FixResult": "fixing.result",
    "FrameSettings": "preprocessing.frame_settings",
    "LintReport": "linting.result",
    "LintResult": "linting.result",
    "Preprocessing": "preprocessing.settings",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that one command does not pay for the libraries of the others.
    if name not in __all__:
        raise AttributeError(f"module 'graphfit' has no attribute {name!r}")
    return getattr(import_module(f"graphfit.{_CLASS_HOMES.get(name, f'commands.{name}')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
