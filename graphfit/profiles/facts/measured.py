"""Facts that the probe needs to tell what ONNX toolchains take from what they refuse."""

from __future__ import annotations

import math
import string

from graphfit.graph import Node
from graphfit.graph.axes import permutation
from graphfit.graph.windows import Sweep, window_of
from graphfit.profiles.facts import fact

USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


@fact
def einsum_form(node: Node) -> str:
    """The equation: with its letters renamed a, b, c, ... in order of appearance, and without spaces."""
    equation = str(node.attrs.get("equation", "")).replace(" ", "")
    letters = dict.fromkeys(filter(str.isalpha, equation))
    return equation.translate(str.maketrans(dict(zip(letters, string.ascii_letters, strict=False))))


@fact
def axis_order(node: Node) -> str:
    """The order of axes: a Transpose's, as one word such as "0231"."""
    return "".join(map(str, permutation(node)))


@fact
def changed_axes(node: Node) -> list[int] | None:
    """The axes along which the output's size differs from the first input's."""
    before, after = node.inputs[0].dims, node.output.dims
    if len(before) != len(after):
        return None
    return [axis for axis, (old, new) in enumerate(zip(before, after, strict=True)) if old != new]


@fact
def whole_scales(node: Node) -> bool:
    """Whether each size of the output is a whole multiple of the input's."""
    return all(
        old and new % old == 0 for old, new in zip(node.inputs[0].dims, node.output.dims, strict=False)
    )


@fact
def scales_match_sizes(node: Node) -> bool:
    """Whether a Resize's scales give the output's sizes with no rounding. True if it has no scales."""
    before, after = node.inputs[0].dims, node.output.dims
    scaled = zip(node.attrs.get("axes") or range(len(before)), node.arg("scales") or (), strict=False)
    return all(math.isclose(before[axis] * scale, after[axis], rel_tol=1e-5) for axis, scale in scaled)


@fact
def nearest_rounding(node: Node) -> str | None:
    """The rounding of a nearest Resize: its `nearest_mode`, in the one mode that uses it."""
    return node.attrs.get("nearest_mode") if node.attrs.get("mode") == "nearest" else None


@fact
def pad_reaches_across(node: Node) -> bool:
    """Whether a Pad adds as much as the input's own size, or more, on one side of an axis."""
    borders = zip(node.inputs[0].dims, *node.graph.dialect.views.pad_amounts(node), strict=True)
    return any(max(begin, end) >= max(size, 1) for size, begin, end in borders)


@fact
def even_border(node: Node) -> bool:
    """Whether explicit padding is the same at both ends of each axis."""
    pads = list(node.arg("pads") or ())
    return pads[: len(pads) // 2] == pads[len(pads) // 2 :]


def _sweeps(node: Node) -> list[tuple[int, Sweep]]:
    """For each spatial axis: the output's size, and the windows as they are declared."""
    return list(zip(node.output.dims[2:], window_of(node).declared_sweeps(), strict=False))


def _rounded_up(sweep: Sweep) -> int:
    return sweep.count + bool((sweep.padded_size - sweep.span) % sweep.stride)


@fact
def has_partial_window(node: Node) -> bool:
    """Whether `ceil_mode` gives a pool a last window that runs past its padding."""
    return not window_of(node).is_same_padded and any(size > sweep.count for size, sweep in _sweeps(node))


@fact
def skips_last_window(node: Node) -> bool:
    """Whether a pool with `ceil_mode` leaves out a last window that would start beyond the input."""
    if not node.attrs.get("ceil_mode"):
        return False
    if window_of(node).is_same_padded:
        return any(sweep.shortfall < 0 for _, sweep in _sweeps(node))
    return any(size < _rounded_up(sweep) for size, sweep in _sweeps(node))


@fact
def windows_outspan_input(node: Node) -> bool:
    """Whether a pool's windows, from the first to the last, span more than its input."""
    return any((count - 1) * sweep.stride + sweep.span > sweep.size for count, sweep in _sweeps(node))


@fact
def has_padding(node: Node) -> bool:
    """Whether a pool names pads, or comes by some through `auto_pad` or `ceil_mode`."""
    return any(node.attrs.get("pads") or ()) or windows_outspan_input(node)


@fact
def window_exceeds_input(node: Node) -> bool:
    """Whether a pool's window is wider than its padded input, on any axis."""
    return not window_of(node).is_same_padded and any(sweep.count < 1 for _, sweep in _sweeps(node))


@fact
def starts_window_outside(node: Node) -> bool:
    """Whether rounding up gives a pool a last window that starts beyond the input, be it left out or not."""
    if not node.attrs.get("ceil_mode") or window_of(node).is_same_padded:
        return False
    return any((_rounded_up(s) - 1) * s.stride >= s.size + s.begin for _, s in _sweeps(node))


def _resized(node: Node) -> list[tuple[int, int]]:
    """Each size that changes, before and after. With aligned corners, the gaps between pixels count."""
    spare = node.attrs.get("coordinate_transformation_mode") == "align_corners"
    pairs = zip(node.inputs[0].dims, node.output.dims, strict=False)
    return [(old - spare, new - spare) for old, new in pairs if old != new]


@fact
def largest_growth(node: Node) -> int:
    """The most times that a Resize enlarges an axis, rounded up."""
    return max((math.ceil(new / old) for old, new in _resized(node) if old), default=1)


@fact
def flips_last_axis(node: Node) -> bool:
    """Whether a Slice does nothing but turn the last axis round."""
    data, axes = node.inputs[0], node.arg("axes") or range(len(node.arg("steps") or ()))
    steps = {
        axis % data.rank: step for axis, step in zip(axes, node.arg("steps") or (), strict=False) if step != 1
    }
    return steps == {data.rank - 1: -1} and data.dims == node.output.dims


@fact
def whole_ratios(node: Node) -> bool:
    """Whether a Resize enlarges or shrinks each axis by a whole factor."""
    return all(min(pair) > 0 and max(pair) % min(pair) == 0 for pair in _resized(node))


@fact
def stretched_inputs(node: Node) -> list[int]:
    """The positions of the inputs that are broadcast to the output's size."""
    return [index for index, tensor in enumerate(node.inputs) if tensor.size < node.output.size]


@fact
def broadcasts_batch(node: Node) -> bool:
    """Whether both factors of a matrix product have batch axes, and those differ."""
    left, right = (tensor.dims[:-2] for tensor in node.inputs[:2])
    return bool(left and right) and left != right


@fact
def gemm_bias(node: Node) -> str:
    """The shape of Gemm's C against the result: "none", "row", "full", "column" or "scalar"."""
    bias = node.input(2)
    if bias is None:
        return "none"
    rows, columns = (1, 1, *bias.dims)[-2:]
    if columns == node.output.dim(1):
        return "row" if rows == 1 else "full"
    return "scalar" if rows == 1 else "column"


@fact
def scale_form(node: Node) -> str:
    """The form of its scale against the normalised axes: "exact", "padded" with 1s, "smaller" or "larger"."""
    normalized, scale = node.inputs[0].dims[node.attrs.get("axis", -1) :], node.inputs[1]
    if scale.dims == normalized:
        return "exact"
    if math.prod(scale.dims[: -len(normalized)]) > 1:
        return "larger"
    return "padded" if scale.size == math.prod(normalized) else "smaller"


@fact
def gate_functions(node: Node) -> str:
    """The choice of gate functions: "absent", "usual" (the defaults, spelled out) or "other"."""
    usual = USUAL_ACTIVATIONS.get(node.op, [])
    given = [name.lower() for name in node.attrs.get("activations") or ()]
    return "absent" if not given else "usual" if given in (usual, usual * 2) else "other"


@fact
def has_empty_tensor(node: Node) -> bool:
    """Whether the first input or an output has no elements, or another input that is not a constant."""
    tensors = node.inputs[:1] + [tensor for tensor in node.inputs if not tensor.is_constant] + node.outputs
    return any(0 in (tensor.shape or ()) for tensor in tensors)
