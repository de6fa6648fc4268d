"""Build small TFLite models from a seed, and compare what they compute on LiteRT's built-in kernels."""

from functools import wraps

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.rewrite.catalogue import built_in_rules
from tests.rules.table import generates
from tests.support import apply_rule, assert_close

BUILT_IN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
FIRED = set()


def seeded(*names, examples=25):
    """Give the test a `Case` for each of some seeds. It generates these rules' cases, so each must fire."""

    def declare(test):
        # A smaller seed is no simpler case, so there is nothing to shrink.
        cases = given(case=st.integers(0, 2**32).map(Case))
        drawn = settings(max_examples=examples, phases=[Phase.generate])(cases(test))
        for name in names:
            generates(rule_named(name).name, test, is_own_test=True)

        @wraps(drawn, updated=())
        def run_all(**parameters):
            FIRED.clear()
            drawn(**parameters)
            assert {rule_named(name).name for name in names} <= FIRED

        return run_all

    return declare


def rule_named(name):
    (rule,) = (r for r in built_in_rules() if r.name in (name, f"tflite-{name}") and "tflite" in r.formats)
    return rule


class Case(ModelBuilder):
    def __init__(self, seed=0):
        super().__init__()
        self.seed, self.rng = seed, np.random.default_rng(seed)

    def __repr__(self):
        return f"Case({self.seed})"

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def grid(self, dtype="int8"):
        middle = 128 if dtype == "uint8" else 0
        return (
            None
            if dtype == "float32"
            else scaled(self.rng.uniform(0.02, 0.2), middle + self.number(-100, 100))
        )

    def data(self, shape, dtype=None, quantization=None):
        dtype = dtype or self.pick("float32", "int8")
        return self.input(self._name("x"), shape, dtype, quantization or self.grid(dtype))

    def image(self, dtype=None, low=4, high=9, depth=None):
        sizes = (self.number(low, high), self.number(low, high), depth or self.number(1, 4))
        return self.data((self.pick(1, 2, None), *sizes), dtype)

    def every_value(self, dtype="int8", quantization=None):
        return self.data((self.pick(1, None), 8, 8, 4), dtype, quantization)

    def floats(self, *shape):
        return np.asarray(self.rng.uniform(0.5, 2, shape) * self.rng.choice([-1, 1], shape), np.float32)

    def layer(self, op, data, count=4, kernel=(3, 3), groups=1, **options):
        depth, axis = data.dim(-1), 3 if op == "DEPTHWISE_CONV_2D" else 0
        count = depth * self.pick(1, 2) if axis else count
        shape = (1, *kernel, count) if axis else (count, *kernel, depth // groups)
        shape = (count, depth) if op == "FULLY_CONNECTED" else shape
        if data.is_float:
            weights, bias, result = self.floats(*shape), self.floats(count), None
        else:
            scales = self.rng.uniform(0.001, 0.003, self.pick(1, count)).astype(np.float32)
            weights = self.constant(self.rng.integers(-127, 128, shape), "int8", scaled(scales, 0, axis))
            steps = scaled(scales * np.float32(data.quantization.scales[0]))
            bias, result = self.constant(self.rng.integers(-999, 999, count), "int32", steps), self.grid()
        inputs = (None, weights, data, bias) if op == "TRANSPOSE_CONV" else (data, weights, bias)
        return self.op(op, *inputs, quantization=result, **options)


def run(model, batch=1, resolver=BUILT_IN, calls=1):
    """The outputs for seeded inputs, which hold every value if they are 8-bit and large enough."""
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    for details in interpreter.get_input_details():
        if -1 in details["shape_signature"]:
            interpreter.resize_tensor_input(
                details["index"], [batch if n < 0 else n for n in details["shape_signature"]]
            )
    interpreter.allocate_tensors()
    rng, outputs = np.random.default_rng(0), []
    for _ in range(calls):
        for details in interpreter.get_input_details():
            shape, dtype = details["shape"], details["dtype"]
            if np.dtype(dtype).kind == "f":
                values = rng.normal(0, 3, shape)
            else:
                values = np.resize(rng.permutation(256), shape)
            interpreter.set_tensor(details["index"], np.asarray(values).astype(dtype))
        interpreter.invoke()
        outputs += [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
    return outputs


def interface(model):
    graph = load(model).graph
    return [(t.name, t.dtype, t.shape, t.quantization) for t in (*graph.inputs, *graph.outputs)]


def apply(name, model, refuse=()):
    """`refuse` is the operators that the target lacks, or says so of a node."""
    refuses = refuse if callable(refuse) else lambda node: node.op in refuse
    applied = apply_rule(rule := rule_named(name), model, lambda node: not refuses(node))
    FIRED.update([rule.name] * bool(applied.count))
    return applied


def assert_same(before, after, within=0, resolver=BUILT_IN):
    assert interface(after) == interface(before)
    for batch in (1, 3) if any(None in shape for _, _, shape, _ in interface(before)) else (1,):
        for got, want in zip(run(after, batch, resolver), run(before, batch, resolver), strict=True):
            assert_close(got, want, within)


def check(name, model, refuse=(), within=0, must=True):
    """The rule fires, leaves nothing refused, and keeps the results. Gives the new operators."""
    applied = apply(name, model, refuse)
    if not applied.count and not must:
        return None
    assert applied.count, applied.skips
    nodes = list(load(applied.model).walk())
    assert not [node for node in nodes if (refuse(node) if callable(refuse) else node.op in refuse)]
    assert_same(model, applied.model, within)
    return [node.op for node in nodes]


def leaves(name, model, refuse=()):
    """The rule does not fire. Gives its reasons."""
    applied = apply(name, model, refuse)
    assert applied.count == 0
    return " ".join(applied.skips)
