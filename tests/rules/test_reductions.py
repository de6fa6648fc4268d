import numpy as np

from tests.rules.numerics import axis_of, rewritten, run, run_in_float16, shape, single
from tests.rules.sketch import declines, lacks, refusing
from tests.rules.table import for_each, generates

FLOAT = ("float32",)
NUMBERS = ("float32", "int32", "int64")


def reduction(ops, dtypes=FLOAT, largest=5):
    def draw(s):
        s.vary(dtypes=dtypes)
        op, dims = s.choice(ops.split()), s.sizes(s.randint(1, 3), 1, largest)
        axes = s.sample(range(len(dims)), s.randint(0, len(dims))) or None
        if axes and s.opset >= 11:
            axes = [axis - len(dims) * s.randint(0, 1) for axis in axes]
        x = s.input(*dims)
        return s.op(op, s.op("Sin", x) if op == "ReduceProd" else x, axes=axes, keepdims=s.randint(0, 1))

    return draw


@for_each(
    [
        ("decompose-norm-reduction", "ReduceL1 ReduceSumSquare", NUMBERS, 1),
        ("decompose-norm-reduction", "ReduceL2", FLOAT, 1),
        ("decompose-log-reduction", "ReduceLogSum ReduceLogSumExp", FLOAT, 1),
        ("swap-sum-and-mean", "ReduceSum", FLOAT, 0.6),
        ("swap-sum-and-mean", "ReduceMean", FLOAT, 0.6),
        ("mirror-reduction", "ReduceMin", FLOAT, 1),
        ("reduce-by-halving", "ReduceProd", FLOAT, 1),
        ("reduce-by-halving", "ReduceSum ReduceMax ReduceMin", FLOAT, 1),
        ("reduction-to-matmul", "ReduceSum ReduceMean", FLOAT, 0.6),
    ]
)
def _reductions_become_other_operators(name, ops, dtypes, share):
    generates(name, reduction(ops, dtypes), share=share, then=lacks(*ops.split()))


generates("decompose-norm-reduction", reduction("ReduceL2"), refusing("ReduceMax"), then=lacks("ReduceMax"))
generates("reduce-with-kept-axes", reduction("ReduceSum ReduceMean ReduceMax", NUMBERS), share=0.3)
generates("drop-trivial-reduction", reduction("ReduceSum ReduceMean ReduceMin", NUMBERS, 1))


def test_integers_and_real_reductions_are_left_alone():
    for name in (
        "swap-sum-and-mean",
        "reduction-to-matmul",
        "reduce-with-kept-axes",
        "drop-trivial-reduction",
    ):
        assert declines(name, single("ReduceMean", [3, 3], dtype="int32"))
    assert declines("mirror-reduction", single("ReduceMin", [3], dtype="int32"))
    assert declines("mirror-search", single("ArgMin", [3], dtype="int32"))


def test_log_sum_exp_neither_overflows_nor_spoils_a_masked_row():
    values = np.float32([[1000, 1000], [-1000, -1000], [-np.inf, 0], [-np.inf, -np.inf]])
    model = rewritten(single("ReduceLogSumExp", [4, 2], axes=[1], keepdims=0), "decompose-log-reduction")
    np.testing.assert_allclose(run(model, values), np.logaddexp(*values.T), 1e-6)


def test_l2_survives_float16():
    model = rewritten(single("ReduceL2", [3, 2], dtype="float16", axes=[1]), "decompose-norm-reduction")
    got = run_in_float16(model, np.array([[3000, 4000], [3e-4, 4e-4], [0, 0]]))
    np.testing.assert_allclose(got.ravel(), [5000, 5e-4, 0], 1e-2)


@generates("arg-last-index-to-first")
@generates("search-last-axis", share=0.2)
def arg(s, last=1):
    s.vary(13, FLOAT)
    dims = shape(s)
    tied = s.op("Sign", s.input(*dims))
    settings = {"axis": axis_of(s, dims), "keepdims": s.randint(0, 1), "select_last_index": last}
    return s.op(s.choice(["ArgMax", "ArgMin"]), tied, **settings)


@generates("mirror-search")
@generates("search-last-axis", share=0.3)
def top(s, k=2, largest=0):
    s.vary(11, FLOAT)
    tied = s.op("Sign", s.input(3, 4, 3))
    return s.op("TopK", tied, np.array([k]), axis=s.randrange(-3, 3), largest=largest, outputs=2)


generates("mirror-search", lambda s: arg(s, s.randint(0, 1)))
generates("top-one-to-arg-max", lambda s: top(s, 1, s.randint(0, 1)), then=lacks("TopK"))


def test_searches_break_ties_as_before():
    assert declines("arg-last-index-to-first", single("ArgMax", [3]))


@generates("cumulate-by-doubling", then=lacks("CumSum"))
def running_sums(s):
    s.vary(11, NUMBERS)
    dims = s.sizes(s.randint(1, 3), 1, 9)
    axis = np.array(axis_of(s, dims))
    return s.op("CumSum", s.input(*dims), axis, exclusive=s.randint(0, 1), reverse=s.randint(0, 1))


def test_running_sums():
    model = rewritten(single("CumSum", [3], np.array(0)), "cumulate-by-doubling")
    assert run(model, np.float32([1, 2, np.inf])).tolist() == [1, 3, np.inf]
    model = rewritten(single("CumProd", [3], np.array(0), opset=26), "cumulate-by-doubling")
    assert run(model, np.float32([2, -3, 4])).tolist() == [2, -6, -24]
