"""LiteRT's interpreter, which alone runs a tail."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def litert() -> Any:
    try:
        return import_module("ai_edge_litert.interpreter")
    except ImportError:
        return import_module("tflite_runtime.interpreter")  # What most board images ship.


def interpreter_runner(interpreter: Any) -> Any:
    interpreter.allocate_tensors()

    def run(inputs: list[Any]) -> list[Any]:
        details, is_resized = interpreter.get_input_details(), False
        for position, detail in enumerate(details):
            if tuple(detail["shape"]) != inputs[position].shape:
                interpreter.resize_tensor_input(detail["index"], inputs[position].shape)
                is_resized = True
        if is_resized:
            interpreter.allocate_tensors()
        for position, detail in enumerate(details):
            interpreter.set_tensor(detail["index"], inputs[position])
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return run


def open_tail(path: str, tail: dict[str, Any]) -> Any:
    return interpreter_runner(litert().Interpreter(model_path=path))
