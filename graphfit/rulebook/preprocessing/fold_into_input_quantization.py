"""Fold scaling and shifting of a quantised input into the DequantizeLinear that reads it.

(q - z) * s * k is (q - z) * (s * k), for one positive k. Adding c moves the zero point by c / s, which is
exact only if that is a whole number of steps and the zero point stays within its type. The values before
any padding are the same as before, so the borders of a following convolution are too.
"""

import numpy as np

from graphfit.graph import Node
from graphfit.graph.quantized import DEQUANTIZE, parameters
from graphfit.rewrite import Builder, Proposal, Skip, rule


@rule("fold-into-input-quantization", root=("Add", "Sub", "Mul", "Div"))
def fold_into_input_quantization(node: Node, build: Builder) -> Proposal:
    data, constant = node.inputs
    if node.op in ("Add", "Mul") and data.is_constant:
        data, constant = constant, data
    dequantize = data.made_by(*DEQUANTIZE)
    if dequantize is None or not dequantize.inputs[0].is_input or data.type_name != "float32":
        return None
    linear, value = parameters(dequantize), constant.scalar()
    if value is None or (constant.size > 1 and node.output.dims != data.dims) or constant.rank > data.rank:
        return None
    if not linear.is_per_tensor or linear.dtype.name not in ("uint8", "int8", "uint16", "int16"):
        return None

    scale, zero_point = linear.scale.item(), linear.zero_point.item()
    if not np.isfinite(value) or scale <= 0 or (node.op in ("Mul", "Div") and not 1e-12 < value < 1e12):
        return Skip(f"{constant.name} would not leave a positive scale")
    if node.op in ("Mul", "Div"):
        scale = scale * value if node.op == "Mul" else scale / value
    else:
        steps = value / scale if node.op == "Sub" else -value / scale
        zero_point += round(steps)
        limits = np.iinfo(linear.dtype)
        if abs(steps - round(steps)) > 1e-6 * abs(steps) or not limits.min <= zero_point <= limits.max:
            return Skip(f"{constant.name} is not a whole number of steps that a zero point can hold")
    return build.again(
        dequantize, dequantize.inputs[0], np.float32(scale), np.asarray(zero_point, linear.dtype)
    )
