"""Check a rule on the values where formulas break: tiny, huge, infinite, and in real float16."""

import numpy as np
from onnx.reference import ReferenceEvaluator

from tests.rules.sketch import RULES, Sketch
from tests.support import apply_rule, session

SIZES = [0, 1e-20, 1e-6, 1e-3, 0.3, 1, 1.0001, 3, 9, 12, 50, 89, 300, 6e4, 1e10, 1e30]
EXTREMES = np.array([*SIZES, *(-size for size in SIZES)], np.float32)


def single(op, shape, /, *inputs, opset=22, dtype="float32", **settings):
    s = Sketch(opset=opset, dtype=dtype)
    return s.model(s.op(op, s.input(*shape), *inputs, **settings))


def rewritten(model, *names):
    for name in names:
        applied = apply_rule(RULES[name], model)
        assert applied.count, (name, applied.skips)
        model = applied.model
    return model


def run(model, *values):
    return session(model).run(None, {f"x{index}": value for index, value in enumerate(values)})[0]


def run_in_float16(model, values):
    """ONNX Runtime would compute in float32 between two Casts; NumPy rounds after every operator."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {"x0": values.astype(np.float16)})[0]


def shape(s, low=1, high=4):
    return s.sizes(s.randint(low, high), 1, 5)


def axis_of(s, dims, negative_since=11):
    return s.randrange(-len(dims) if s.opset >= negative_since else 0, len(dims))


def elementwise(op, since=7, dtypes=("float32", "float32", "float16"), **choices):
    """Draws one of the operators in `op`, with one of the values listed for each setting."""

    def draw(s):
        s.vary(since, dtypes)
        settings = {name: s.choice(values) for name, values in choices.items()}
        return s.op(s.choice(op.split()), s.input(*shape(s, 0)), **settings)

    return draw
