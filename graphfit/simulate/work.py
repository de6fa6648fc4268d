"""What a step has to compute and move, and how long that takes by a profile's figures."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

from graphfit.graph import Node, Tensor, Unknown
from graphfit.profiles.cost import Cost
from graphfit.simulate.crossings import size_of
from graphfit.simulate.plan import Plan

ONLY_RELABEL = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Shape")
ONLY_MOVE = (
    *("Concat", "DepthToSpace", "Expand", "Gather", "Pad", "Slice", "SpaceToDepth", "Split", "Tile"),
    *("Transpose", "PACK", "SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "UNPACK"),
)
UNPACKING = ("Cast", "DENSIFY", "DEQUANTIZE", "DequantizeLinear")
# Accelerators apply these as the layer before writes its result.
FUSED = ("BatchNormalization", "Clip", "LeakyRelu", "Relu")
LAYERS = ("Add", "Conv", "ConvTranspose", "Gemm", "MatMul", *FUSED)
# Their parts are written in place, or read where they are.
IN_PLACE = ("Concat", "Split", "SPLIT", "SPLIT_V")
# These go over their data about three times.
SEVERAL_PASSES = ("PRelu", "Softmax", "SOFTMAX")
FLOAT_BYTES = 2  # The figures are per byte of float16, in which accelerators hold floats.


class Work(NamedTuple):
    macs: int = 0
    channels: tuple[int, int] | None = None  # Of one group of a layer: those that it reads and writes.
    elements: int = 0  # Of the activations read and written.
    weights: int = 0
    width: int = 4  # The bytes of one activation.
    is_integer: bool = False
    only_moves: bool = False
    passes: int = 1  # Of the accelerator over the elements.
    strides: tuple[int, ...] = ()
    is_fused: bool = False  # It takes no time of its own on the accelerator.


def planned_work(plan: Plan, step: Node) -> Work:
    sized = as_run(step)
    return work_of(step, plan.macs(step)) if sized is step else work_of(sized, macs_of(sized))


def as_run(node: Node) -> Node:
    """LiteRT runs a model with open sizes at those that its file stores."""
    if node.graph.dialect.format != "tflite" or all(t.is_static for t in (*node.inputs, *node.outputs) if t):
        return node
    from graphfit.simulate.lowerings.litert import as_loaded

    return as_loaded(node)


def macs_of(node: Node) -> int | None:
    with suppress(Unknown):
        return node.graph.dialect.macs(node)
    return None


def work_of(step: Node, macs: int | None) -> Work:
    """What depends on a dynamic size counts as nothing."""
    if step.kind in ONLY_RELABEL:
        return Work()
    fed = [tensor for tensor in step.inputs if tensor.name and not tensor.is_constant]
    # Weights are unpacked once, as the model is loaded.
    is_unpacking = not fed and step.op_type in UNPACKING
    data = next(iter(fed or step.outputs or step.inputs), None)
    if data is None or data.dtype is None or is_unpacking:
        return Work(macs or 0, is_fused=is_unpacking)
    written = sum(map(_elements, step.outputs))
    only_moves = step.kind in ONLY_MOVE
    # A compiler that reads QDQ nodes as notes leaves float tensors that are stored as bytes.
    is_noted = data.is_float and all(tensor.quantization for tensor in (*fed, *step.outputs[:1]))
    return Work(
        macs or 0,
        _channels(step) if macs else None,
        2 * written if only_moves else written + sum(map(_elements, fed)),
        sum(_elements(tensor) for tensor in step.inputs if tensor.is_constant) if macs else 0,
        1 if is_noted else data.dtype.itemsize,
        is_noted or data.dtype.kind in "iub",
        only_moves,
        0 if step.kind in IN_PLACE else 3 if step.kind in SEVERAL_PASSES else 1,
        tuple(step.attrs.get("strides") or ()) if step.op == "Conv" else (),
        step.kind in FUSED and data.only_consumer is step and data.made_by(*LAYERS) is not None,
    )


def _elements(tensor: Tensor) -> int:
    return tensor.size if tensor.name and size_of(tensor) else 0


def _channels(step: Node) -> tuple[int, int] | None:
    try:
        if step.op == "Conv":
            filters, depth = step.inputs[1].dims[:2]
            return depth, filters // step.attrs.get("group", 1)
        if step.op in ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
            return step.inputs[1].dim(-1), step.inputs[1].dim(0)
        if step.op in ("MatMul", "Gemm", "BATCH_MATMUL"):
            return step.inputs[0].dim(-1), step.output.dim(-1)
    except Unknown:
        return None
    return (1, 1) if step.op == "DEPTHWISE_CONV_2D" else None


def accelerator_ms(work: Work, cost: Cost) -> float:
    if work.is_fused:
        return 0
    width = work.width if work.is_integer else min(work.width, FLOAT_BYTES)
    if not work.macs:
        rate = cost.elementwise_gb_per_s or cost.accelerator_gb_per_s
        return cost.launch_us / 1e3 + work.passes * work.elements * width / rate / 1e6
    rate = cost.accelerator_gmacs
    if work.channels == (1, 1):
        rate = cost.depthwise_gmacs or rate
    elif work.channels:
        for count, block in zip(work.channels, (cost.input_block, cost.output_block), strict=True):
            rate *= count / (count + -count % block)
    for stride in work.strides:
        if stride > (longest := cost.longest_stride or stride):
            rate *= max(part for part in range(1, longest + 1) if stride % part == 0) / stride
    if work.is_integer:
        rate *= cost.integer_speedup / min(width, 2)
    activations = work.elements * width / cost.accelerator_gb_per_s
    weights = work.weights * (1 if work.is_integer else width) / (cost.weights_gb_per_s or math.inf)
    # Whichever is slower, the arithmetic or the memory, sets the time.
    return cost.launch_us / 1e3 + max(work.macs / rate, activations + weights) / 1e6


def cpu_ms(work: Work, cost: Cost) -> float:
    gmacs = (work.is_integer and cost.cpu_integer_gmacs) or cost.cpu_gmacs
    gelements = (work.is_integer and cost.cpu_integer_gelements) or cost.cpu_gelements
    arithmetic = work.macs / gmacs
    if gelements and not (work.macs or work.only_moves):
        arithmetic = work.elements / gelements
    return cost.cpu_launch_us / 1e3 + max(arithmetic, work.elements * work.width / cost.cpu_gb_per_s) / 1e6
