"""A float ONNX model in which each feed chooses the edges that are rounded to 8 bits.

It ranks layers in one session, where the quantiser would take seconds for each. No result is judged on it.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from graphfit.formats import load
from graphfit.graph import Array, Model, Node
from graphfit.preprocessing.arrays import Feed
from graphfit.quantization.blocks import Edge
from graphfit.quantization.constants import is_plain_layer
from graphfit.quantization.observation import Session
from graphfit.validation.sources import path_of

DOMAIN = "com.microsoft"
NARROW_STEPS, WIDE_STEPS = 255, 255 * 128


class Switchboard:
    def __init__(
        self,
        model: Model,
        edges: Iterable[Edge],
        ranges: Mapping[str, Sequence[float]],
        unrounded: Path | None,
    ) -> None:
        """With the model whose weights are `unrounded`, a layer's weights can be switched too."""
        self._ranges = ranges
        self._names = {
            edge: f"{edge.tensor.name}:{at}" for at, edge in enumerate(edges) if edge.tensor.name in ranges
        }
        proto = onnx.load(path_of(model))
        graph = proto.graph
        self._outputs = [each.name for each in graph.output]
        rounded = {
            (reader and reader.output.name, edge.tensor.name): name
            for edge, name in self._names.items()
            for reader in edge.readers
        }
        for node in graph.node:
            node.input[:] = [rounded.get((node.output[0], name), name) for name in node.input]
        for each in graph.output:
            each.name = rounded.get((None, each.name), each.name)
        for edge, name in self._names.items():
            scale, zero, stored = f"{name}:scale", f"{name}:zero", f"{name}:stored"
            graph.input.append(helper.make_tensor_value_info(scale, TensorProto.FLOAT, ()))
            graph.input.append(helper.make_tensor_value_info(zero, TensorProto.UINT16, ()))
            graph.node.add(
                op_type="QuantizeLinear",
                input=[edge.tensor.name, scale, zero],
                output=[stored],
                domain=DOMAIN,
            )
            graph.node.add(
                op_type="DequantizeLinear", input=[stored, scale, zero], output=[name], domain=DOMAIN
            )
        self._exact = _exact_weights(model, load(unrounded)) if unrounded else {}
        for name, weights in (item for each in self._exact.values() for item in each.items()):
            graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, weights.shape))
        if all(entry.domain != DOMAIN for entry in proto.opset_import):
            proto.opset_import.append(helper.make_opsetid(DOMAIN, 1))
        self._session = Session(proto, model.name)
        self._wide = self._settings(self._names, WIDE_STEPS)

    def _settings(self, edges: Iterable[Edge], steps: int) -> Feed:
        settings = {}
        for edge in edges:
            if name := self._names.get(edge):
                low, high = self._ranges[edge.tensor.name]
                scale = (max(high, 0) - min(low, 0)) / steps or 1.0
                settings[f"{name}:scale"] = np.array(scale, np.float32)
                # Towards the middle of the type, so that the errors of earlier layers are not cut off.
                settings[f"{name}:zero"] = np.array(2**14 - np.nan_to_num(min(low, 0) / scale), np.uint16)
        return settings

    def run(
        self, narrow: Iterable[Edge], rounded: Container[Node], feeds: Sequence[Feed]
    ) -> list[dict[str, Array]]:
        settings = self._wide | self._settings(narrow, NARROW_STEPS)
        for node, weights in self._exact.items():
            settings |= {} if node in rounded else weights
        return [
            dict(zip(self._outputs, self._session.run(None, feed | settings), strict=True)) for feed in feeds
        ]


def _exact_weights(model: Model, unrounded: Model) -> dict[Node, Feed]:
    earlier = {node.name: node for node in unrounded.graph.nodes}
    return {
        node: {
            new.name: old.array()
            for new, old in zip(node.inputs[1:], earlier[node.name].inputs[1:], strict=True)
            if new
        }
        for node in model.graph.nodes
        if is_plain_layer(node)
    }
