"""Real toolchains, each in a child process that may crash or hang, on this machine or on a board."""

from graphfit.runtimes.adapters import CPU_ADAPTERS
from graphfit.runtimes.errors import DeviceError, MissingToolchainError
from graphfit.runtimes.placement import Execution, PlacedNode, Placement, Trial
from graphfit.runtimes.toolchain import Toolchain, is_installed, open_toolchain

__all__ = [
    "CPU_ADAPTERS",
    "DeviceError",
    "Execution",
    "MissingToolchainError",
    "PlacedNode",
    "Placement",
    "Toolchain",
    "Trial",
    "is_installed",
    "open_toolchain",
]
