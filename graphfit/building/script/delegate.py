"""A delegate of LiteRT's interpreter: a library, or the built-in XNNPACK."""

from __future__ import annotations

import ctypes
from typing import Any

from graphfit.building.script.bundle import NotAcceleratedError, require_placement
from graphfit.building.script.tflite_cpu import interpreter_runner, litert


def count_placement(interpreter: Any) -> tuple[int, int]:
    """Walk back from the outputs. A partition is listed after the operators that it replaced."""
    operators = interpreter._get_ops_details()
    producers = {tensor: operator for operator in operators for tensor in operator["outputs"]}
    waiting, running = [detail["index"] for detail in interpreter.get_output_details()], {}
    while waiting:
        operator = producers.get(waiting.pop())
        if operator and operator["index"] not in running:
            running[operator["index"]] = operator["op_name"]
            waiting.extend(operator["inputs"])
    partitions = list(running.values()).count("DELEGATE")
    return partitions, len(running) - partitions


def open_model(path: str, manifest: dict[str, Any], options: dict[str, str]) -> Any:
    """The option `path` names the delegate's library, and the others are passed to it."""
    runtime, library, threads = litert(), options.pop("path", ""), int(options.pop("threads", 0))
    if not library and options.pop("kernels", "") != "xnnpack":
        raise NotAcceleratedError("give the delegate's library with --option path=FILE")
    # Left on, XNNPACK would take what the accelerator refuses, and hide it.
    kernels = runtime.OpResolverType["BUILTIN_WITHOUT_DEFAULT_DELEGATES" if library else "AUTO"]
    try:
        if library:
            ctypes.CDLL(library)  # LiteRT would print a traceback of its own for one that is missing.
        interpreter = runtime.Interpreter(
            model_path=path,
            num_threads=threads or None,
            experimental_delegates=[runtime.load_delegate(library, options)] if library else None,
            experimental_op_resolver_type=kernels,
        )
        interpreter.allocate_tensors()
    except (OSError, ValueError, RuntimeError) as error:
        raise NotAcceleratedError(error) from error
    require_placement(manifest, *count_placement(interpreter))
    return interpreter_runner(interpreter)
