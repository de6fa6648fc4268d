"""How the QNN provider takes integers that no QuantizeLinear made, as in a dynamically quantised model."""

from __future__ import annotations

from graphfit.graph import Node, Tensor
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, stand_in
from graphfit.simulate.lowerings.ort_patterns import next_node, other_input

MOVES_BYTES = ("Cast", "Concat", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@lowering("qnn-dynamic-quantization", roots=["DynamicQuantizeLinear"])
def group_dynamic_quantization(quantize: Node, context: Context) -> Lowered | None:
    """The provider undoes dynamic quantisation: it runs the products in float, on the constant weights."""
    (source,), (values, scale, zero_point) = quantize.inputs, quantize.outputs
    readers = list(values.consumers)
    if not readers or set(zero_point.consumers) != set(readers) or any(t.is_output for t in quantize.outputs):
        return None
    nodes, into = [quantize], []
    for reader in readers:
        if reader.op == "DequantizeLinear" and reader.inputs == quantize.outputs and len(readers) == 1:
            nodes.append(reader)
            into.append(like(reader, "Transpose", [source], attrs={"perm": list(range(source.rank))}))
            continue
        rescaling = _rescaling(reader, scale)
        if rescaling is None:
            return None
        nodes += [reader, *rescaling]
        weights = stand_in(reader.inputs[1])
        weights.dtype = source.dtype
        op = reader.op.removesuffix("Integer")
        into.append(like(reader, op, [source, weights], rescaling[-1].outputs, reader.attrs))
    if not set(nodes).issuperset(scale.consumers) or any(map(context.support.refusals, into)):
        return None
    return Lowered(list(dict.fromkeys(nodes)), into, is_group=True)


def _rescaling(product: Node, scale: Tensor) -> list[Node] | None:
    """The nodes that turn an integer product back into floats, the last node last."""
    rank = {"MatMulInteger": 2, "ConvInteger": 4}.get(product.op)
    cast = next_node(product, "Cast")
    rescale = next_node(cast, "Mul")
    if rank is None or cast is None or rescale is None or product.inputs[1].rank != rank:
        return None
    scales = other_input(rescale, cast.output).made_by("Mul")
    if scales is None or scale not in scales.inputs or not other_input(scales, scale).is_constant:
        return None
    is_fixed = product.inputs[1].is_constant and scales.output.only_consumer is rescale
    return [cast, scales, rescale] if is_fixed else None


@lowering("qnn-plain-bytes", roots=["DequantizeLinear"])
def refuse_dequantizing_plain_bytes(dequantize: Node, context: Context) -> Lowered | None:
    """Once the provider has seen a tensor as plain integers, it cannot give it a scale."""
    source = dequantize.inputs[0].made_by(*MOVES_BYTES)
    if source is None or context.seen(source) is not source:
        return None
    note = f"{context.profile.name} cannot dequantise the plain integers that a {source.op} gives"
    return Lowered([dequantize], [like(dequantize)], refusals=[context.refusal(dequantize, note)])
