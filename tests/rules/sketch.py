"""Draw small random models, and check a rule on many of them."""

import os
import random
import tempfile
from pathlib import Path

import numpy as np
import onnx

import graphfit
from graphfit.formats.onnx.builder import ModelBuilder
from graphfit.formats.onnx.types import read_type, type_proto
from graphfit.graph.tensor import completed
from graphfit.rewrite.catalogue import built_in_rules
from tests.support import Applied, apply_rule, assert_same, random_feeds, session

CASES = int(os.environ.get("GRAPHFIT_TEST_CASES", "20"))
OPSETS = (7, 9, 10, 11, 13, 17, 18, 19, 22, 24)
RULES = {rule.name: rule for rule in built_in_rules()}


class Sketch(random.Random, ModelBuilder):
    """A seeded source of choices that also collects a graph."""

    def __init__(self, seed=0, opset=17, dtype="float32"):
        random.Random.__init__(self, seed)
        ModelBuilder.__init__(self, opset)
        self.dtype, self.numbers = dtype, np.random.default_rng(seed)

    def vary(self, since=7, dtypes=("float32", "float32", "float16")):
        self.opset, self.dtype = self.choice([n for n in OPSETS if n >= since]), self.choice(dtypes)

    def sizes(self, count, low=1, high=4):
        return [self.randint(low, high) for _ in range(count)]

    def perm(self, rank):
        return self.sample(range(rank), rank)

    def weights(self, *shape):
        return self.numbers.normal(0, 0.5, shape).astype(self.dtype)

    def gains(self, *shape):
        return self.numbers.uniform(0.5, 2, shape).astype(self.dtype)

    def input(self, *shape):
        return super().input(shape, self.dtype)

    def op(self, op, *inputs, outputs=1, **settings):
        names = self.multi(op, outputs, *inputs, **settings)
        return names[0] if outputs == 1 else list(filter(None, names))

    def pad(self, data, pads, mode="constant", value=0):
        fill = {"value": float(value)} if self.opset < 11 else {"constant_value": np.array(value, self.dtype)}
        return self.op("Pad", data, pads=pads, mode=mode, **fill)

    def model(self, *outputs):
        model = onnx.shape_inference.infer_shapes(super().model(*outputs))
        if len(model.opset_import) > 1:  # ONNX cannot infer such outputs, so a run supplies their types.
            results = session(model).run(None, random_feeds(model, [(0, 1)])[0])
            for output, result in zip(model.graph.output, results, strict=True):
                output.type.CopyFrom(type_proto(result.dtype, result.shape))
        return model


def refusing(*ops):
    return lambda node: node.op not in ops


def up_to_rank(limit):
    return lambda node: all(tensor.rank <= limit for tensor in node.inputs + node.outputs if tensor)


def _is_sound(model):
    """Whether ONNX Runtime runs the model, and gives the sizes that the standard says."""
    try:
        onnx.checker.check_model(model, full_check=True)
        results = session(model).run(None, random_feeds(model, [(0, 1)])[0])
    except Exception:
        return False
    declared = (
        completed(read_type(out.type)[1], r.shape) for out, r in zip(model.graph.output, results, strict=True)
    )
    return [result.shape for result in results] == list(declared) and all(result.size for result in results)


def _fixed(name, model, target):
    with tempfile.TemporaryDirectory() as folder:
        result = graphfit.fix(model, target, path := Path(folder, "fixed.onnx"), config=False)
        return Applied(onnx.load(path), sum(each.count for each in result.applied if each.rule == name), [])


def holds(name, draw, accepts=lambda node: True, share=1.0, then=None, within=0, target=None, cases=None):
    """The rule fires on `share` of the drawn models, keeps their results, and its output passes `then`."""
    sound, fired, cases = 0, 0, cases or CASES
    for seed in range(cases):
        model = draw(sketch := Sketch(seed))
        if not isinstance(model, onnx.ModelProto):
            model = sketch.model(*([model] if isinstance(model, str) else model))
        if not _is_sound(model):
            continue
        sound += 1
        applied = _fixed(name, model, target) if target else apply_rule(RULES[name], model, accepts)
        try:
            assert applied.count or share < 1, f"did not fire: {applied.skips}"
            if applied.count:
                fired += 1
                assert_same(model, applied.model, within=within)
                assert then is None or then(applied), applied.ops
        except Exception as error:
            error.add_note(f"seed {seed}: {onnx.printer.to_text(model)[:1500]}")
            raise
    assert sound >= cases / 4 and fired >= max(share * sound, 1), (sound, fired)


def applied_once(name, model, accepts=lambda node: True):
    applied = apply_rule(RULES[name], model, accepts)
    assert applied.count == 1
    assert_same(model, applied.model)
    return applied


def declines(name, model, accepts=lambda node: True):
    return apply_rule(RULES[name], model, accepts).count == 0


def lacks(*ops):
    return lambda applied: not set(ops) & set(applied.ops)


def window(s, rank, *, dilated=True, is_pool=False):
    """Attributes of a Conv or pool that fit an image of 7 pixels a side."""
    kernel = s.sizes(rank, 1, 3)
    settings = {"kernel_shape": kernel, "strides": s.sizes(rank, 1, 3)}
    if s.random() < 0.25:
        return settings | {"auto_pad": s.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilated and s.random() < 0.5:
        settings["dilations"] = s.sizes(rank, 1, 3)
    return settings | {"pads": [s.randint(0, size - 1 if is_pool else 3) for size in kernel * 2]}


def conv(s, data, channels, rank, op="Conv", groups=1, **settings):
    """A convolution with 2 filters a group, and at times a bias."""
    shape = (2 * groups, channels // groups) if op == "Conv" else (channels, 2)
    bias = [s.weights(2 * groups)] if s.random() < 0.6 else []
    kernel = settings.get("kernel_shape", [3] * rank)
    return s.op(op, data, s.weights(*shape, *kernel), *bias, group=groups, **settings)
