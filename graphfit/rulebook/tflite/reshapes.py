"""Operators that change a shape and nothing else."""

from graphfit.formats.tflite.ordering import COPY_MARK
from graphfit.formats.tflite.shapes import setting, slice_key
from graphfit.graph import Node, Tensor
from graphfit.graph.views import data_of, keeps_scale
from graphfit.rewrite import Builder, Proposal, Replace
from graphfit.rewrite.axes import reshape, shape_of
from graphfit.rulebook.tflite._declare import exact

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
# These keep the order of the values whenever they keep their number.
COUNTED = ("PACK", "UNPACK", "CONCATENATION", "SPLIT", "SPLIT_V", "BROADCAST_TO", "TILE", "SLICE")
MAX_SHAPE_READERS = 256
PADS = ("PAD", "PADV2", "MIRROR_PAD")


@exact("tflite-constant-reshape", root=(*RESHAPES, *COUNTED, *PADS, "TRANSPOSE", "STRIDED_SLICE"))
def constant_reshape(node: Node, build: Builder) -> Proposal:
    """Replace operators that only change a shape by one RESHAPE to a constant shape, or by nothing.

    This covers SQUEEZE, EXPAND_DIMS, a RESHAPE whose shape is computed from SHAPE, a slice that keeps
    everything, a PAD of nothing and a TRANSPOSE of axes of size 1. One size may be dynamic: it becomes -1, so
    the model can still be resized. It does not apply where two sizes are dynamic, or the quantisation
    changes.
    """
    if not _only_reshapes(node):
        return None
    source = data_of(node)
    while source.producer is not None and _only_reshapes(source.producer):
        source = data_of(source.producer)
    shape = shape_of(node.output)
    is_plain = node.op == "RESHAPE" and source is node.inputs[0] and node.inputs[-1].is_stored
    if is_plain and source.shape != shape:
        return None
    if source is node.inputs[0] and source.shape == shape and _needs_a_producer(node, source):
        return None
    return reshape(build, source, shape)


@exact("tflite-drop-shape", root="SHAPE")
def drop_shape(node: Node, build: Builder) -> Proposal:
    """Give a constant shape to every RESHAPE that a dynamic SHAPE feeds, so that the SHAPE can go.

    Each needs all of its sizes but one to be static.
    """
    pending, reshapes = [node.output], {}
    seen: set[Node] = set()
    while pending and len(seen) < MAX_SHAPE_READERS:
        sizes = pending.pop()
        for reader in (reader for reader in sizes.consumers if reader not in seen):
            seen.add(reader)
            if reader.op == "RESHAPE" and reader.inputs[0] is not sizes and _only_reshapes(reader):
                reshapes[reader.output] = reshape(build, reader.inputs[0], shape_of(reader.output))
            elif all(output.dtype == sizes.dtype for output in reader.outputs):
                pending += reader.outputs
    return Replace(reshapes) if reshapes else None


def _needs_a_producer(node: Node, source: Tensor) -> bool:
    return node.op == "RESHAPE" and node.output.is_output and (source.producer is None or source.is_output)


def _only_reshapes(node: Node) -> bool:
    if node.op not in (*RESHAPES, *COUNTED, *PADS, "TRANSPOSE", "STRIDED_SLICE") or len(node.outputs) != 1:
        return False
    data, shape = data_of(node), node.output.shape
    if data.shape is None or shape is None or node.is_constant or not keeps_scale(node):
        return False
    if node.op in RESHAPES:
        return True
    if node.output.name.endswith(COPY_MARK):
        return False
    if node.op in ("PACK", "CONCATENATION"):
        return len(node.inputs) == 1 and node.attrs.get("fused_activation_function", "NONE") == "NONE"
    if not all(tensor.is_constant for tensor in node.inputs if tensor and tensor is not data):
        return False
    if node.op in PADS:
        return not any(setting(node, "paddings"))
    if node.op == "TRANSPOSE":
        longer = [axis % data.rank for axis in setting(node, "perm") if data.shape[axis] != 1]
        return longer == sorted(longer)
    if [size for size in data.shape if size != 1] != [size for size in shape if size != 1]:
        return False
    if node.op == "STRIDED_SLICE":
        slices = [part for part in slice_key(node) if isinstance(part, slice)]
        is_whole = data.is_static or all(part == slice(None, None, 1) for part in slices)
        return is_whole and all(part.step > 0 for part in slices)
    if data.is_static:
        return True
    return node.op == "SLICE" and not any(setting(node, "begin"))
