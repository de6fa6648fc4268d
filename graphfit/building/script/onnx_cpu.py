"""ONNX Runtime on the CPU, for a tail."""

from __future__ import annotations

from typing import Any


def session_runner(session: Any, specs: dict[str, Any]) -> Any:
    names = [spec["name"] for spec in specs["inputs"]]
    return lambda inputs: session.run(None, {name: inputs[index] for index, name in enumerate(names)})


def open_tail(path: str, tail: dict[str, Any]) -> Any:
    import onnxruntime as ort

    return session_runner(ort.InferenceSession(path, providers=["CPUExecutionProvider"]), tail)
