import tracemalloc

import numpy as np
import pytest

from tests.rules.numerics import axis_of, rewritten, run, shape, single
from tests.rules.sketch import RULES, Sketch, applied_once, declines, lacks, refusing
from tests.rules.table import for_each, generates
from tests.support import apply_rule

TYPES = ("float32", "float16", "int64")


def indices(s, size, *dims, negative=True):
    return s.numbers.integers(-size if negative and s.opset >= 11 else 0, size, dims)


def gather(s):
    s.vary(dtypes=TYPES)
    dims = shape(s)
    axis = axis_of(s, dims)
    return s.op("Gather", s.input(*dims), indices(s, dims[axis], *shape(s, 0, 2)), axis=axis)


generates("gather-to-slices", gather, then=lacks("Gather"))
generates("gather-to-slices", gather, refusing("Slice"), then=lacks("Gather"))
generates("plain-gather-indices", gather)


def test_constant_gathers():
    assert declines("gather-to-slices", single("Gather", [3], np.array([3])))
    assert declines("gather-to-slices", single("Gather", [300], np.random.default_rng(0).permutation(300)))


def computed_indices(s, size, *dims):
    scores = s.op("ArgMax", s.input(2 * size, *dims), axis=0, keepdims=0)
    return s.op("Sub", scores, np.array(size))


@generates("lookup-to-matmul", then=lacks("Gather"))
@generates("plain-gather-indices")
def lookups_with_computed_indices(s):
    s.vary(11, ["float32"])
    return s.op("Gather", s.weights(5, *shape(s, 0, 2)), computed_indices(s, 5, *shape(s, 1, 2)))


@generates("drop-uniform-lookup", then=lacks("Gather", "GatherElements"))
def lookups_in_one_value(s, table=None):
    s.vary(13, ["float32"])
    table = np.full((1, 5), s.randint(0, 3)) if table is None else table
    found = s.op(s.choice(["Gather", "GatherElements"]), table, computed_indices(s, 5, 1, 3), axis=1)
    return s.op("Add", s.op("Cast", found, to=1), s.input(3))


def test_a_table_of_two_values_is_still_read():
    s = Sketch()
    assert declines("drop-uniform-lookup", s.model(lookups_in_one_value(s, np.array([[0, 0, 0, 0, 1]]))))


def test_lookups_with_computed_indices():
    s = Sketch()
    assert declines(
        "lookup-to-matmul", s.model(s.op("Gather", np.float32([0, -np.inf]), computed_indices(s, 2, 3)))
    )


@generates("gather-rows", then=lacks("GatherND", "GatherElements", "Expand"))
def whole_rows_by_computed_indices(s, columns=1):
    s.vary(13, ["float32"])
    x, rows = s.input(1, 5, 4), computed_indices(s, 5, 1, 3, columns)
    if columns == 1 and s.random() < 0.4:
        return s.op("GatherND", x, rows, batch_dims=1)
    return s.op("GatherElements", x, s.op("Expand", rows, shape=[1, 3, 4]), axis=1)


def test_whole_rows_by_computed_indices():
    s = Sketch()
    assert declines("gather-rows", s.model(whole_rows_by_computed_indices(s, 4)))


def element_indices(s, dims, axis):
    sizes = [s.choice([size, s.randint(1, size)]) for size in dims]
    return indices(s, dims[axis], *sizes)


def nd_indices(s, dims, *leading):
    depth = s.randint(1, len(dims))
    return np.stack([indices(s, size, *leading) for size in dims[:depth]], -1)


@generates("resolve-constant-gather", then=lacks("GatherElements", "GatherND"))
def gather_elements_and_nd(s):
    s.vary(13, TYPES)
    dims = shape(s, 2)
    if s.random() < 0.5:
        axis = axis_of(s, dims)
        return s.op("GatherElements", s.input(*dims), element_indices(s, dims, axis), axis=axis)
    batch = s.randint(0, 1)
    picks = nd_indices(s, dims[batch:], *dims[:batch], *shape(s, 0, 2))
    return s.op("GatherND", s.input(*dims), picks, batch_dims=batch)


@generates("resolve-constant-scatter", then=lacks("ScatterElements", "ScatterND"))
def scatters(s):
    s.vary(11, ["float32", "int64"])
    dims = shape(s, 1, 3)
    reduction = s.choice([None, "add", "max"]) if s.opset >= 18 else None
    if s.random() < 0.5:
        axis = axis_of(s, dims)
        places = element_indices(s, dims, axis)
        updates = s.input(*places.shape)
        return s.op("ScatterElements", s.input(*dims), places, updates, axis=axis, reduction=reduction)
    places = nd_indices(s, dims, *s.sizes(s.randint(1, 2), 1, 2))
    updates = s.input(*places.shape[:-1], *dims[places.shape[-1] :])
    return s.op("ScatterND", s.input(*dims), places, updates, reduction=reduction)


def test_slice_assignment_needs_no_gather():
    s = Sketch()
    box = np.moveaxis(np.mgrid[0:2, 1:4, 2:5], 0, -1)
    model = s.model(s.op("ScatterND", s.input(2, 6, 6), box, s.input(2, 3, 3)))
    assert set(applied_once("resolve-constant-scatter", model).ops) == {"Slice", "Concat"}


@generates("resolve-tensor-scatter", then=lacks("TensorScatter"))
def cache(s):
    s.vary(24, ["float32"])
    mode = s.choice(["linear", "circular"])
    starts = s.numbers.integers(0, 4 if mode == "linear" else 9, 2)
    return s.op("TensorScatter", s.input(2, 3, 5, 2), s.input(2, 3, 2, 2), starts, mode=mode)


@generates("resolve-constant-unpool", then=lacks("MaxUnpool"))
def unpool(s):
    s.vary(9, ["float32"])
    places = s.numbers.permutation(32)[:8].reshape(1, 2, 2, 2)
    return s.op("MaxUnpool", s.input(1, 2, 2, 2), places, kernel_shape=[2, 2], strides=[2, 2])


@generates("resolve-reverse-sequence", then=lacks("ReverseSequence"))
def reverse(s):
    s.vary(10, TYPES)
    batch = s.randint(0, 1)
    lengths = s.numbers.integers(1, 5, 4)
    return s.op(
        "ReverseSequence", s.input(4, 4, *shape(s, 0, 2)), lengths, batch_axis=batch, time_axis=1 - batch
    )


def test_compress_and_reverse_sequence():
    values, condition = np.arange(12, dtype=np.float32).reshape(3, 4), np.array([True, False, True])
    for axis in (None, 0, -1):
        model = rewritten(single("Compress", [3, 4], condition, axis=axis), "resolve-constant-compress")
        np.testing.assert_array_equal(run(model, values), np.compress(condition, values, axis))


def any_slice(s, x, rank, steps=(1, 1, 2, 3, -1, -2)):
    axes = s.sample(range(rank), s.randint(1, rank))
    chosen = [s.choice(steps) for _ in axes]
    near, far = [0, 1, 2, -50], [-1, -2, 50]
    starts = [s.choice(near if step > 0 else far) for step in chosen]
    ends = [s.choice(far if step > 0 else near) for step in chosen]
    return s.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=chosen)


def one_slice(s, **settings):
    s.vary(10, TYPES)
    dims = s.sizes(s.randint(1, 3), 6, 11)
    return any_slice(s, s.input(*dims), len(dims), **settings)


@for_each(["slice-one-axis-at-a-time", "slice-to-gather", "unstride-slice"])
def _strided_and_reversed_slices(name):
    generates(name, one_slice, share=0.6)


@pytest.mark.parametrize("size", [64, 128, 201])
def test_long_axes_reverse_in_two_rounds(size):
    model = single("Slice", [2, size], starts=[-1], ends=[-999], axes=[1], steps=[-1])
    assert len(applied_once("unstride-slice", model).ops) < 100


@generates("merge-slices", then=lambda applied: applied.ops.count("Slice") <= 1)
def twice(s):
    s.vary(10, TYPES)
    return any_slice(s, any_slice(s, s.input(20, 17), 2), 2)


@generates("slice-of-concat", share=0.5, then=lacks("Concat"))
def of_concat(s):
    s.vary(10, TYPES)
    start, joined = s.randrange(0, 7), s.op("Concat", s.input(2, 3), s.input(2, 5), axis=1)
    return s.op("Slice", joined, starts=[start], ends=[start + 2], axes=[1])


def test_slices_merge():
    assert declines("merge-slices", single("Slice", [4], starts=[-1], ends=[-9], axes=[0], steps=[-1]))
    assert "Slice" not in applied_once("merge-slices", single("Slice", [4, 2], starts=[9], ends=[9])).ops


@generates("split-to-slices", then=lacks("Split"))
def split(s):
    s.vary(dtypes=TYPES)
    sizes = s.sizes(3)
    return s.op("Split", s.input(2, sum(sizes)), axis=1, split=sizes, outputs=3)


generates("slice-to-split", lambda s: one_slice(s, steps=[1]), then=lacks("Slice"))


def expand(s, x=None):
    s.vary(9, TYPES)
    dims = s.sizes(3, 2, 11)
    small = [s.choice([1, size]) for size in dims[s.randint(0, 2) :]]
    return s.op("Expand", s.input(*small), shape=dims), dims


@generates("repeat-to-concat", then=lacks("Tile"))
def tile(s):
    s.vary(dtypes=TYPES)
    return s.op("Tile", s.input(2, 3), repeats=[s.choice([1, 3, 9, 70]), s.randint(1, 3)])


@generates("broadcast-without-expand", then=lacks("Expand"))
def added(s):
    wide, dims = expand(s)
    return s.op("Add", wide, s.input(*dims))


for name in ("expand-to-mul", "expand-to-tile", "repeat-to-concat"):
    generates(name, lambda s: expand(s)[0], then=lacks("Expand"))


def test_repeats():
    assert applied_once("drop-needless-repeat", single("Expand", [3], shape=[1, 3])).ops == ["Reshape"]
    assert declines("drop-needless-repeat", single("Expand", [3], shape=[2, 3]))
    s, t = Sketch(), Sketch()
    assert declines(
        "broadcast-without-expand", s.model(s.op("Add", s.op("Expand", s.input(1), shape=[3]), s.input(1)))
    )
    assert declines(
        "broadcast-without-expand", t.model(t.op("Add", t.op("Tile", t.input(2), repeats=[2]), t.input(4)))
    )


def test_concats():
    s = Sketch()
    wide = s.model(s.op("Concat", *(s.input(1, 2) for _ in range(11)), axis=-1))
    assert applied_once("split-wide-concat", wide, lambda node: len(node.inputs) <= 4).ops.count("Concat") > 3
    assert declines("split-wide-concat", wide)
    assert declines("simplify-concat", wide)
    assert (
        "Concat"
        not in applied_once("simplify-concat", single("Concat", [2], np.zeros(0, np.float32), axis=0)).ops
    )


@generates("tensor-scatter-to-where", then=lacks("TensorScatter"))
@generates(
    "tensor-scatter-to-where", accepts=lambda node: node.inputs[-1].is_float, then=lacks("TensorScatter")
)
def one_token_enters_a_cache_by_where(s):
    s.vary(24, ["float32"])
    batch, mode = s.randint(1, 2), s.choice(["linear", "circular"])
    position = s.op("ArgMax", s.input(5 if mode == "linear" else 12, batch), axis=0, keepdims=0)
    return s.op("TensorScatter", s.input(batch, 3, 5, 2), s.input(batch, 3, 1, 2), position, mode=mode)


@generates("plain-gather-nd", then=lambda applied: applied.ops[-2] == "GatherND")
def gather_nd_loses_its_batch_axes(s, tables=1):
    s.vary(13, ["float32"])
    batch = [tables, 1][: s.randint(1, 2)]
    coordinates = computed_indices(s, 4, *batch, *shape(s, 1, 2), 2)
    return s.op("GatherND", s.input(*batch, 4, 5, *shape(s, 0, 2)), coordinates, batch_dims=len(batch))


def test_gather_nd_loses_its_batch_axes():
    s = Sketch()
    assert declines("plain-gather-nd", s.model(gather_nd_loses_its_batch_axes(s, 2)))


@pytest.mark.parametrize(
    ("name", "op", "inputs"),
    [
        (
            "resolve-constant-scatter",
            "ScatterND",
            lambda s: [s.input(1, 4000, 4000), np.array([[0, 7]]), s.input(1, 4000)],
        ),
        (
            "resolve-constant-scatter",
            "ScatterND",
            lambda s: [s.input(2, 4000, 4000), np.array([[1]]), s.input(1, 4000, 4000)],
        ),
        ("resolve-constant-gather", "GatherND", lambda s: [s.input(2, 4000, 4000), np.array([[1]])]),
        ("expand-to-mul", "Expand", lambda s: [s.input(1), np.array([9000, 9000])]),
        ("cumulate-by-doubling", "CumSum", lambda s: [s.input(9000, 9000), np.array(0)]),
        ("pad-by-concat", "Pad", lambda s: [s.input(9000, 1), np.array([0, 0, 0, 9000])]),
    ],
)
def test_a_tiny_file_makes_no_huge_constant(name, op, inputs):
    s = Sketch()
    model = s.model(s.op(op, *inputs(s)))
    tracemalloc.start()
    applied = apply_rule(RULES[name], model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27
    assert applied.count if op.endswith("ND") else "constant of more than" in applied.skips[0]
