"""The float operators that ONNX Runtime's own fusions leave in an optimised model."""

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.onnx.recipes.matrices import factors
from graphfit.probing.onnx.sketch import Call, Operand, Sketch, recipe

MS = "com.microsoft."
TOKENS = (1, 3, 8)


@recipe(MS + "Gelu", MS + "FastGelu", MS + "BiasGelu", MS + "QuickGelu")
def activation(s: Sketch) -> Call:
    name = s.op.removeprefix(MS)
    has_bias = name == "BiasGelu" or (name == "FastGelu" and s.flag("has bias"))
    shape = s.shape(least=int(has_bias))
    bias = s.operand("bias", shape[-1:]) if has_bias else None
    settings = s.option("alpha", 1.0) if name == "QuickGelu" else {}
    return s.call(s.data(shape), bias, results=[s.data(shape)], **settings)


@recipe(MS + "FusedMatMul")
def fused_matmul(s: Sketch) -> Call:
    left, right = factors(s)
    require(min(len(left.shape), len(right.shape)) > 1)
    result = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    settings = s.options(alpha=(0.5,), transA=(1,), transB=(1,))
    for name, operand in (("transA", left), ("transB", right)):
        if name in settings:
            operand.shape = (*operand.shape[:-2], operand.shape[-1], operand.shape[-2])
            operand.value = None if operand.value is None else operand.value.swapaxes(-1, -2)
    return s.call(left, right, results=[s.data(result)], **settings)


@recipe(MS + "FusedConv")
def fused_convolution(s: Sketch) -> Call:
    inputs = (s.data((1, 4, 6, 8)), s.operand("weights", (6, 4, 3, 3)), s.operand("bias", (6,), role="bias"))
    return s.call(*inputs, results=[s.data((1, 6, 4, 6))], activation=s.pick("activation", "Relu", "Sigmoid"))


@recipe(MS + "FusedGemm")
def fused_gemm(s: Sketch) -> Call:
    inputs = (s.data((3, 8)), s.operand("weights", (8, 4)), s.operand("bias", (4,), role="bias"))
    return s.call(*inputs, results=[s.data((3, 4))], activation="Relu")


@recipe(MS + "SkipLayerNormalization", MS + "SkipSimplifiedLayerNormalization")
def skip_norm(s: Sketch) -> Call:
    shape = TOKENS[-s.pick("rank", 3, 2) :]
    parameters = [s.operand("parameters", shape[-1:]) for _ in range(s.pick("parameters", 1, 2))]
    return s.call(s.data(shape), s.data(shape), *parameters, results=[s.data(shape)])


@recipe(MS + "EmbedLayerNormalization")
def embedding_norm(s: Sketch) -> Call:
    tables = [s.operand("tables", (10, 8)) for _ in range(2)]
    parameters = [s.operand("parameters", (8,)) for _ in range(2)]
    results = [s.data(TOKENS), Operand((1,), "int32")]
    return s.call(s.data(TOKENS[:2], "int32"), None, *tables, None, *parameters, results=results)


@recipe(MS + "Attention")
def packed_attention(s: Sketch) -> Call:
    inputs = (s.data(TOKENS), s.operand("weights", (8, 24)), s.operand("bias", (24,)))
    mask = s.data(TOKENS[:2], "int32") if s.flag("has mask") else None
    return s.call(*inputs, mask, results=[s.data(TOKENS)], num_heads=2, **s.option("unidirectional", 1))


@recipe(MS + "MultiHeadAttention")
def multi_head_attention(s: Sketch) -> Call:
    inputs = [s.data(TOKENS) for _ in range(3)]
    return s.call(*inputs, results=[s.data(TOKENS)], num_heads=2, **s.option("unidirectional", 1))


@recipe(MS + "GroupQueryAttention")
def group_query_attention(s: Sketch) -> Call:
    query, key, cache = (1, 3, 64), (1, 3, 32), (1, 2, 8, 16)
    tensors = [s.data(shape) for shape in (query, key, key, cache, cache)]
    lengths = (s.data((1,), "int32"), s.setting("total length", 8, "int32", constant=False))
    results = [s.data(query), s.data(cache), s.data(cache)]
    settings = s.options(softcap=(2.0,), local_window_size=(2,))
    return s.call(*tensors, *lengths, results=results, num_heads=4, kv_num_heads=2, **settings)


@recipe(MS + "RotaryEmbedding")
def rotary(s: Sketch) -> Call:
    shape, caches = (1, 2, 3, 8), [s.operand("cache", (10, 4)) for _ in range(2)]
    positions = s.data((1, 3), "int64")
    return s.call(s.data(shape), positions, *caches, results=[s.data(shape)], **s.option("interleaved", 1))


@recipe(MS + "Inverse")
def inverse(s: Sketch) -> Call:
    shape = (2,) * s.pick("batch axes", 0, 1, 2) + (s.pick("size", 2, 3),) * 2
    return s.call(s.data(shape), results=[s.data(shape)])
