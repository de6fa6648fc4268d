"""Operators that reduce, scan or sort along axes."""

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import Call, Sketch, recipe

AXES = ((-1,), (0,), (1,), (2,), (-2,), (2, 3), (1, 2), (1, 2, 3), (0, 2), (0, 2, 3))


@recipe(
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "ReduceSumSquare"),
)
def reduce(s: Sketch) -> Call:
    shape = s.shape()
    rank = len(shape)
    fitting = [axes for axes in AXES if all(-rank <= axis < rank for axis in axes)]
    as_input = s.has("noop_with_empty_axes")
    axes = s.pick(
        "axes", *fitting, None, tuple(range(rank)) or None, *([()] if as_input else []), pivots=((), None)
    )
    if axes and s.version < 11:
        axes = tuple(axis % rank for axis in axes)
    return s.call(s.data(shape), axes=axes, **s.options(keepdims=(0,), noop_with_empty_axes=(1,)))


@recipe("ArgMax", "ArgMin")
def arg_extreme(s: Sketch) -> Call:
    shape = s.shape(least=1)
    return s.call(
        s.data(shape), axis=s.axis(len(shape), 1), **s.options(keepdims=(0,), select_last_index=(1,))
    )


@recipe("CumSum", "CumProd")
def cumulative(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis = s.axis(len(shape))
    value = s.setting(
        "axis", [axis] if s.flag("axis is a list") else axis, s.pick("axis type", "int64", "int32")
    )
    return s.call(s.data(shape), value, **s.options(exclusive=(1,), reverse=(1,)))


@recipe("TopK")
def top_k(s: Sketch) -> Call:
    shape = list(s.shape(least=1))
    axis, k = s.axis(len(shape)), s.size("k", 2, 1, 8, cap=4200)
    require(shape[axis])
    shape[axis] = max(shape[axis], k)
    count = {"K": [k]} if s.has("K") else {"k": k}
    return s.call(s.data(tuple(shape)), outputs=2, axis=axis, **count, **s.options(largest=(0,), sorted=(0,)))


@recipe("Unique")
def unique(s: Sketch) -> Call:
    data = s.data(s.shape(1, 2, 3, cap=64))
    return s.call(data, outputs=s.pick("outputs", 1, 4), **s.options(axis=(0,), sorted=(0,)))
