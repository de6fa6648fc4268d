"""Operators that take indices, and those that make a tensor from its description."""

import math
from dataclasses import replace

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.tflite.sketch import Call, Dims, Operand, Sketch, fixed, recipe, typed


def _indices(s: Sketch, shape: Dims, limit: int) -> Operand:
    require(math.prod(shape) <= 4096)
    return s.setting("indices", (np.arange(math.prod(shape)) % limit).reshape(shape), wide=True)


@recipe("GATHER")
def gather(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis, batch_dims = s.axis(len(shape), 0), s.pick("batch_dims", 0, 1)
    require(batch_dims <= axis % len(shape))
    wanted = shape[:batch_dims] + s.pick("indices shape", (3,), (), (1,), (1, 3), (2, 3), (1, 2, 3))
    return s.call(s.data(shape), _indices(s, wanted, shape[axis]), axis=axis, batch_dims=batch_dims)


@recipe("GATHER_ND")
def gather_nd(s: Sketch) -> Call:
    shape = s.shape(least=1)
    wanted = (*s.pick("indices shape", (3,), (), (2, 3)), s.pick("index depth", 1, len(shape)))
    return s.call(s.data(shape), _indices(s, wanted, min(shape)))


@recipe("EMBEDDING_LOOKUP")
def embedding_lookup(s: Sketch) -> Call:
    shape = s.shape(2, 3, 4)
    result = typed(None, "float32") if s.is_quantized and s.flag("float result") else s.result()
    indices = replace(fixed([0, 0, 0]), origin=s.pick("indices origin", "fed", "stored"))
    return s.call(indices, s.data(shape, usual="stored"), results=[result])


@recipe("SCATTER_ND")
def scatter_nd(s: Sketch) -> Call:
    shape, depth = s.shape(least=1), s.pick("index depth", 1, 2)
    require(depth <= len(shape))
    indices = s.setting("indices", [[0] * depth])
    return s.call(indices, s.data((1, *shape[depth:])), s.setting("shape", shape))


@recipe("ONE_HOT")
def one_hot(s: Sketch) -> Call:
    shape = s.shape(1, 0, 2, 3, 4)
    indices = typed(shape, s.pick("index type", "int32", "int64"))
    values = [s.data((), name, "stored") for name in ("on", "off")]
    return s.call(indices, s.setting("depth", 5), *values, axis=s.pick("axis", -1, 0, len(shape)))


@recipe("SPARSE_TO_DENSE")
def sparse_to_dense(s: Sketch) -> Call:
    inputs = (
        s.setting("indices", [0, 2]),
        s.setting("shape", [4]),
        s.data((2,)),
        s.data((), "rest", "stored"),
    )
    return s.call(*inputs, results=[typed((4,), s.type)])


@recipe("SHAPE", "RANK")
def describe(s: Sketch) -> Call:
    dtype = s.pick("result type", "int32", "int64") if s.op == "SHAPE" else "int32"
    return s.call(s.data(s.shape(least=1)), results=[typed(None, dtype)])


@recipe("FILL")
def fill(s: Sketch) -> Call:
    return s.call(s.setting("dims", s.shape(least=1), wide=True), s.data((), "value", "stored"))


@recipe("RANGE")
def range_(s: Sketch) -> Call:
    dtype = s.use_types("int32", "float32", "int64")
    limit = replace(fixed(6, dtype), origin=s.pick("limit origin", "stored", "fed"))
    return s.call(fixed(0, dtype), limit, fixed(1, dtype))


@recipe("BROADCAST_ARGS")
def broadcast_args(s: Sketch) -> Call:
    return s.call(s.setting("first", [1, 4]), s.setting("second", [3, 1]), results=[typed(None, "int32")])


@recipe("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(s: Sketch) -> Call:
    return s.call(s.setting("shape", [2, 4]), results=[typed((2, 4), "float32")], seed=1)


@recipe("MATRIX_DIAG")
def diagonal(s: Sketch) -> Call:
    return s.call(s.data((2, 4)), results=[typed((2, 4, 4), s.type)])


@recipe("MATRIX_SET_DIAG")
def set_diagonal(s: Sketch) -> Call:
    return s.call(s.data((2, 4, 4)), s.data((2, 4), "diagonal"))


@recipe("WHERE")
def where(s: Sketch) -> Call:
    s.use_types("bool", "float32", "int32")
    return s.call(typed((2, 4), s.type), results=[typed((1, 2), "int64")])


@recipe("UNIQUE")
def unique(s: Sketch) -> Call:
    return s.call(
        typed((4,), s.type), results=[typed((1,), s.type), typed((4,), "int32")], idx_out_type="INT32"
    )
