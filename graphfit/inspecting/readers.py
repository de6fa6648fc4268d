"""The readers of logs: the runtimes', and those that vendors add in a module called `logs`."""

from collections.abc import Callable

from graphfit.inspecting import onnxruntime_logs, tflite_logs
from graphfit.inspecting.record import Evidence
from graphfit.registry import Registry

Reader = Callable[[str], Evidence | None]
_READERS: Registry[Reader] = Registry(__name__, "logs")


def log_reader(kind: str) -> Callable[[Reader], Reader]:
    """The function returns None for a text that is not of its `kind`."""

    def register(function: Reader) -> Reader:
        _READERS.add(kind, function)
        return function

    return register


def kinds() -> list[str]:
    return ["an ONNX Runtime verbose log or profile", "a TFLite delegate log", *_READERS.entries()]


def read_runtime_log(text: str) -> Evidence | None:
    return onnxruntime_logs.read_log(text) or tflite_logs.read_log(text)


def read_log(text: str) -> Evidence | None:
    """A vendor's own lines say more than the runtime's."""
    return next(filter(None, (read(text) for read in (*_READERS.entries().values(), read_runtime_log))), None)
