"""The ways in which a toolchain or a device lets us down."""

from graphfit.errors import ToolchainError


class MissingToolchainError(ToolchainError):
    """The toolchain is not installed. The message says how to install it."""


class DeviceError(ToolchainError):
    """The device cannot be reached, or the connection was lost."""


class WorkerDiedError(ToolchainError):
    """The toolchain crashed or hung on one request. The next request starts it again."""

    def __init__(self, message: str, *, log: str = "", repeatable: bool = True) -> None:
        super().__init__(message)
        self.log = log
        #: False where the cause may be the machine's load: a timeout, or a kill for want of memory.
        self.repeatable = repeatable
