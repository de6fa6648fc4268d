"""Operators that combine the elements along an axis."""

from graphfit.formats.tflite.operators import REDUCERS
from graphfit.probing.choices import require
from graphfit.probing.tflite.recipes.elementwise import fixed_range
from graphfit.probing.tflite.sketch import Call, Sketch, fixed, recipe, resized, typed


@recipe(*REDUCERS)
def reduce(s: Sketch) -> Call:
    if s.op in ("REDUCE_ANY", "REDUCE_ALL"):
        s.use_types("bool")
    shape = s.shape(least=1)
    every = list(range(len(shape)))
    sets = {
        "inner": every[1:-1] or every[-1:],
        "all": every,
        "all but first": every[1:],
        "last two": every[-2:],
    }
    sets |= dict.fromkeys(("last", "last of one row", "last of one column"), every[-1:])
    which = s.pick("axes", *sets, "one", "one as scalar", "first and last", pivots=("one",))
    axes: object = sets.get(which, sorted({0, every[-1]}))
    if which.startswith("one"):
        axes = s.axis(len(shape)) if "scalar" in which else [s.axis(len(shape))]
    require(axes != [])
    if which.startswith("last of"):
        shape = resized(shape, -3 if "row" in which else -2, 1)
    return s.call(s.data(shape), s.setting("axis", axes), keep_dims=s.flag("keep_dims", True))


@recipe("ARG_MAX", "ARG_MIN")
def arg_extreme(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis = s.axis(len(shape))
    shape = resized(shape, axis, s.pick("axis size", shape[axis], 127, 128))
    result = typed(None, s.pick("index type", "int32", "int64"))
    where = s.setting("axis", [axis] if s.flag("axis is a list") else axis, wide=True)
    return s.call(s.data(shape), where, results=[result])


@recipe("CUMSUM")
def cumulative_sum(s: Sketch) -> Call:
    shape = s.shape(least=1)
    axis = s.setting("axis", s.axis(len(shape)))
    return s.call(s.data(shape), axis, exclusive=s.flag("exclusive"), reverse=s.flag("reverse"))


@recipe("SOFTMAX")
def softmax(s: Sketch) -> Call:
    data = s.data(s.shape(least=1))
    wider = s.type == "int8" and s.flag("int16 result")
    result = fixed_range(s.op, "int16" if wider else s.type)
    return s.call(data, results=[result], beta=s.pick("beta", 1.0, 0.5, 2.0))


@recipe("LOG_SOFTMAX", "L2_NORMALIZATION")
def normalization(s: Sketch) -> Call:
    return s.call(s.data(s.shape(least=1)), results=[fixed_range(s.op, s.type)])


@recipe("LOCAL_RESPONSE_NORMALIZATION")
def local_response(s: Sketch) -> Call:
    return s.call(s.data(s.shape(4)), radius=s.pick("radius", 2, 1, 5), bias=1.0, alpha=0.5, beta=0.75)


@recipe("TOPK_V2")
def top_k(s: Sketch) -> Call:
    shape = s.shape(least=1)
    count = s.setting("k", s.pick("k", 1, shape[-1]))
    return s.call(s.data(shape), count, results=[typed(None, s.type), typed(None, "int32")])


@recipe("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in ("MAX", "MIN", "PROD", "SUM")))
def segments(s: Sketch) -> Call:
    s.use_types("float32", "int32")
    shape = s.shape(2, 1, 3)
    count = [] if s.op == "SEGMENT_SUM" else [fixed(1)]
    result = typed((1, *shape[1:]), s.type)
    return s.call(s.data(shape), s.setting("segments", [0] * shape[0]), *count, results=[result])


@recipe("RFFT2D")
def fourier(s: Sketch) -> Call:
    s.use_types("float32")
    return s.call(
        s.data(s.shape(3, 2, 4)), s.setting("fft_length", (8, 4)), results=[typed(None, "complex64")]
    )


@recipe("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(s: Sketch) -> Call:
    s.use_types("float32")
    is_soft = s.op.endswith("5")
    thresholds = [fixed(0.5, "float32")] * (3 if is_soft else 2)
    results = [typed((3,), "int32"), *[typed((3,), "float32")] * is_soft, typed((), "int32")]
    return s.call(s.data((6, 4)), s.data((6,), "scores"), fixed(3), *thresholds, results=results)
