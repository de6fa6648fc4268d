"""Each case states a verdict. The simulator must give it, and so must the toolchain if it is installed."""

import io
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest

from graphfit.formats import load
from graphfit.formats.tflite.builder import ModelBuilder, scaled
from graphfit.formats.tflite.pack import pack
from graphfit.formats.tflite.writer import _Writer
from graphfit.profiles import load_profile
from graphfit.runtimes import is_installed, open_toolchain
from graphfit.simulate import LivePlan, outline
from tests.runtimes.models import place_or_skip

SCALE = scaled(0.05, 1)
REFUSED = None
CASES = {}


def case(**verdicts):
    """For each target: the number of partitions and the operators on the CPU, or REFUSED."""

    def register(build):
        CASES.update({(build, target.replace("_", "-")): verdict for target, verdict in verdicts.items()})
        return build

    return register


def start(dtype="int8", shape=(1, 8, 8, 4)):
    b = ModelBuilder()
    return b, b.input("x", shape, dtype, SCALE if dtype == "int8" else None)


def taken(b, x):
    """An operator that every target here takes."""
    return b.op("ADD", x, x, quantization=x.quantization)


def left(b, x):
    """One that neither XNNPACK nor an Ethos-U65 takes."""
    return b.op("GATHER", x, indices=list(range(8))[::-1], axis=1)


def convolve(b, x, weights, **options):
    return b.op("CONV_2D", x, weights, np.zeros(4, np.float32), **options)


def halves(b, shape=(4, 1, 1, 4)):
    return b.op("DEQUANTIZE", np.ones(shape, np.float16))


def integer_convolution(b, x, **options):
    weights = b.constant(np.ones((4, 3, 3, 4)), "int8", scaled(0.01))
    bias = b.constant(np.zeros(4), "int32", scaled(0.0005))
    return b.op("CONV_2D", x, weights, bias, quantization=SCALE, **options)


@case(xnnpack=(1, []), webgpu=(1, []))
def float16_weights():
    b, x = start("float32")
    return b.to_bytes(convolve(b, x, halves(b)))


@case(xnnpack=(1, ["DEQUANTIZE", "POW"]))
def float16_weights_of_a_refused_operator():
    b, x = start("float32")
    return b.to_bytes(b.op("POW", convolve(b, x, halves(b)), halves(b, (4,))))


@case(webgpu=(1, ["DEQUANTIZE", "ZEROS_LIKE"]))
def float16_weights_in_a_split_graph():
    b, x = start("float32")
    return b.to_bytes(b.op("ZEROS_LIKE", convolve(b, x, halves(b))))


@case(xnnpack=(1, []), qnn_htp=(1, []))
def int8_weights_behind_dequantize():
    b, x = start("float32")
    weights = b.op("DEQUANTIZE", b.constant(np.ones((4, 1, 1, 4)), "int8", scaled(0.1)))
    return b.to_bytes(convolve(b, x, weights))


@case(xnnpack=(1, []), ethos_u85=(0, ["CONV_2D"]))
def dynamic_range_weights():
    b, x = start("float32")
    return b.to_bytes(convolve(b, x, b.constant(np.ones((4, 1, 1, 4)), "int8", scaled(0.1))))


@case(xnnpack=(0, ["CONV_2D", "ZEROS_LIKE"]))
def computed_weights():
    b, x = start("float32")
    return b.to_bytes(convolve(b, x, b.op("ZEROS_LIKE", np.ones((4, 1, 1, 4), np.float32))))


@case(xnnpack=REFUSED, webgpu=REFUSED, qnn_htp=(1, ["Mystery"]), ethos_u65=(0, ["ADD", "Mystery"]))
def unknown_custom_operator():
    b, x = start("float32")
    return b.to_bytes(b.op("custom.Mystery", taken(b, x), dtype="float32", result_shape=x.shape))


@case(ethos_u65=(1, ["MEAN"]))
def dynamic_batch_of_one():
    b, x = start(shape=(None, 8, 8, 4))
    return b.to_bytes(b.op("MEAN", taken(b, x), axis=[3], quantization=SCALE))


@case(ethos_u65=(0, ["ADD"]), xnnpack=(1, []))
def dynamic_height():
    b, x = start(shape=(1, None, 8, 4))
    return b.to_bytes(taken(b, x))


@case(qnn_htp=(1, ["TRANSPOSE_CONV"]))
def dynamic_height_of_one():
    b, x = start("float32", (1, None, 8, 4))
    shape, weights = np.array([1, 2, 16, 4], np.int32), np.ones((4, 3, 3, 4), np.float32)
    return b.to_bytes(b.op("TRANSPOSE_CONV", shape, weights, taken(b, x), stride_h=2, stride_w=2))


@case(
    ethos_u65=(1, []),
    xnnpack=(2, ["PACK", "RESHAPE", "SHAPE", "STRIDED_SLICE"]),
    qnn_htp=(2, ["SHAPE", "STRIDED_SLICE"]),
    webgpu=REFUSED,
)
def shape_chain():
    b, x = start()
    y = taken(b, x)
    batch = b.op("STRIDED_SLICE", b.op("SHAPE", y), begin=[0], end=[1], strides=[1], shrink_axis_mask=1)
    return b.to_bytes(taken(b, b.op("RESHAPE", y, b.op("PACK", batch, np.int32(256), axis=0))))


def computed_sizes(b, x, factors):
    """The last sizes of `x` but one, or all four, each times a factor."""
    first = (4 - len(factors)) // 2
    sizes = b.op("STRIDED_SLICE", b.op("SHAPE", x), begin=[first], end=[4 - first], strides=[1])
    return b.op("MUL", sizes, np.array(factors, np.int32))


@case(ethos_u65=(1, []), webgpu=(1, ["ADD", "RESIZE_NEAREST_NEIGHBOR", "SHAPE"]))
def shape_chain_of_a_resize():
    b, x = start()
    y = taken(b, x)
    return b.to_bytes(b.op("RESIZE_NEAREST_NEIGHBOR", y, computed_sizes(b, y, [2, 2])))


@case(ethos_u65=(2, ["SHAPE", "STRIDED_SLICE"]), webgpu=REFUSED)
def shape_chain_of_a_transposed_convolution():
    b, x = start()
    y, weights = taken(b, x), b.constant(np.ones((4, 3, 3, 4)), "int8", scaled(0.01))
    shape = computed_sizes(b, y, [1, 2, 2, 1])
    return b.to_bytes(b.op("TRANSPOSE_CONV", shape, weights, y, stride_h=2, stride_w=2, quantization=SCALE))


@case(xnnpack=(2, ["IF"]), ethos_u65=(2, ["IF"]), qnn_htp=(2, ["IF"]))
def control_flow():
    def branch():
        inner, given = start()
        return inner.graph(taken(inner, given))

    b, x = start()
    bodies, flag = {"then": branch(), "else": branch()}, b.constant([True])
    y = b.op(
        "IF", flag, taken(b, x), subgraphs=bodies, dtype="int8", result_shape=x.shape, quantization=SCALE
    )
    return b.to_bytes(taken(b, y))


@case(ethos_u65=(1, []))
def dilation_by_batches():
    b, x = start()
    spread = b.op("SPACE_TO_BATCH_ND", x, block_shape=[2, 2], paddings=[(2, 2)] * 2)
    y = integer_convolution(b, spread, padding="VALID")
    return b.to_bytes(b.op("BATCH_TO_SPACE_ND", y, block_shape=[2, 2], crops=[(0, 0)] * 2))


@case(ethos_u65=REFUSED, ethos_u85=(1, []))
def bool_output():
    b, x = start()
    return b.to_bytes(b.op("GREATER", taken(b, x), x))


@case(ethos_u65=REFUSED, xnnpack=(1, []))
def float_hard_swish():
    b, x = start("float32")
    return b.to_bytes(b.op("HARD_SWISH", x))


@case(ethos_u65=REFUSED)
def empty_constant():
    b, x = start("float32", (1,))
    record = _Writer(b.model(b.op("RESHAPE", x, np.zeros(0, np.int32)))).record()
    record["buffers"].append({})
    record["subgraphs"][0]["tensors"][1]["buffer"] = len(record["buffers"]) - 1
    pack(record, file := io.BytesIO())
    return file.getvalue()


@case(
    xnnpack=(1, []),
    qnn_htp=REFUSED,
    ethos_u85=(1, []),
    ethos_u65=(1, ["ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE"]),
)
def resource_variable():
    b, x = start()
    handle = b.op("VAR_HANDLE", shared_name="state", container="", result_shape=())
    y = b.op(
        "ADD",
        x,
        b.op("READ_VARIABLE", handle, dtype="int8", result_shape=x.shape, quantization=SCALE),
        quantization=SCALE,
    )
    b.multi("ASSIGN_VARIABLE", 0, handle, y)
    return b.to_bytes(taken(b, y))


@case(xnnpack=(2, ["GATHER", "GATHER"]), ethos_u65=(3, ["GATHER", "GATHER"]))
def islands_on_two_branches():
    """LiteRT advances both branches together. Vela finishes one before it starts the other."""
    b, x = start()
    first, second = (taken(b, taken(b, left(b, taken(b, x)))) for _ in range(2))
    return b.to_bytes(first, second)


@case(ethos_u65=(2, ["GATHER", "GATHER"]))
def islands_that_meet():
    """Vela delays the first until it is beside the second."""
    b, x = start()
    return b.to_bytes(b.op("ADD", left(b, taken(b, x)), left(b, taken(b, x)), quantization=SCALE))


@case(ethos_u65=(3, ["GATHER", "GATHER"]))
def islands_that_are_concatenated():
    """Each is copied into the result as soon as it is ready, which keeps them apart."""
    b, x = start()
    return b.to_bytes(b.op("CONCATENATION", left(b, taken(b, x)), left(b, taken(b, x)), axis=3))


@case(ethos_u65=(1, ["GATHER", "GATHER"]))
def heads_and_tails_move_aside():
    b, x = start()
    return b.to_bytes(taken(b, left(b, x)), left(b, taken(b, x)), taken(b, x))


@case(ethos_u65=(1, ["GATHER", "GATHER"]))
def reshape_between_cpu_operators():
    b, x = start()
    return b.to_bytes(left(b, b.op("RESHAPE", left(b, x), shape=[1, 8, 4, 8])))


@case(qnn_htp=(2, ["ZEROS_LIKE"]), xnnpack=(1, ["ZEROS_LIKE"]))
def tail_in_the_middle_of_the_file():
    b, x = start("float32")
    y = taken(b, x)
    return b.to_bytes(b.op("ZEROS_LIKE", y), taken(b, y))


@case(webgpu=(1, ["ADD", "ZEROS_LIKE"]))
def only_the_largest_partition():
    b, x = start("float32")
    return b.to_bytes(taken(b, taken(b, b.op("ZEROS_LIKE", taken(b, x)))))


every_case = pytest.mark.parametrize(
    ("build", "target"), CASES, ids=lambda each: getattr(each, "__name__", each)
)


@every_case
def test_the_simulator_gives_the_verdict(build, target):
    result = outline(load(build()), load_profile(target, "tflite"))
    found = (len(result.partitions), sorted(each.op for each in result.cpu)) if result.loads else REFUSED
    assert found == CASES[build, target]


@pytest.fixture(scope="module")
def toolchains():
    with ExitStack() as stack:
        opened = {}

        def of(target):
            if target not in opened:
                tool = load_profile(target, "tflite").toolchain
                is_here = is_installed(tool.adapter, tool.options)
                opened[target] = is_here and stack.enter_context(open_toolchain(tool.adapter, tool.options))
            return opened[target] or pytest.skip(f"no toolchain for {target}")

        yield of


@every_case
def test_the_toolchain_gives_the_verdict(build, target, toolchains):
    data = build()
    real, nodes = place_or_skip(toolchains(target), data), load(data).graph.nodes
    ops = {node.order: node.op_type for node in nodes}
    found = (real.partitions, sorted(ops[each.index] for each in real.cpu)) if real.loads else REFUSED
    assert found == CASES[build, target], real.error


@pytest.mark.parametrize(
    ("build", "target"),
    [
        (shape_chain, "ethos-u65"),
        (shape_chain, "xnnpack"),
        (dilation_by_batches, "ethos-u65"),
        (float16_weights_of_a_refused_operator, "xnnpack"),
    ],
)
def test_a_window_around_any_node_gives_the_same(build, target):
    model = load(build())
    plan = LivePlan(outline(model, load_profile(target, "tflite")))
    for node in model.graph.nodes:
        plan.verdicts |= plan.revised([], [node], [], nullcontext)
    assert (
        sorted(node.op for node in model.graph.nodes if plan.verdict(node).penalty) == CASES[build, target][1]
    )


def test_unpacked_sparse_weights_are_constants_to_xnnpack():
    b, x = start("float32")
    weights = b.op("DEQUANTIZE", b.op("DENSIFY", np.ones((4, 1, 1, 4), np.float16)))
    result = outline(b.model(convolve(b, x, weights)), load_profile("xnnpack", "tflite"))
    assert (len(result.partitions), result.cpu) == (1, [])
