"""Find the CPU fallback islands in ONNX and TFLite models, and rewrite them away.

Each command of the `graphfit` program is a function of the same name here.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphfit.errors import GraphfitError, InputError, ToolchainError

if TYPE_CHECKING:
    from graphfit.benchmarking.result import BenchResult
    from graphfit.building.result import BuildResult
    from graphfit.commands.bench import bench
    from graphfit.commands.build import build
    from graphfit.commands.diff import diff
    from graphfit.commands.explain import explain
    from graphfit.commands.fix import fix
    from graphfit.commands.inspect import inspect
    from graphfit.commands.lint import lint
    from graphfit.commands.probe import probe
    from graphfit.commands.quantize import quantize
    from graphfit.commands.rules import RuleList, rules
    from graphfit.commands.setup import SetupResult, setup
    from graphfit.commands.targets import TargetList, targets
    from graphfit.commands.validate import validate
    from graphfit.fixing.result import FixResult
    from graphfit.inspecting.result import InspectResult
    from graphfit.linting.difference import DiffResult
    from graphfit.linting.result import LintReport, LintResult
    from graphfit.manual import FindingPage, RulePage
    from graphfit.preprocessing.frame_settings import FrameSettings
    from graphfit.preprocessing.settings import Preprocessing
    from graphfit.probing.result import ProbeResult
    from graphfit.quantization.result import QuantizeResult
    from graphfit.validation.result import ValidateResult

__version__ = "0.1.0"

__all__ = [
    "BenchResult",
    "BuildResult",
    "DiffResult",
    "FindingPage",
    "FixResult",
    "FrameSettings",
    "GraphfitError",
    "InputError",
    "InspectResult",
    "LintReport",
    "LintResult",
    "Preprocessing",
    "ProbeResult",
    "QuantizeResult",
    "RuleList",
    "RulePage",
    "SetupResult",
    "TargetList",
    "ToolchainError",
    "ValidateResult",
    "bench",
    "build",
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
    "BuildResult": "building.result",
    "DiffResult": "linting.difference",
    "FindingPage": "manual",
    "FixResult": "fixing.result",
    "FrameSettings": "preprocessing.frame_settings",
    "InspectResult": "inspecting.result",
    "LintReport": "linting.result",
    "LintResult": "linting.result",
    "Preprocessing": "preprocessing.settings",
    "ProbeResult": "probing.result",
    "QuantizeResult": "quantization.result",
    "RuleList": "commands.rules",
    "RulePage": "manual",
    "SetupResult": "commands.setup",
    "TargetList": "commands.targets",
    "ValidateResult": "validation.result",
}

# The vendors' package shares its name with a public function. Python binds a package's name only on its
# first import, so importing it here and unbinding it leaves the name to the function.
import_module("graphfit.targets")
del globals()["targets"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that one command does not pay for the libraries of the others.
    if name not in __all__:
        raise AttributeError(f"module 'graphfit' has no attribute {name!r}")
    if name in _CLASS_HOMES:
        return getattr(import_module(f"graphfit.{_CLASS_HOMES[name]}"), name)
    return _command(name)


@cache
def _command(name: str) -> Any:
    from graphfit.files import protecting_inputs

    command = protecting_inputs()(getattr(import_module(f"graphfit.commands.{name}"), name))
    command.__module__ = __name__  # Where pickle finds it.
    return command


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
