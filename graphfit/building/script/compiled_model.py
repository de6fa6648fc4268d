"""LiteRT's CompiledModel, which reaches its GPU and NPU accelerators."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphfit.building.script.bundle import NotAcceleratedError


def open_model(path: str, manifest: dict[str, Any], options: dict[str, str]) -> Any:
    """The option `dispatch` is the folder of an NPU's dispatch library."""
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.environment import Environment
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.interpreter import Interpreter

    units = HardwareAccelerator[options["unit"]]
    if manifest["placement"]["cpu"]:
        units |= HardwareAccelerator.CPU
    try:
        environment = Environment.create(dispatch_library_path=options.get("dispatch", ""))
        model = CompiledModel.from_file(path, units, environment)
        buffers = model.create_input_buffers(0), model.create_output_buffers(0)
    except RuntimeError as error:
        raise NotAcceleratedError(error) from error
    # The buffers are in the order of the signature, if there is one, and the manifest in that of the graph.
    interpreter = Interpreter(path)
    first, signatures = model.get_signature_by_index(0), interpreter._get_full_signature_list()
    graph = interpreter.get_input_details(), interpreter.get_output_details()
    ordered = list(buffers)
    for side, key in enumerate(("inputs", "outputs") if signatures else ()):
        tensors = [signatures[first["key"]][key][name] for name in first[key]]
        ordered[side] = [buffers[side][tensors.index(detail["index"])] for detail in graph[side]]

    def run(inputs: list[Any]) -> list[Any]:
        for index, buffer in enumerate(ordered[0]):
            buffer.write(inputs[index])
        model.run_by_index(0, *buffers)
        return [
            ordered[1][index].read(int(np.prod(each["shape"])), each["dtype"]).reshape(each["shape"])
            for index, each in enumerate(graph[1])
        ]

    return run
