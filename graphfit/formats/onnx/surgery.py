"""The one place that uses graphsurgeon: it exports the nodes that rules made.

A whole model never passes through it, since its round trip drops metadata, doc strings and inputs that
have defaults. Nodes from the file are copied instead.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from onnx import AttributeProto, NodeProto, numpy_helper

from graphfit.formats.onnx.schemas import Operator
from graphfit.graph import Node


def export_node(
    node: Node, known: Operator | None, inputs: Sequence[str], outputs: Sequence[str]
) -> NodeProto:
    import onnx_graphsurgeon as gs
    from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

    types = known.attribute_types if known else {}
    simple: dict[str, Any] = {}
    ready: list[AttributeProto] = []
    for name, value in node.attrs.items():
        if isinstance(value, AttributeProto):
            ready.append(value)
        elif isinstance(value, np.ndarray):
            simple[name] = numpy_helper.from_array(value)
        elif value == []:  # graphsurgeon cannot tell an empty list's type.
            ready.append(AttributeProto(name=name, type=cast("Any", types.get(name, AttributeProto.INTS))))
        else:  # Defaults too, since some vendor compilers know none.
            simple[name] = value
    domain, _, op_type = node.op.rpartition(".")
    variables = [[gs.Variable(name) for name in names] for names in (inputs, outputs)]
    proto: NodeProto = OnnxExporter.export_node(
        gs.Node(op_type, node.name, simple, *variables, domain or None)
    )
    proto.attribute.extend(ready)
    return proto
