import numpy as np
import pytest

from graphfit.linting.finding import catalogue
from tests.simulate.targets import chain, fits, found, run
from tests.simulate.test_partitions import BRANCHES
from tests.support import parse

STATIC = "[[limits]]\nfacts = ['tensors.static']\nallowed = [true]"
HALF = "precision = 'float16'"
BIG = "1,256,64,64"


def adding(value, op="Add"):
    return parse(f"(float[4] x) => (float[4] y) {{ y = {op}(x, c) }}", {"c": np.float32(value)})


def conv_then(text):
    signature = "(float[1,4,4,4] x) => (float[1,4,4,4] y)"
    return parse(f"{signature} {{ a = Conv(x, w) {text} }}", {"w": np.ones((4, 4, 1, 1), np.float32)})


# For each code: a model and profile that have the finding, what it says, and a near miss that has none.
CASES = {
    "GF101": ((chain("Relu Sinh Abs"), ""), "chip does not take Sinh", (chain("Relu Abs Sinh"), "")),
    "GF102": ((chain("Sinh Relu"), ""), "before the accelerator", (chain("Relu Sinh"), "")),
    "GF103": ((chain("Relu Sinh"), ""), "after the accelerator", (chain("Sinh Relu"), "")),
    "GF104": ((chain("Relu Cosh"), ""), "does not cover Cosh", (chain("Relu Cosh"), "exhaustive = true")),
    "GF105": ((chain("Conv Sinh Abs"), ""), "feeds back into 1 more", (chain("Conv Sinh Conv"), "")),
    "GF201": ((chain("Relu Sinh"), "partitioning.whole_graph = true"), "Sinh", (chain("Relu Sinh"), "")),
    "GF202": (
        (chain("Relu Tanh"), "[[ops.Tanh.limits]]\nfacts = ['input0.rank']\nmax = 3\neffect = 'fail'"),
        "Tanh: the rank of its first input is 4",
        (chain("Relu Tanh"), "[[ops.Tanh.limits]]\nfacts = ['input0.rank']\nmax = 3"),
    ),
    "GF203": ((chain("Relu Abs", "N,4"), STATIC), "--dim N=?", (chain("Relu Abs", "N,4"), "")),
    "GF204": ((chain("Relu"), "opset.max = 15"), "opset is 17", (chain("Relu"), "opset.max = 17")),
    "GF205": ((chain("Sinh"), ""), "nothing runs on chip", (chain("Sinh Relu"), "")),
    "GF206": (
        (parse(BRANCHES % "given"), ""),
        "hold 2 partitions",
        (parse(BRANCHES % "always", {"always": np.array([True])}), ""),
    ),
    "GF207": (
        (chain("Conv Relu Conv Relu Conv"), "partitioning.stop_ops = ['Relu']"),
        "67% of the MACs",
        (chain("Conv Conv Relu Conv"), "partitioning.stop_ops = ['Relu']"),
    ),
    "GF208": (
        (chain("Transpose", "2,2,2,2,2,2"), "partitioning.options.fallback = 'rk3588'"),
        "may not load on some devices",
        (chain("Transpose", "2,2,2,2,2,2"), ""),
    ),
    "GF301": ((chain("Conv Sinh Conv"), ""), "estimated", (chain("Conv Sinh Conv", BIG), "")),
    "GF302": ((chain("Tanh " * 120), ""), "120 of", (chain("Tanh " * 120, BIG), "")),
    "GF303": (
        (conv_then("b = Transpose<perm=[0,2,3,1]>(a) y = Relu(b)"), ""),
        "because of Transpose",
        (conv_then("b = Relu(a) y = Transpose<perm=[0,2,3,1]>(b)"), ""),
    ),
    "GF304": (
        (chain("Conv Sinh Conv"), "layout = 'NHWC'"),
        "2 at CPU nodes",
        (chain("Conv"), "layout = 'NCHW'"),
    ),
    "GF305": ((chain("Conv Sinh Abs", "1,512,16,16"), ""), "[Abs]", (chain("Conv Sinh Conv", BIG), "")),
    "GF401": (
        (chain("Relu Sinh Abs"), HALF),
        "partitions 0 to 1 in float16 on the NPU; the CPU in float32",
        (chain("Relu Sinh Abs"), ""),
    ),
    "GF403": (
        (chain("Relu Tanh"), "ops.Tanh.limits = [{ when = { 'input0.rank' = 4 }, effect = 'wrong' }]"),
        "computes it wrongly when the rank of its first input is 4",
        (chain("Relu Tanh"), "ops.Tanh.limits = [{ when = { 'input0.rank' = 4 } }]"),
    ),
    "GF402": ((adding(-1e9), HALF), "c holds -1e+09", (adding(-1e9), "")),
}


def test_every_code_has_a_case_and_a_manual():
    manuals = {code: manual for code, manual in catalogue().items() if code < "GF500"}
    # Those have theirs in test_engines.py and tests/numerics.
    assert manuals.keys() == {*CASES, "GF306", "GF404", "GF405", "GF406"}
    assert all(manual.summary.endswith(".") and "\n\n" in manual.text for manual in manuals.values())


@pytest.mark.parametrize("code", CASES)
def test_finding(code):
    having, text, lacking = CASES[code]
    (finding,) = found(run(*having), code)
    assert text in finding.message
    assert not found(run(*lacking), code)


def test_only_islands_and_graph_wide_blockers_are_errors():
    assert fits(run(chain("Sinh Relu Sinh")))
    assert not any(
        fits(run(*CASES[code][0])) for code in ("GF101", "GF201", "GF202", "GF203", "GF204", "GF205")
    )


@pytest.mark.parametrize(
    ("value", "is_found"), [(1e-12, True), (1e-5, False), (65504, False), (-np.inf, False)]
)
def test_the_edges_of_float16(value, is_found):
    assert bool(found(run(adding(value), HALF), "GF402")) == is_found


def test_a_partition_that_reads_only_constants_fails_the_compile():
    model = parse("(float[4] x) => (float[4] y) { a = Relu(c) y = Pow(x, a) }", {"c": np.ones(4, np.float32)})
    checked = "runtime.folds = false\npartitioning.checks = ['partition-needs-input']"
    assert "only constants" in found(run(model, checked), "GF202")[0].message
    assert run(model, "runtime.folds = false").loads


@pytest.mark.parametrize(
    ("check", "tensor", "code"),
    [("no-float64-edge", "double[4]", 11), ("no-rank-5-int64-edge", "int64[1,1,1,1,4]", 7)],
)
def test_types_that_may_not_be_at_a_partitions_edge(check, tensor, code):
    floats = "float" + tensor[tensor.index("[") :]
    edge = parse(f"({floats} x) => ({tensor} y) {{ y = Cast<to={code}>(x) }}")
    inside = parse(f"({floats} x) => ({floats} y) {{ a = Cast<to={code}>(x) b = Abs(a) y = Cast<to=1>(b) }}")
    assert [run(model, f"partitioning.checks = ['{check}']").loads for model in (edge, inside)] == [
        False,
        True,
    ]


def test_a_size_that_depends_on_the_data_is_traced_to_its_operator():
    model = parse("(float[4] x) => (int64[1,N] y) { a = Relu(x) b = NonZero(a) y = Abs(b) }")
    (finding,) = found(run(model, f"ops.NonZero = {{}}\n{STATIC}"), "GF103")
    assert "the size of NonZero's result" in finding.message and finding.nodes == ("b", "y")


def test_the_runtimes_own_reshapes_break_no_fusion():
    text = "(float[1,3,4] x) => (float[1,3,4] y) { a = MatMul(x, w) b = Add(a, c) y = Relu(b) }"
    assert not found(
        run(parse(text, {"w": np.ones((4, 4), np.float32), "c": np.ones(4, np.float32)})), "GF303"
    )
