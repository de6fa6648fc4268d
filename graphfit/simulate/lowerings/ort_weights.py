"""What ONNX Runtime folds into a convolution, a pool or a matrix product."""

from __future__ import annotations

from graphfit.graph import Node, Tensor
from graphfit.graph.views import padding_of
from graphfit.graph.windows import window_of
from graphfit.simulate.lowerings import Context, Lowered, between, constant, like, lowering


@lowering("ort-conv-affine", roots=["Conv"])
def fold_affine_into_conv(conv: Node, context: Context) -> Lowered | None:
    """A BatchNormalization, or a per-channel Add or Mul, is folded into the Conv before."""
    after = conv.output.only_consumer
    if after is None or after.op not in ("BatchNormalization", "Add", "Mul"):
        return None
    factors = [tensor for tensor in conv.inputs[1:] + after.inputs[1:] if tensor]
    if after.inputs[0] is not conv.output or not all(tensor.is_constant for tensor in factors):
        return None
    if after.op == "BatchNormalization":
        if any(after.outputs[1:]):
            return None
    elif not _is_per_filter(after.inputs[1], conv.inputs[1], may_be_scalar=after.op == "Mul"):
        return None
    return Lowered([conv, after], [like(conv, outputs=after.outputs[:1])])


def _is_per_filter(factor: Tensor, weights: Tensor, may_be_scalar: bool) -> bool:
    if weights.rank < 4:
        return False
    per_filter = (weights.dims[0],) + (1,) * (weights.rank - 2)
    return factor.dims in (per_filter, (1, *per_filter)) or (may_be_scalar and factor.rank == 0)


@lowering("ort-pad", roots=["Conv", "AveragePool"])
def fold_pad_into_window(window: Node, context: Context) -> Lowered | None:
    """A zero Pad is folded into the Conv or AveragePool after."""
    pad = window.inputs[0].made_by("Pad")
    if pad is None or pad.output.only_consumer is not window:
        return None
    if not all(pad.inputs) or pad.input("axes") or window.attrs.get("auto_pad") != "NOTSET":
        return None
    padding, own = padding_of(pad), window_of(window).pads
    if not padding.adds_zeros or pad.output.rank < 3 or padding.touches(0) or padding.touches(1):
        return None
    added = padding.begins[2:] + padding.ends[2:]
    attrs = {**window.attrs, "pads": [a + b for a, b in zip(own, added, strict=False)]}
    if window.op == "AveragePool":
        if any(own) and not window.attrs.get("count_include_pad"):
            return None
        attrs["count_include_pad"] = 1
    return Lowered([window, pad], [like(window, inputs=[pad.inputs[0], *window.inputs[1:]], attrs=attrs)])


@lowering("ort-gemm", roots=["MatMul"])
def fuse_gemm(product: Node, context: Context) -> Lowered | None:
    """MatMul and Add become a Gemm, between Reshapes above rank 2."""
    add = product.output.only_consumer
    left, right = product.inputs
    if add is None or add.op != "Add" or left.type_name not in ("float32", "float16", "bfloat16"):
        return None
    bias = add.inputs[add.inputs[0] is product.output]
    if right.rank != 2 or left.rank < 2 or bias is product.output:
        return None
    attrs = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
    columns = right.dim(1)
    if left.rank == 2:
        rows = left.shape[0] if left.shape else None
        if bias.shape not in ((columns,), (1, columns), (rows, 1), (rows, columns)):
            return None
        gemm = like(product, "Gemm", [left, right, bias], add.outputs, attrs)
        gemm.order = add.order
        return Lowered([product, add], [gemm])
    if bias.shape != (columns,):
        return None
    rows = left.size // max(left.dims[-1], 1)
    flat, result = between(left, (rows, left.dims[-1])), between(add.output, (rows, columns))
    into = [
        like(product, "Reshape", [left, constant(product, flat.dims)], [flat]),
        like(product, "Gemm", [flat, right, bias], [result], attrs),
        like(product, "Reshape", [result, constant(product, add.output.dims)], add.outputs),
    ]
    for node in into:
        node.order = add.order
    return Lowered([product, add], into)


@lowering("ort-gemm-transpose", roots=["Gemm"])
def fold_transpose_into_gemm(gemm: Node, context: Context) -> Lowered | None:
    """A Gemm absorbs the Transposes beside it."""
    for index, flag in enumerate(("transA", "transB")):
        transpose = gemm.inputs[index].made_by("Transpose")
        if transpose and transpose.output.only_consumer is gemm and transpose.attrs.get("perm") != [0, 1]:
            inputs = [transpose.inputs[0] if place == index else t for place, t in enumerate(gemm.inputs)]
            attrs = {**gemm.attrs, flag: 1 - gemm.attrs.get(flag, 0)}
            if transpose.output not in inputs:
                return Lowered([gemm, transpose], [like(gemm, inputs=inputs, attrs=attrs)])
    return None
