"""Even out the channels of an activation, by moving a scale for each into the layers that read it.

relu(x / s) = relu(x) / s for a positive s, and a layer with its input weights times s undoes the division,
so the model computes the same. An outlying channel then no longer sets the one scale that all share.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array, Model, Node, Tensor
from graphfit.preprocessing.arrays import Feed
from graphfit.quantization.constants import (
    as_filters,
    as_stored,
    channel_axis,
    is_plain_layer,
    owns_constants,
    set_constants,
)
from graphfit.quantization.observation import observe

KEEP_SCALE = ("Relu", "LeakyRelu", "RELU", "LEAKY_RELU")
POOLS = ("MaxPool", "MAX_POOL_2D")
#: A channel that is quiet in the samples may not be so on other data, so it is raised at most this much.
LARGEST_GAIN = 16
NORM_SCALE_STEPS = 255


@dataclass(frozen=True)
class Link:
    """A tensor whose channels `source` can scale, and that only `readers` see."""

    source: Node
    readers: list[Node]


def equalize(model: Model, feeds: Sequence[Feed], untouched: Collection[str]) -> int:
    """Gives the number of tensors that were evened out."""
    links = [link for node in model.graph.nodes if (link := _link(node, untouched))]
    if not links:
        return 0
    peaks = [np.zeros(1)] * len(links)
    for values in observe(
        model, (link.readers[0].inputs[0].name for link in links), feeds, "Measuring channels"
    ):
        for index, link in enumerate(links):
            reader = link.readers[0]
            rows = np.moveaxis(np.abs(values[reader.inputs[0].name]), channel_axis(reader), 0)
            peaks[index] = np.maximum(peaks[index], rows.max(tuple(range(1, rows.ndim))))
    changed: dict[Tensor, Array] = {}
    for link, peak in zip(links, peaks, strict=True):
        if np.isfinite(peak).all() and peak.any():
            _move_scales(link, peak, changed)
    set_constants(model, changed)
    return len(links)


def _link(source: Node, untouched: Collection[str]) -> Link | None:
    is_norm = source.op == "LayerNormalization" and owns_constants(source) and source.inputs[1].rank == 1
    if not (is_norm or is_plain_layer(source)) or source.name in untouched or not source.output.is_static:
        return None
    axis = channel_axis(source)
    channels = source.output.dims[axis]
    if _saturates(source) or (
        is_norm and any(each.dims != (channels,) for each in source.inputs[1:] if each)
    ):
        return None
    pending, readers = [source.output], []
    for tensor in pending:
        if tensor.is_output:
            return None
        for node in tensor.consumers:
            keeps_rows = node.kind == "Reshape" and axis == -1 and (node.output.shape or (0,))[-1] == channels
            is_pool = node.op in POOLS and channel_axis(node) == axis and not _saturates(node)
            # A norm's scale may change its sign on the way.
            keeps_channels = (node.op in KEEP_SCALE or is_pool) and not is_norm
            if node.graph is not source.graph or node.name in untouched:
                return None
            if is_plain_layer(node) and channel_axis(node) == axis:
                readers.append(node)
            elif keeps_rows or keeps_channels:
                pending.append(node.output)
            else:
                return None
    return Link(source, readers) if readers else None


def _saturates(node: Node) -> bool:
    return node.attrs.get("fused_activation_function", "NONE") not in ("NONE", "RELU")


def _move_scales(link: Link, peaks: Array, changed: dict[Tensor, Array]) -> None:
    def current(tensor: Tensor) -> Array:
        return changed[tensor] if tensor in changed else tensor.array()

    filters = [as_filters(node, current(node.inputs[1])) for node in link.readers]
    scales = np.maximum(peaks / peaks.max(), 1 / LARGEST_GAIN**2)
    if any(each.shape[2] > 1 for each in filters):
        # The activations and the weights share the difficulty.
        scales = np.sqrt(
            scales / np.max([_input_peaks(each) for each in filters], 0).clip(min=1 / LARGEST_GAIN)
        )
    scales = np.maximum(scales / scales.max(), 1 / LARGEST_GAIN)
    source, weights = link.source, link.source.inputs[1]
    if source.op == "LayerNormalization":
        # Its scales are stored in bytes, so they are put on that grid, and the readers take the remainder.
        gains = current(weights)
        step = max(np.abs(gains / scales).max(), np.finfo(np.float32).tiny) / NORM_SCALE_STEPS
        stored = np.where(gains != 0, np.round(np.abs(gains / scales) / step).clip(min=1) * step, 0)
        changed[weights], scales = stored, np.divide(gains, stored, out=scales, where=gains != 0)
    else:
        own = as_filters(source, current(weights))
        changed[weights] = as_stored(source, own / scales.reshape(*own.shape[:2], 1, 1).astype(np.float32))
    if bias := source.input(2):
        changed[bias] = current(bias) / scales
    for node, each in zip(link.readers, filters, strict=True):
        changed[node.inputs[1]] = as_stored(
            node, each * scales.reshape(len(each), 1, -1, 1).astype(np.float32)
        )


def _input_peaks(filters: Array) -> Array:
    """For each input channel, its largest weight as a share of that filter's largest."""
    sizes = np.abs(filters).max(3)
    return np.asarray((sizes / sizes.max(2, keepdims=True).clip(min=1e-30)).max(1).ravel())
