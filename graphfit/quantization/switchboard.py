"""A float ONNX model in which each feed chooses the tensors that are rounded to 8 bits.

It ranks layers in one session, where the quantiser would take seconds for each. No result is judged on it.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from graphfit.graph import Array, Model, Tensor
from graphfit.preprocessing.arrays import Feed
from graphfit.quantization.observation import open_session
from graphfit.validation.sources import path_of

CLAMPS = ("Relu", "Clip")
DOMAIN = "com.microsoft"


class Switchboard:
    def __init__(
        self, model: Model, tensors: Iterable[Tensor], ranges: Mapping[str, Sequence[float]]
    ) -> None:
        # The quantiser makes a clamp a part of the layer before it.
        self._ranges = {
            tensor.name: (min(ranges[tensor.name][0], 0), max(ranges[tensor.name][1], 0))
            for tensor in tensors
            if tensor.name in ranges and not (tensor.only_consumer and tensor.only_consumer.op in CLAMPS)
        }
        proto = onnx.load(path_of(model))
        graph, nodes = proto.graph, []
        for name in self._ranges:
            operands = [f"{name}:scale", f"{name}:zero"]
            graph.input.extend(
                map(
                    helper.make_tensor_value_info, operands, (TensorProto.FLOAT, TensorProto.UINT16), ((), ())
                )
            )
            nodes.append(helper.make_node("QuantizeLinear", [name, *operands], [f"{name}:q"], domain=DOMAIN))
            nodes.append(
                helper.make_node(
                    "DequantizeLinear", [f"{name}:q", *operands], [self._read(name)], domain=DOMAIN
                )
            )
        for node in graph.node:
            node.input[:] = map(self._read, list(node.input))
        self._outputs = [each.name for each in graph.output]
        for each in graph.output:
            each.name = self._read(each.name)
        graph.node.extend(nodes)
        if all(entry.domain != DOMAIN for entry in proto.opset_import):
            proto.opset_import.append(helper.make_opsetid(DOMAIN, 1))
        self._session = open_session(proto)
        self._wide = self._settings(self._ranges, 2**15)

    def _read(self, name: str) -> str:
        return f"{name}:rounded" if name in self._ranges else name

    def _settings(self, names: Iterable[str], steps: int) -> Feed:
        settings = {}
        for name in names:
            low, high = self._ranges[name]
            scale = (high - low) / steps or 1.0
            settings[f"{name}:scale"] = np.array(scale, np.float32)
            # Around the middle of the type, so that the errors of earlier layers are not cut off.
            settings[f"{name}:zero"] = np.array(2**14 - np.nan_to_num(low / scale), np.uint16)
        return settings

    def run(self, narrow: Iterable[Tensor], feeds: Sequence[Feed]) -> list[dict[str, Array]]:
        settings = self._wide | self._settings((t.name for t in narrow if t.name in self._ranges), 255)
        return [
            dict(zip(self._outputs, self._session.run(None, feed | settings), strict=True)) for feed in feeds
        ]
