"""Build small ONNX models, apply one rule to them, and compare what they compute."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
from onnx import helper, numpy_helper

from graphfit.formats import load
from graphfit.rewrite import Skip
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.editor import Editor, is_live

SHARED = Path(__file__).parents[2] / "shared"
TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-9}
RANGES = [(-1, 1), (-4, -1), (0, 255), (-20, 20)]


def parse(text, constants=None, opset=17):
    """A model from ONNX text that starts at the graph's signature, with `constants` as initializers."""
    ir_version = max(4, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> test {text}')
    for name, value in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    domains = {node.domain for node in model.graph.node} - {""}
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))
    return model


def written(model):
    """The bytes of a loaded model as it now stands."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model.{model.format}")
        model.dialect.write(model, path)
        return path.read_bytes()


@dataclass
class Applied:
    model: object  # A ModelProto, or the bytes of a TFLite model.
    count: int
    skips: list

    @property
    def ops(self):
        return [node.op for node in load(self.model).walk()]


def apply_rule(rule, model, accepts=lambda node: True, shapes=None):
    """Apply `rule` once at each node of the model where it matches, whether or not that pays."""
    loaded = load(model, shapes)
    editor, count, skips = Editor(loaded), 0, []
    for node in list(loaded.walk()):
        if is_live(node) and {"*", node.op, node.kind} & set(rule.roots):
            outcome = attempt(rule, node, editor, accepts)
            if isinstance(outcome, Skip):
                skips.append(outcome.reason)
            elif outcome is not None:
                count += 1
    data = written(loaded)
    return Applied(onnx.load_from_string(data) if loaded.format == "onnx" else data, count, skips)


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, ["CPUExecutionProvider"])


def random_feeds(model, ranges=RANGES):
    feeds = []
    for seed, (low, high) in enumerate(ranges):
        rng, feed = np.random.default_rng(seed), {}
        for tensor in load(model).graph.inputs:
            shape = [2 if size is None else size for size in tensor.shape]
            values = rng.random(shape) < 0.5 if tensor.dtype == bool else rng.uniform(low, high, shape)
            is_integer = tensor.dtype.kind in "iu"
            feed[tensor.name] = np.asarray(np.asarray(values, np.int64) if is_integer else values).astype(
                tensor.dtype
            )
        feeds.append(feed)
    return feeds


def assert_close(got, want, within=0):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if within:
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=within)
        return
    if want.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(got, want)
        return
    tolerance = TOLERANCE[want.dtype.name]
    got, want = got.astype(np.float64), want.astype(np.float64)
    peak = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, tolerance, tolerance * peak / 10)


def assert_same(before, after, feeds=None, ranges=RANGES, within=0):
    """Both models have one interface, and give the same outputs on ONNX Runtime."""
    onnx.checker.check_model(after, full_check=True)
    old, new = session(before), session(after)
    assert [(v.name, v.type) for v in new.get_inputs()] == [(v.name, v.type) for v in old.get_inputs()]
    assert [(v.name, v.type) for v in new.get_outputs()] == [(v.name, v.type) for v in old.get_outputs()]
    for feed in feeds or random_feeds(after, ranges):
        for got, want in zip(new.run(None, feed), old.run(None, feed), strict=True):
            assert_close(got, want, within)
