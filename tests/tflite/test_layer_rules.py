import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from graphfit.formats.tflite.builder import scaled
from tests.tflite.litert import Case, apply, assert_same, check, leaves, run, seeded

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def strided(limit):
    return lambda node: max(node.attrs.get("stride_h", 1), node.attrs.get("stride_w", 1)) > limit


def any_layer(case, data, ops=(*CONVOLUTIONS, "FULLY_CONNECTED"), **options):
    op = case.pick(*ops)
    if op == "FULLY_CONNECTED":
        return case.layer(op, data, keep_num_dims=True, **options)
    if op == "TRANSPOSE_CONV":
        return case.layer(op, data, output_shape=[*data.dims[:3], 4], **options)
    groups = case.pick(1, 2) if op == "CONV_2D" and data.dim(3) % 2 == 0 else 1
    return case.layer(op, data, groups=groups, padding=case.pick("SAME", "VALID"), **options)


def steps(case, data, count, **last):
    for index in range(count):
        op, constant = case.pick("MUL", "ADD", "SUB", "DIV"), case.floats(*case.pick((), (data.dim(-1),)))
        inputs = (data, constant) if op == "DIV" else case.pick((data, constant), (constant, data))
        data = case.op(op, *inputs, **(last if index == count - 1 else {}))
    return data


@seeded("fold-into-layer-before", examples=40)
def test_steps_fold_into_the_layer_before(case):
    y = any_layer(
        case, case.data((1, 5, 6, 4), "float32"), (*CONVOLUTIONS, "FULLY_CONNECTED", "TRANSPOSE_CONV")
    )
    y = steps(case, y, case.number(1, 3), fused_activation_function=case.pick("NONE", "RELU6"))
    assert len(check("fold-into-layer-before", case.to_bytes(y))) == 1


@seeded("fold-into-layer-after", examples=40)
def test_steps_fold_into_the_layer_after(case):
    y = any_layer(case, steps(case, case.image("float32"), case.number(2, 3)))
    ops = check("fold-into-layer-after", case.to_bytes(y))
    assert ops[:-1] in ([], ["ADD"] if y.producer.attrs.get("padding") == "SAME" else [])


def test_what_does_not_fold():
    case = Case()
    x = case.data((1, 4, 4, 4), "float32")
    shared = case.layer("CONV_2D", x)
    outputs = [shared, case.op("MUL", shared, case.floats(4))]
    outputs.append(case.op("MUL", case.layer("CONV_2D", x, fused_activation_function="RELU"), case.floats(4)))
    outputs.append(case.op("ADD", case.layer("CONV_2D", x), case.floats(4, 1)))
    outputs.append(case.op("DIV", case.floats(4), case.layer("CONV_2D", x)))
    outputs.append(case.layer("CONV_2D", case.op("ADD", x, case.floats(4))))
    outputs.append(case.layer("CONV_2D", case.op("SUB", x, np.float32(1e6)), padding="VALID"))
    outputs.append(case.layer("CONV_2D", case.op("MUL", x, case.floats(4), fused_activation_function="RELU")))
    hybrid = case.constant(np.ones((4, 1, 1, 4)), "int8", scaled(0.1))
    outputs.append(
        case.op(
            "MUL",
            case.op("CONV_2D", case.op("MUL", x, case.floats(4)), hybrid, case.floats(4)),
            case.floats(4),
        )
    )
    model = case.to_bytes(*outputs)
    leaves("fold-into-layer-before", model)
    leaves("fold-into-layer-after", model)


@seeded("fold-into-integer-layer")
def test_integer_steps_fold_approximately(case):
    y = any_layer(case, case.data((1, 5, 5, 2), "int8", scaled(0.01)))
    y.quantization = scaled(0.05)
    factors = case.constant(case.rng.choice([-100, 50, 127], y.dim(-1)), "int8", scaled(0.01))
    model = case.to_bytes(case.op("MUL", y, factors, quantization=scaled(0.06, 3)))
    leaves("fold-into-layer-before", model)
    assert len(check("fold-into-integer-layer", model, within=2)) == 1


@seeded("weights-to-one-scale")
def test_weights_take_one_scale_approximately(case):
    y = any_layer(case, case.data((1, 5, 5, 2), "int8", scaled(0.01)))
    y.quantization = scaled(0.05)

    def is_per_channel(node):
        return len(node.inputs[1].quantization.scales) > 1

    check("weights-to-one-scale", case.to_bytes(y), is_per_channel, within=1, must=is_per_channel(y.producer))


@seeded("fuse-activation", "unfuse-activation")
def test_activations_fuse_and_unfuse(case):
    y, activation = any_layer(case, case.image()), case.pick("RELU", "RELU6", "RELU_N1_TO_1")
    model = case.to_bytes(case.op(activation, y, quantization=y.quantization))
    assert len(check("fuse-activation", model)) == 1
    assert check("unfuse-activation", apply("fuse-activation", model).model)[-1] == activation


@seeded("fuse-rescaling")
def test_an_activation_that_rescales_fuses_approximately(case):
    y = any_layer(case, case.data((1, 5, 5, 2), "int8", scaled(0.01)))
    y.quantization = scaled(0.05)
    model = case.to_bytes(case.op(case.pick("RELU", "QUANTIZE"), y, quantization=scaled(0.04, -20)))
    leaves("fuse-activation", model)
    assert len(check("fuse-rescaling", model, within=2)) == 1


@seeded("merge-pad-into-window", "split-pad-from-window", examples=40)
def test_padding_moves_out_and_back_in(case):
    options = {"stride_h": case.pick(1, 2, 3), "stride_w": case.pick(1, 2), "kernel": (case.number(4, 5), 3)}
    model = case.to_bytes(case.layer(case.pick(*CONVOLUTIONS), case.image(), padding="SAME", **options))
    assert check("split-pad-from-window", model)[0] == "PAD"
    assert len(check("merge-pad-into-window", apply("split-pad-from-window", model).model)) == 1


def test_even_borders_at_stride_two_are_not_same():
    case = Case()
    padded = case.op("PAD", case.data((1, 8, 8, 2)), paddings=[[0, 0], [1, 1], [1, 1], [0, 0]])
    y = case.layer("CONV_2D", padded, padding="VALID", stride_h=2, stride_w=2)
    assert "elsewhere" in leaves("merge-pad-into-window", case.to_bytes(y))


def window_options(case):
    return {
        "stride_h": case.number(4, 6),
        "stride_w": case.number(1, 5),
        "padding": case.pick("SAME", "VALID"),
    }


@seeded("unstride-conv", examples=40)
def test_strides_move_into_channels(case):
    kernel, dilation = (case.number(1, 7), case.number(1, 4)), case.pick(1, 2)
    y = case.layer(
        "CONV_2D", case.image(None, 8, 17), kernel=kernel, dilation_w_factor=dilation, **window_options(case)
    )
    check("unstride-conv", case.to_bytes(y), strided(1))


@seeded("stride-to-slice", examples=40)
def test_strides_become_slices(case):
    x, (height, width) = case.image(None, 8, 17), (case.number(1, 7), case.number(1, 4))
    op = case.pick(*CONVOLUTIONS, "MAX_POOL_2D", "AVERAGE_POOL_2D")
    if op in CONVOLUTIONS:
        y = case.layer(op, x, kernel=(height, width), **window_options(case))
    else:
        y = case.op(op, x, filter_height=height, filter_width=width, **window_options(case))
    check("stride-to-slice", case.to_bytes(y), strided(3))


@seeded("undilate-kernel")
def test_dilation_becomes_zeros(case):
    options = {
        "dilation_h_factor": 3,
        "dilation_w_factor": case.pick(1, 2),
        "padding": case.pick("SAME", "VALID"),
    }
    y = case.layer(case.pick(*CONVOLUTIONS), case.image(low=7), **options)
    check("undilate-kernel", case.to_bytes(y), lambda node: node.attrs["dilation_h_factor"] > 1)


@seeded("integer-groups-to-convolutions", "ungroup-conv")
def test_groups(case):
    groups = case.pick(2, 3, 6)
    y = case.layer("CONV_2D", case.image(depth=6), count=6, groups=groups)
    name = "ungroup-conv" if y.is_float else "integer-groups-to-convolutions"
    assert check(name, case.to_bytes(y), within=0 if y.is_float else 1).count("CONV_2D") == groups


@pytest.mark.parametrize(
    "name", ["unstride-conv", "ungroup-conv", "split-pad-from-window", "undilate-kernel"]
)
def test_a_hybrid_convolution_keeps_its_input(name):
    case = Case()
    weights = case.constant(np.ones((4, 3, 3, 2 if "groups" in name else 4)), "int8", scaled(0.1))
    y = case.op(
        "CONV_2D",
        case.data((1, 9, 9, 4), "float32"),
        weights,
        case.floats(4),
        stride_h=4,
        dilation_w_factor=2,
    )
    leaves(name, case.to_bytes(y))


@seeded("split-large-pool")
def test_large_max_pools(case):
    padding, stride = case.pick(("SAME", 1), ("VALID", 1), ("VALID", 2))
    sizes = {"filter_height": case.number(4, 9), "filter_width": case.number(2, 9)}
    y = case.op("MAX_POOL_2D", case.image(None, 9, 12), padding=padding, stride_h=stride, **sizes)
    too_large = case.pick(lambda h, w: max(h, w) > 3, lambda h, w: min(h, w) > 1)
    check(
        "split-large-pool",
        case.to_bytes(y),
        lambda n: n.op == "MAX_POOL_2D" and too_large(n.attrs["filter_height"], n.attrs["filter_width"]),
    )


@seeded("batch-matmul-to-dense", "integer-matmul-to-dense")
def test_matrix_products_by_a_constant(case):
    dtype, flags = (
        case.pick("float32", "int8"),
        {"adj_x": case.pick(True, False), "adj_y": case.pick(True, False)},
    )
    weights = case.constant(case.floats(5, 5) * 20, dtype, scaled(0.01) if dtype == "int8" else None)
    y = case.op(
        "BATCH_MATMUL",
        case.data((case.pick(None, 2), 5, 5), dtype),
        weights,
        quantization=case.grid(dtype),
        **flags,
    )
    model = case.to_bytes(y)
    if dtype == "int8":
        leaves("batch-matmul-to-dense", model)
        check("integer-matmul-to-dense", model, ("BATCH_MATMUL",), within=1)
    else:
        check("batch-matmul-to-dense", model, ("BATCH_MATMUL",))


@seeded("plain-batch-matmul")
def test_plain_matrix_products(case):
    left = case.data((2, 3, 4, 4))
    flags = {"adj_x": case.pick(True, False), "adj_y": case.pick(True, False)}
    y = case.op(
        "BATCH_MATMUL",
        left,
        case.data(left.shape, left.dtype.name),
        quantization=left.quantization and scaled(2.1),
        **flags,
    )
    check(
        "plain-batch-matmul",
        case.to_bytes(y),
        lambda n: n.op == "BATCH_MATMUL" and (n.output.rank > 3 or n.attrs["adj_y"]),
    )


@seeded("dense-to-convolution")
def test_dense_layers(case):
    x = case.data((case.pick(None, 2), 3, 5))
    y = case.layer("FULLY_CONNECTED", x, keep_num_dims=True, fused_activation_function="RELU")
    refuse = ("FULLY_CONNECTED",) if x.is_float else lambda node: node.attrs.get("keep_num_dims")
    check("dense-to-convolution", case.to_bytes(y), refuse)


@seeded("conv-transpose-by-subpixels", "integer-transpose-conv-to-conv", examples=40)
def test_transposed_convolutions(case):
    x, padding = case.data((case.pick(1, 2), 3, 4, 2)), case.pick("SAME", "VALID")
    kernel, strides = [case.number(1, 5) for _ in "hw"], [case.number(1, 3) for _ in "hw"]
    sizes = [
        n * s + (max(k - s, 0) if padding == "VALID" else 0)
        for n, k, s in zip((3, 4), kernel, strides, strict=True)
    ]
    options = {"stride_h": strides[0], "stride_w": strides[1], "output_shape": [x.dim(0), *sizes, 4]}
    model = case.to_bytes(case.layer("TRANSPOSE_CONV", x, kernel=kernel, padding=padding, **options))
    name = "conv-transpose-by-subpixels" if x.is_float else "integer-transpose-conv-to-conv"
    check(name, model, ("TRANSPOSE_CONV",), within=0 if x.is_float else 1)


@seeded("mediapipe-transpose-conv")
def test_mediapipe_transposed_convolution(case):
    options, kernel = struct.pack("<3i", 1, 2, 2), case.number(2, 4)
    inputs = case.data((1, 3, 4, 2), "float32"), case.floats(3, kernel, kernel, 2), case.floats(3)
    y = case.op(
        "custom.Convolution2DTransposeBias", *inputs, result_shape=(1, 6, 8, 3), custom_options=options
    )
    model = case.to_bytes(y)
    applied = apply("mediapipe-transpose-conv", model)
    assert applied.ops == ["TRANSPOSE_CONV"]
    assert_same(model, applied.model, resolver=OpResolverType.AUTO)  # Only XNNPACK has the custom operator.


@pytest.mark.parametrize(
    ("name", "function"),
    [("Softplus", lambda x: np.logaddexp(x, 0)), ("Softsign", lambda x: x / (1 + abs(x))), ("Tanh", np.tanh)],
)
@seeded("flex-to-builtin", examples=2)
def test_flex_operators(name, function, case):
    x = case.data((case.number(20, 50),), "float32")
    y = case.op(f"custom.Flex{name}", x, result_shape=x.shape)
    given, result = run(apply("flex-to-builtin", case.to_bytes(x, y)).model)
    np.testing.assert_allclose(result, function(given), atol=1e-6)


@seeded("reduction-to-pool", "integer-reduce-over-image", examples=40)
def test_reductions_over_an_image(case):
    x, op = case.data((case.pick(None, 2), 3, 4, 5)), case.pick("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    y = case.op(
        op,
        x,
        axis=case.pick([3], [1], [1, 3], [-1, 2, 1]),
        keep_dims=case.pick(True, False),
        quantization=x.quantization,
    )
    pooled = op in ("MEAN", "REDUCE_MAX") and case.pick(True, False)
    refuse = (op,) if pooled else lambda node: node.op == op and node.arg("axis") != [1, 2]
    if x.is_float or op.startswith("REDUCE"):
        check("reduction-to-pool", case.to_bytes(y), refuse)
    else:
        leaves("reduction-to-pool", case.to_bytes(y), refuse)
        check("integer-reduce-over-image", case.to_bytes(y), refuse, within=1)


@seeded("swap-global-pool")
def test_whole_pools(case):
    x, op, short = case.image(), case.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), case.pick(0, 0, 1)
    window = {
        "filter_height": x.dim(1) - short,
        "filter_width": x.dim(2),
        "stride_h": x.dim(1),
        "stride_w": x.dim(2),
    }
    model = case.to_bytes(case.op(op, x, padding=case.pick("SAME", "VALID"), **window))
    if short or (op == "AVERAGE_POOL_2D" and not x.is_float):
        leaves("swap-global-pool", model)
    else:
        check("swap-global-pool", model, (op,))


@seeded("cumsum-to-dense")
def test_running_sums(case):
    flags = {"exclusive": case.pick(True, False), "reverse": case.pick(True, False)}
    y = case.op("CUMSUM", case.image("float32"), axis=case.pick(1, 2, -1), **flags)
    check("cumsum-to-dense", case.to_bytes(y), ("CUMSUM",))


@seeded("weights-to-floats")
def test_dynamic_range_weights_become_floats(case):
    op, shape = case.pick(
        ("CONV_2D", (4, 1, 2, 4)), ("DEPTHWISE_CONV_2D", (1, 2, 2, 4)), ("FULLY_CONNECTED", (4, 4))
    )
    scales = scaled(case.rng.uniform(0.002, 0.004, 4), 0, 3 if op == "DEPTHWISE_CONV_2D" else 0)
    weights = case.constant(case.rng.integers(-127, 128, shape), "int8", scales)
    model = case.to_bytes(case.op(op, case.image("float32", depth=4), weights, case.floats(4)))
    check("weights-to-floats", model, lambda node: not node.inputs[1].is_float, within=0.15)
    leaves("weights-to-floats", apply("weights-to-floats", model).model)


@seeded("undilate-kernel", "unstride-conv", examples=10)
def test_gaps_in_a_filter_hold_its_zero_point(case):
    x = case.data((1, 11, 12, 2), "uint8", scaled(0.05, 120))
    weights = case.constant(
        case.rng.integers(0, 256, (3, 3, 2, 2)), "uint8", scaled(0.002, case.number(90, 160))
    )
    inputs = x, weights, case.constant([5, -9, 70], "int32", scaled(0.0001))
    y = case.op("CONV_2D", *inputs, quantization=scaled(0.1, 128), stride_h=2, dilation_w_factor=3)
    check(case.pick("undilate-kernel", "unstride-conv"), case.to_bytes(y))
