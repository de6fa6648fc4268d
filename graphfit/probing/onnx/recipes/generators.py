"""Operators that make a tensor from a few numbers, or at random."""

import numpy as np
from onnx import numpy_helper

from graphfit.probing.onnx.sketch import PLAIN_TYPES, Call, Operand, Sketch, recipe, type_code

FLOAT_CODES = (type_code("float32"), type_code("float16"))


@recipe("ConstantOfShape")
def constant_of_shape(s: Sketch) -> Call:
    value = numpy_helper.from_array(np.ones(1, s.pick("type", *PLAIN_TYPES)))
    return s.call(s.setting("shape", s.shape(2, 1, 4, cap=64), constant=False), value=value)


@recipe("Range")
def number_range(s: Sketch) -> Call:
    dtype = s.use_types(qdq=False)
    limit = s.setting("limit", 8, dtype, constant=False)
    return s.call(s.setting("start", 0, dtype), limit, s.setting("delta", 1, dtype))


@recipe("EyeLike")
def eye(s: Sketch) -> Call:
    return s.call(s.data((3, 4)), **s.options(k=(1,), dtype=FLOAT_CODES))


@recipe("RandomNormal", "RandomUniform")
def random(s: Sketch) -> Call:
    return s.call(shape=s.shape(4, 1, 2, cap=64), **s.options(seed=(1.0,), dtype=FLOAT_CODES))


@recipe("Bernoulli", "RandomNormalLike", "RandomUniformLike")
def random_like(s: Sketch) -> Call:
    settings = s.options(seed=(1.0,), dtype=FLOAT_CODES, scale=(2.0,), high=(2.0,))
    return s.call(s.data(s.shape()), **settings)


@recipe("Multinomial")
def multinomial(s: Sketch) -> Call:
    return s.call(s.data((2, 4)), **s.option("sample_size", 3))


@recipe("BlackmanWindow", "HammingWindow", "HannWindow")
def window(s: Sketch) -> Call:
    return s.call(s.setting("size", 16, constant=False), **s.option("periodic", 0))


@recipe("MelWeightMatrix")
def mel_weights(s: Sketch) -> Call:
    edges: list[Operand] = [s.fixed(0, "float32"), s.fixed(4000, "float32")]
    return s.call(s.setting("bins", 8, constant=False), s.fixed(16), s.fixed(8000), *edges)
