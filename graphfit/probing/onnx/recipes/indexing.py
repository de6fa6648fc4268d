"""Operators that read or write by index."""

from typing import Any

import numpy as np

from graphfit.probing.choices import require
from graphfit.probing.onnx.sketch import PLAIN_TYPES, Call, Dims, Operand, Sketch, recipe

REDUCTIONS = ("add", "mul", "max", "min")


def _indices(s: Sketch, shape: Dims, *types: str) -> Operand:
    require(np.prod(shape) < 1 << 20)
    fill = s.pick("index", 0, -1) if s.opset >= 11 else 0
    return s.setting("indices", np.full(shape, fill), s.pick("index type", *(types or ("int64", "int32"))))


def _reduction(s: Sketch) -> dict[str, Any]:
    return s.option("reduction", *REDUCTIONS[: 4 if s.version >= 18 else 2])


@recipe("Gather")
def gather(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis = s.axis(len(shape), 1)
    require(shape[axis])
    count = s.size("count", 3, 1, cap=20_000)
    rank = s.pick("index rank", 1, 0, 2, 3, 4)
    indices = _indices(s, (1, 2, 2, count)[4 - rank :])
    data = (
        s.data(shape)
        if indices.value is not None
        else s.operand("data", shape, constant=False, channel_axis=0)
    )
    return s.call(data, indices, axis=axis)


@recipe("GatherElements", "ScatterElements", "Scatter")
def by_element(s: Sketch) -> Call:
    shape = s.shape(least=1)
    require(0 not in shape)
    axis = s.axis(len(shape))
    picked = [max(size // 2, 1) for size in shape] if s.flag("smaller indices") else list(shape)
    picked[axis] = s.pick("count", 1, 3, shape[axis])
    indices = _indices(s, tuple(picked))
    if s.op == "GatherElements":
        return s.call(s.data(shape), indices, axis=axis)
    updates = s.operand("updates", tuple(picked), constant=False)
    data = s.data(shape) if updates.value is not None else s.operand("data", shape, constant=False)
    return s.call(data, indices, updates, axis=axis, **_reduction(s))


@recipe("GatherND", "ScatterND")
def by_coordinates(s: Sketch) -> Call:
    shape = s.shape(least=1)
    require(0 not in shape)
    settings = s.option("batch_dims", 1)
    batch = settings.get("batch_dims", 0)
    depth = s.pick("depth", *range(1, len(shape) - batch + 1))
    leading = shape[:batch] + (1, 1, 2, 1, 2)[: s.pick("index rank", 2, 1, 3, 4, 5, 6) - 1]
    indices = _indices(s, (*leading, depth), "int64")
    if s.op == "GatherND":
        return s.call(s.data(shape), indices, **settings)
    updates = s.operand("updates", leading + shape[depth:], constant=False)
    data = s.data(shape) if updates.value is not None else s.operand("data", shape, constant=False)
    return s.call(data, indices, updates, **_reduction(s))


@recipe("TensorScatter")
def tensor_scatter(s: Sketch) -> Call:
    update = s.operand("update", (2, 2, 1, 4), constant=False)
    return s.call(s.data((2, 2, 6, 4)), update, **s.options(write_indices=((0, 1),), mode=("circular",)))


@recipe("OneHot")
def one_hot(s: Sketch) -> Call:
    indices = s.data(s.shape(2, 0, 1, 3, 4, 5, cap=64), s.pick("type", "int64", "int32", "float32"))
    depth = s.setting(
        "depth", [5] if s.flag("depth is a list") else 5, s.pick("depth type", "int64", "float32", "int32")
    )
    values = s.setting("values", [0, 1], s.pick("value type", *PLAIN_TYPES[:4]))
    return s.call(indices, depth, values, axis=s.axis(len(indices.shape) + 1))


@recipe("ai.onnx.ml.ArrayFeatureExtractor")
def select_features(s: Sketch) -> Call:
    s.use_types("float32", "int32", "int64", "float64", qdq=False)
    shape = s.shape(2, 3, 4, cap=64)
    return s.call(s.data(shape), s.setting("indices", [0, 0]), results=[s.data((*shape[:-1], 2))])


@recipe("Compress")
def compress(s: Sketch) -> Call:
    return s.call(s.data((3, 4)), s.setting("condition", [1, 0, 1], "bool"), **s.option("axis", 0, 1))


@recipe("NonZero")
def non_zero(s: Sketch) -> Call:
    shape = s.shape(2, 1, 3, 4, 5, cap=64)
    count = s.pick("declared count", None, int(np.prod(shape)), 2)
    return s.call(s.data(shape), results=[] if count is None else [Operand((len(shape), count), "int64")])


@recipe("NonMaxSuppression")
def suppression(s: Sketch) -> Call:
    batch, classes, boxes = s.pick("batch", 1, 2), s.pick("classes", 1, 2), s.pick("boxes", 6, 1)
    most = s.pick("most", 3, 0, 20)
    limits = [
        s.setting("most", [most]),
        s.setting("iou", [0.5], "float32"),
        s.setting("score", [0.1], "float32"),
    ]
    count = s.pick("declared count", None, batch * classes * most, 1, 2, pivots=(3,))
    return s.call(
        s.data((batch, boxes, 4)),
        s.operand("scores", (batch, classes, boxes), constant=False),
        *limits[: s.pick("limits", 3, 2, 1, 0)],
        results=[] if count is None else [Operand((count, 3), "int64")],
        **s.option("center_point_box", 1),
    )
