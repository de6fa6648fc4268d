"""Small image models, and a way to build preprocessing into them."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from graphfit.fixing.interface.preprocessing import build_in_preprocessing
from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.preprocessing.settings import Preprocessing
from graphfit.rewrite.editor import Editor
from tests.support import parse, session, written

MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
WEIGHTS = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)


def onnx_model(head="", source="x", constants=None, shape="1,3,6,8"):
    """A convolution that pads, so that a wrong border shows."""
    text = f"(float[{shape}] x) => (float[1,4,6,8] y) {{ {head} y = Conv<pads=[1,1,1,1]>({source}, w) }}"
    return parse(text, {"w": WEIGHTS, **(constants or {})})


def qdq_model(scale, zero_point):
    constants = {"s": np.float32(scale), "z": np.uint8(zero_point)}
    return onnx_model("q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)", "d", constants)


def tflite_model(scale=None, zero_point=0):
    b, weights = ModelBuilder(), WEIGHTS.transpose(0, 2, 3, 1)
    if scale is None:
        x = b.input("x", (1, 6, 8, 3), "float32")
        return b.to_bytes(
            b.op("CONV_2D", x, b.constant(weights, "float32"), np.zeros(4, np.float32), padding="SAME")
        )
    x = b.input("x", (1, 6, 8, 3), "int8", scaled(scale, zero_point))
    filters = b.constant(np.round(weights * 40), "int8", scaled(1 / 40))
    bias = b.constant(np.zeros(4), "int32", scaled(scale / 40))
    return b.to_bytes(b.op("CONV_2D", x, filters, bias, padding="SAME", quantization=scaled(scale * 8)))


def built(source, layout=None, accepts=lambda node: True, **settings):
    """The changed model's bytes, and the report of the change."""
    model = load(source)
    result = build_in_preprocessing(Editor(model), Preprocessing(**settings), layout, accepts)
    return written(model), result


def run(model, array):
    if isinstance(model, bytes) and model[4:8] == b"TFL3":
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], array)
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    import onnx

    proto = onnx.load_from_string(model) if isinstance(model, bytes) else model
    onnx.checker.check_model(proto, full_check=True)
    return session(proto).run(None, {"x": np.ascontiguousarray(array)})[0]


def pixels(seed=0, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (1, 6, 8, channels), np.uint8)


def nchw(array, dtype=np.float32):
    return array.transpose(0, 3, 1, 2).astype(dtype)
