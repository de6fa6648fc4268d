import numpy as np
import onnx
import pytest

import graphfit
from graphfit.formats import load
from tests.cli_support import saved
from tests.decoding.models import VOCABULARY, WIDTH, decoder
from tests.support import parse

SIZES = {"batch_size": 1, "sequence_length": 1, "past_sequence_length": 31}
NORM = """(float x) => (float y) {{
    s{n} = Mul({x}, {x})  m{n} = ReduceMean<axes=[-1]>(s{n})  e{n} = Add(m{n}, epsilon)  r{n} = Sqrt(e{n})
    u{n} = Div({x}, r{n})  {y} = Mul(u{n}, gains) }}"""


def with_outlier():
    """As in real language models: spelled-out RMS norms, and one token that is a thousand times the rest."""
    model = decoder(layers=1)
    place, norm = next(
        each for each in enumerate(model.graph.node) if each[1].op_type == "LayerNormalization"
    )
    spelled = parse(NORM.format(n="_norm", x=norm.input[0], y=norm.output[0])).graph.node
    nodes = [*model.graph.node[:place], *spelled, *model.graph.node[place + 1 :]]
    arrays = {each.name: onnx.numpy_helper.to_array(each).copy() for each in model.graph.initializer}
    arrays["places"][0, 3] = 2000
    arrays["head"][3] = 0
    arrays |= {"epsilon": np.float32(1e-5), "gains": np.linspace(0.5, 1.5, WIDTH, dtype=np.float32)}
    stored = [onnx.numpy_helper.from_array(value, name) for name, value in arrays.items()]
    graph = onnx.helper.make_graph(nodes, "outlier", model.graph.input, model.graph.output, stored)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


@pytest.mark.parametrize("is_fixed_first", [False, True])
def test_a_decoder_with_an_outlier_keeps_its_answers(tmp_path, is_fixed_first):
    model, tokens = saved(with_outlier(), tmp_path / "m.onnx"), np.arange(46) * 7 % VOCABULARY
    if is_fixed_first:
        result = graphfit.fix(model, "qnn-htp", model := tmp_path / "npu.onnx", static_cache=31, prefill=0)
        assert "guard-norm" in [entry.rule for entry in result.applied]
    result = graphfit.quantize(
        model, "qnn-htp", None, tmp_path / "q.onnx", dims=SIZES, tokens=tokens.tolist()
    )
    assert (result.failures, result.scheme.activations, result.partitions) == ((), "uint16", 1)
    assert [node.op for node in load(tmp_path / "q.onnx").walk()].count("RMSNormalization") == 1
