import numpy as np
import pytest

from graphfit.rulebook.indexing.masked_rows import compute_masked_rows
from tests.rules.sketch import lacks
from tests.rules.table import for_each, generates
from tests.support import apply_rule, assert_same, parse

CONSTANTS = {
    **{name: np.int64([value]) for name, value in (("first", 0), ("last", -1), ("one", 1), ("end", 99))},
    "zero": np.int64(0),
    "step": np.int64(1),
    "column": np.int64([-1, 1, 1]),
    "limit": np.float32(0.3),
    "w": np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32),
}


def masked(body, **drawn):
    """`y[mask] = new`, where `body` makes `new` from the selected `rows`, each of 4 values."""
    text = f"""(float[2,3,4] x, float[2,3] key) => (float[2,3,4] y) {{
        mask = Greater(key, limit)
        found = NonZero(mask)
        places = Transpose<perm=[1,0]>(found)
        rows = GatherND(x, places)
        {"size = Shape(rows)" * ("size" in body or "count" in body)}
        {"count = Gather(size, zero)" * ("count" in body)}
        {body}
        y = ScatterND(x, places, new) }}"""
    return parse(text, CONSTANTS | drawn)


@for_each(
    [
        "new = Tanh(rows)",
        "a = Softmax<axis=-1>(rows)  b = CumSum(a, step)  new = MatMul(b, w)",
        # An index that is in range only for the selected rows.
        """k = GatherND(key, places)  low = Less(k, limit)  n = Cast<to=7>(low)  far = Mul(n, end)
        at = Unsqueeze(far, last)  picked = GatherElements<axis=1>(rows, at)  new = Add(rows, picked)""",
        # rows[:, 0] = rows.max(1), as PyTorch exports it.
        """r = Range(zero, count, step)  a = Reshape(r, column)  b = Mul(a, first)  at = Concat<axis=2>(a, b)
        top = ReduceMax<axes=[1]>(rows)  new = ScatterND(rows, at, top)""",
    ]
)
def _rows_by_themselves(body):
    generates(
        "compute-masked-rows", lambda s: masked(body, w=s.weights(4, 4)), then=lacks("NonZero"), cases=2
    )


@pytest.mark.parametrize(
    "body",
    [
        "new = Softmax<axis=0>(rows)",
        "new = CumSum(rows, zero)",
        "mean = ReduceMean<axes=[0]>(rows)  new = Sub(rows, mean)",
        "n = Cast<to=1>(count)  new = Div(rows, n)",
        "r = Range(zero, count, step)  f = Cast<to=1>(r)  c = Unsqueeze(f, last)  new = Add(rows, c)",
        "before = Neg(end)  new = Slice(rows, last, before, first, last)",
        "t = Transpose(rows)  new = Reshape(t, size)",
    ],
)
def test_rows_that_mix_or_are_counted(body):
    applied = apply_rule(compute_masked_rows, masked(body))
    assert applied.count == 0
    assert "by itself" in applied.skips[0]


def test_a_mask_that_is_repeated_and_counted_as_the_newer_exporter_does():
    text = """(float[2,3,4] x, float[2,3] key) => (float[2,3,4] y) {
        mask = Greater(key, limit)  found = NonZero(mask)  places = Transpose<perm=[1,0]>(found)
        rows = GatherND(x, places)  new = Tanh(rows)
        tall = Unsqueeze(mask, last)  size = Shape(x)  wide = Expand(tall, size)
        every = NonZero(wide)  at = Transpose<perm=[1,0]>(every)
        flat = Reshape(mask, last)  whole = Cast<to=7>(flat)  count = ReduceSum(whole)
        shape = Concat<axis=0>(count, one)  repeated = Expand(new, shape)  updates = Reshape(repeated, last)
        y = ScatterND(x, at, updates) }"""
    model = parse(text, CONSTANTS)
    applied = apply_rule(compute_masked_rows, model)
    assert "NonZero" not in applied.ops, applied.skips
    assert_same(model, applied.model)
