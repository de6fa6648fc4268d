import numpy as np
import pytest
from flatbuffers import flexbuffers

from graphfit.formats.tflite.builder import scaled
from tests.tflite.litert import Case, check, leaves, seeded
from tests.tflite.models import branching, unary

FANCY = ("STRIDED_SLICE", "GATHER", "REVERSE_V2", "TILE", "BROADCAST_TO", "MIRROR_PAD")


def high_rank(node):
    return any(tensor.rank > 4 for tensor in (*node.inputs, *node.outputs) if tensor)


@seeded("constant-reshape")
def test_shape_arithmetic_becomes_one_reshape(case):
    x = case.data((case.pick(None, 2), 6, 1, 4))
    wider = case.op("EXPAND_DIMS", case.op("SQUEEZE", x, squeeze_dims=[2]), axis=case.number(1, 3))
    batch = case.op(
        "STRIDED_SLICE", case.op("SHAPE", wider), begin=[0], end=[1], strides=[1], shrink_axis_mask=1
    )
    y = case.op("RESHAPE", wider, case.op("PACK", batch, np.int32(8), np.int32(3)))
    assert check("constant-reshape", case.to_bytes(y)) == ["RESHAPE"]


@seeded("constant-reshape")
def test_moves_that_change_nothing_are_dropped(case):
    x = case.op("ABS", case.data((case.pick(None, 1), 1, 5), "float32"))
    y = case.op("STRIDED_SLICE", x, begin=[0] * 3, end=[0] * 3, strides=[1] * 3, begin_mask=7, end_mask=7)
    y = case.op("TRANSPOSE", case.op("PAD", y, paddings=[[0, 0]] * 3), perm=[0, 2, 1])
    y = case.op("SLICE", case.op("SQUEEZE", y, squeeze_dims=[2]), begin=[0, 0], size=[-1, 5])
    assert check("constant-reshape", case.to_bytes(y)) == ["ABS", "RESHAPE"]


@pytest.mark.parametrize(
    ("shape", "op", "settings"),
    [
        ((None, None, 4), "EXPAND_DIMS", {"axis": 1}),
        ((2, 3), "TRANSPOSE", {"perm": [1, 0]}),
        ((None, 3), "SLICE", {"begin": [1, 0], "size": [-1, 3]}),
        ((None, 3), "TILE", {"multiples": [2, 1]}),
        ((4,), "STRIDED_SLICE", {"begin": [3], "end": [0], "strides": [-1], "end_mask": 1}),
        ((None,), "STRIDED_SLICE", {"begin": [0], "end": [0], "strides": [2], "end_mask": 1}),
    ],
)
def test_real_moves_are_no_reshape(shape, op, settings):
    case = Case()
    leaves("constant-reshape", case.to_bytes(case.op(op, case.data(shape), **settings)))


@seeded("slice-one-axis-at-a-time", examples=60)
def test_strided_slices(case):
    x = case.data((case.pick(None, 2), 7, 12, 3))
    stride = case.pick(1, 2, 3, 5, -1, -2)
    begin, end = (case.number(0, 4), case.number(-5, -1))[:: 1 if stride > 0 else -1]
    masks = {
        "begin_mask": 1 | case.pick(0, 4),
        "end_mask": 1 | case.pick(0, 4),
        "shrink_axis_mask": case.pick(0, 2),
    }
    y = case.op(
        "STRIDED_SLICE",
        x,
        begin=[0, case.pick(2, -3), begin],
        end=[0, 6, end],
        strides=[1, 1, stride],
        **masks,
    )
    check("slice-one-axis-at-a-time", case.to_bytes(y), FANCY)


def test_slices_of_five_axes_and_ellipses():
    case = Case()
    x = case.data((2, 3, 4, 5, 6))
    y = case.op(
        "STRIDED_SLICE",
        x,
        begin=[1, 0, 0, 2],
        end=[2, 0, 0, 5],
        strides=[1] * 4,
        ellipsis_mask=2,
        new_axis_mask=4,
    )
    check("slice-one-axis-at-a-time", case.to_bytes(y), lambda node: node.op != "RESHAPE" and high_rank(node))


def test_a_dynamic_axis_is_not_cut():
    case = Case()
    y = case.op("STRIDED_SLICE", case.data((None, 3)), begin=[1], end=[0], strides=[2], end_mask=1)
    assert "static" in leaves("slice-one-axis-at-a-time", case.to_bytes(y), FANCY)


@seeded("split-to-slices")
def test_splits(case):
    x, axis = case.data((case.pick(None, 1), 6, 6)), case.pick(1, -1)
    parts = case.pick(
        lambda: case.multi("SPLIT", 3, None, x, axis=axis),
        lambda: case.multi("SPLIT_V", 3, x, size_splits=[1, -1, 2], axis=axis),
        lambda: case.multi("UNPACK", 6, x, axis=axis),
    )()
    check("split-to-slices", case.to_bytes(*parts), ("SPLIT", "SPLIT_V", "UNPACK"))


@seeded("split-wide-concat", "pack-to-concatenation")
def test_concatenations(case):
    first = case.data((case.pick(None, 2), 3, 4))
    parts = [first] + [
        case.data(first.shape, first.dtype.name, first.quantization) for _ in range(case.number(4, 9))
    ]
    y = case.op(case.pick("PACK", "CONCATENATION"), *parts, axis=case.pick(1, 2, -1))
    name = "pack-to-concatenation" if y.made_by("PACK") else "split-wide-concat"
    check(name, case.to_bytes(y), lambda node: node.op == "PACK" or len(node.inputs) > 4)


def test_a_concatenation_that_rescales_stays():
    case = Case()
    y = case.op("CONCATENATION", *(case.data((2, 2), "uint8") for _ in range(6)), axis=0)
    assert "quantised differently" in leaves("split-wide-concat", case.to_bytes(y))


@seeded("gather-to-slices", "repeat-to-concat", "slice-one-axis-at-a-time", "gather-to-dense", examples=40)
def test_constant_gathers(case):
    x = case.data((2, 20, 1, 3))
    indices = case.rng.integers(0, 20, case.pick((), (3,), (4, 5)))
    name, op, settings = case.pick(
        (case.pick("gather-to-slices", "gather-to-dense"), "GATHER", {"indices": indices, "axis": 1}),
        ("slice-one-axis-at-a-time", "REVERSE_V2", {"axis": [case.pick(0, 1, 3)]}),
        ("repeat-to-concat", "TILE", {"multiples": [1, 2, case.number(1, 7), 3]}),
        ("repeat-to-concat", "BROADCAST_TO", {"shape": [2, 2, 20, 5, 3]}),
    )
    check(name, case.to_bytes(case.op(op, x, **settings)), FANCY)


def test_a_gather_at_run_time_stays():
    case = Case()
    leaves(
        "gather-to-slices",
        case.to_bytes(case.op("GATHER", case.data((9, 2)), case.input("i", (3,), "int32"))),
    )


@seeded("pad-by-concat")
def test_mirror_pads(case):
    paddings = [[0, 0], [case.number(0, 2), 1], [case.number(0, 19), case.number(0, 19)]]
    x = case.data((case.pick(None, 1), 3, 20))
    y = case.op("MIRROR_PAD", x, paddings=paddings, mode=case.pick("REFLECT", "SYMMETRIC"))
    check("pad-by-concat", case.to_bytes(y), FANCY)


@seeded("pad-by-concat")
def test_constant_pads(case):
    x = case.data((2, 3, 4))
    value = case.constant(
        case.pick(0, 7, x.quantization.zero_points[0] if x.quantization else 0), x.dtype, x.quantization
    )
    y = case.op("PADV2", x, None, value, paddings=case.rng.integers(0, 3, (3, 2)))
    check("pad-by-concat", case.to_bytes(y), case.pick(("PADV2",), ("PADV2", "PAD")))


@seeded("merge-pads")
def test_pads_merge_only_with_zeros(case):
    x, value = case.data((None, 3), "float32"), case.pick(0, 1)
    first = case.op("PADV2", x, None, np.float32(value), paddings=[[0, 0], [1, 2]])
    model = case.to_bytes(case.op("PAD", first, paddings=case.rng.integers(0, 3, (2, 2))))
    assert leaves("merge-pads", model) == "" if value else check("merge-pads", model) == ["PAD"]


@seeded("block-shuffle-to-transposes")
def test_blocks(case):
    op, block = case.pick("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), case.pick(2, 3)
    y = case.op(op, case.data((case.pick(None, 2), 6, 12, 36)), block_size=block)
    check("block-shuffle-to-transposes", case.to_bytes(y), lambda node: node.op == op or high_rank(node))


@seeded("batches-to-transposes")
def test_batches(case):
    x = case.op(
        "SPACE_TO_BATCH_ND",
        case.data((case.pick(1, 2, None), 5, 7, 2)),
        block_shape=[2, 3],
        paddings=[[1, 2], [2, 0]],
    )
    y = case.op("BATCH_TO_SPACE_ND", x, block_shape=[3, 2], crops=case.rng.integers(0, 3, (2, 2)))
    check("batches-to-transposes", case.to_bytes(x, y), ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))


@seeded("batches-to-dilation")
def test_atrous_convolutions(case):
    paddings, crops = case.pick(([[2, 3], [2, 2]], [[0, 1], [0, 0]]), ([[0, 1], [1, 1]], [[1, 0], [0, 2]]))
    x = case.op(
        "SPACE_TO_BATCH_ND", case.data((case.pick(1, None), 9, 8, 2)), block_shape=[2, 2], paddings=paddings
    )
    op, padding = case.pick("CONV_2D", "DEPTHWISE_CONV_2D"), case.pick("VALID", "VALID", "SAME")
    model = case.to_bytes(
        case.op("BATCH_TO_SPACE_ND", case.layer(op, x, padding=padding), block_shape=[2, 2], crops=crops)
    )
    if padding == "SAME":
        leaves("batches-to-dilation", model)
    else:
        check("batches-to-dilation", model, ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))


@seeded("fewer-axes")
def test_elementwise_operators_on_fewer_axes(case):
    x = case.data((2, 3, 2, 2, 5))
    if case.pick(True, False):
        other = case.data(case.pick((5,), (3, 1, 1, 5), x.shape), x.dtype.name)
        y = case.op(case.pick("ADD", "MUL"), x, other, quantization=case.grid(x.dtype.name))
    else:
        y = case.op(
            case.pick("SOFTMAX", "LOGISTIC"), x, quantization=x.quantization and scaled(1 / 256, -128)
        )
    check("fewer-axes", case.to_bytes(y), lambda node: node.op != "RESHAPE" and high_rank(node))


def test_alternating_broadcasts_keep_their_axes():
    case = Case()
    y = case.op("ADD", case.data((2, 1, 2, 1, 2), "float32"), case.data((1, 2, 1, 2, 1), "float32"))
    leaves("fewer-axes", case.to_bytes(y), high_rank)


def resize(case, op, dtype=None, size=None, mode=None):
    mode = case.pick({}, {"align_corners": True}, {"half_pixel_centers": True}) if mode is None else mode
    x = case.image(dtype)
    return case.op(op, x, size=size(x) if size else [case.number(1, 20), case.number(2, 20)], **mode)


@seeded("resize-by-axis", examples=80)
def test_resizes_by_axis(case):
    op, dtype = case.pick(("RESIZE_BILINEAR", "float32"), ("RESIZE_NEAREST_NEIGHBOR", None))
    size = case.pick(None, lambda x: [3 * x.dim(1), 2 * x.dim(2)])
    check("resize-by-axis", case.to_bytes(resize(case, op, dtype, size)), (op, *FANCY))


@seeded("integer-resize-by-axis")
def test_an_integer_bilinear_resize_is_approximate(case):
    model = case.to_bytes(resize(case, "RESIZE_BILINEAR", "int8"))
    assert "round" in leaves("resize-by-axis", model)
    check("integer-resize-by-axis", model, ("RESIZE_BILINEAR",), within=5)


@seeded("swap-resize-mode")
def test_equal_resizes(case):
    factor = case.pick(2, 4, 8)
    y = resize(
        case,
        "RESIZE_NEAREST_NEIGHBOR",
        None,
        lambda x: [factor * x.dim(1), factor * x.dim(2)],
        {"half_pixel_centers": True},
    )
    check(
        "swap-resize-mode",
        case.to_bytes(y),
        lambda n: n.attrs["half_pixel_centers"] or n.output.dim(1) > 2 * n.inputs[0].dim(1),
    )


def test_another_mode_is_approximate():
    case = Case()
    model = case.to_bytes(
        case.op("RESIZE_BILINEAR", case.data((1, 4, 4, 1), "float32"), size=[16, 16], align_corners=True)
    )
    leaves("swap-resize-mode", model, lambda node: node.attrs["align_corners"])
    assert check("approximate-resize", model, lambda node: node.attrs["align_corners"], within=5) == [
        "RESIZE_BILINEAR"
    ]


@pytest.mark.parametrize(("condition", "ops"), [(True, ["NEG"]), (False, ["ABS"])])
def test_a_constant_branch_is_inlined(condition, ops):
    assert check("inline-constant-if", branching(condition)) == ops
    leaves("inline-constant-if", branching())


def test_a_composite_is_inlined():
    case, (body, y) = Case(), unary("NEG")
    calls = {"decomposition": body.graph(y)}
    result = case.op("STABLEHLO_COMPOSITE", case.data((1,), "float32"), result_shape=(1,), subgraphs=calls)
    result.producer.attrs.update(name="example.negate", composite_attributes=bytes(flexbuffers.Dumps({})))
    assert check("expand-definition", case.to_bytes(result), ("STABLEHLO_COMPOSITE",)) == ["NEG"]


@seeded("drop-shape", examples=5)
def test_reshapes_that_share_a_dynamic_shape_change_together(case):
    rows = case.number(2, 5)
    x = case.data((None, 3 * rows), "float32")
    shape = case.op(
        "CONCATENATION", case.op("SLICE", case.op("SHAPE", x), begin=[0], size=[1]), np.int32([rows, 3])
    )
    outputs = [case.op("RESHAPE", case.op(op, x), shape) for op in ("ABS", "NEG")]
    assert sorted(check("drop-shape", case.to_bytes(*outputs))) == ["ABS", "NEG", "RESHAPE", "RESHAPE"]
    leaves("drop-shape", filled())


def filled():
    case = Case()
    return case.to_bytes(case.op("FILL", case.op("SHAPE", case.data((None, 2))), np.float32(1)))


@seeded("resolve-constant-gather")
def test_constant_gather_nd(case):
    x, depth = case.data((4, 5, 3)), case.number(1, 3)
    indices = case.rng.integers(0, 3, (*case.pick((2,), (3, 4)), depth)).astype(case.pick("int32", "int64"))
    check("resolve-constant-gather", case.to_bytes(case.op("GATHER_ND", x, indices)), ("GATHER_ND",))
