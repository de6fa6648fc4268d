"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR in the modes and forms that a target has."""

from functools import partial
from typing import Any

import numpy as np

from graphfit.formats.tflite.operators import RESIZES
from graphfit.graph import Array, Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, Skip
from graphfit.rewrite.axes import accepted_form
from graphfit.rulebook.resize._shared import Sampling, Stretch, Taps, taps_of
from graphfit.rulebook.tflite._declare import approximate, cure
from graphfit.rulebook.tflite._moves import MAX_INDICES, MAX_MATRIX_SIZE, keeps_scale, mix, take

COORDINATES: dict[str, dict[str, Any]] = {
    "asymmetric": {},
    "half_pixel": {"half_pixel_centers": True},
    "align_corners": {"align_corners": True},
}
MODES = [(op, coordinates) for op in RESIZES for coordinates in COORDINATES]
Mode = tuple[str, str]


def _mode(node: Node) -> Mode:
    corners, centres = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    if (corners and centres) or not keeps_scale(node) or node.is_constant:
        raise Unknown(f"{node.name} mixes modes or scales")
    return node.op, "align_corners" if corners else "half_pixel" if centres else "asymmetric"


def _taps(mode: Mode, old: int, new: int) -> Taps:
    op, coordinates = mode
    if not 0 < new <= MAX_INDICES or old < 1:
        raise Unknown("the image is empty or too large")
    if op == "RESIZE_BILINEAR":
        return taps_of(Sampling("linear", coordinates), Stretch.between(old, new))
    # In float32 and in LiteRT's order, which decides the pixel where a coordinate falls on a border.
    corners = coordinates == "align_corners"
    scale = (
        np.float32(old - 1) / np.float32(new - 1)
        if corners and new > 1
        else np.float32(old) / np.float32(new)
    )
    where = (np.arange(new, dtype=np.float32) + np.float32(0.5 * (coordinates == "half_pixel"))) * scale
    return Taps.picking(old, np.floor(where.astype(np.float64) + 0.5 * corners))


def _image_taps(node: Node, mode: Mode) -> list[Taps]:
    return [_taps(mode, node.inputs[0].dim(axis), node.output.dim(axis)) for axis in (1, 2)]


def _resize(build: Builder, data: Tensor, mode: Mode, size: tuple[int, ...]) -> Tensor:
    return build.op(mode[0], data, size=size, **COORDINATES[mode[1]])


def _size(node: Node) -> tuple[int, int]:
    return node.output.dim(1), node.output.dim(2)


@cure("tflite-equal-resize", root=RESIZES)
def equal_resize(node: Node, build: Builder) -> Proposal:
    """Use another mode of resize that reads exactly the same pixels, or several doublings for a larger
    factor.

    Nearest-neighbour enlargement by a whole factor, for one, is the same with and without
    `half_pixel_centers`. Quantised bilinear resizes are left alone.
    """
    mode, data = _mode(node), node.inputs[0]
    wanted = _image_taps(node, mode)
    if node.op == "RESIZE_BILINEAR" and not data.is_float:
        return None
    others = [m for m in MODES if m != mode and (data.is_float or m[0] == node.op)]
    equal = [m for m in others if all(map(Taps.equals, wanted, _image_taps(node, m)))]

    def doubled() -> Tensor | None:
        factor, plain, result = (
            wanted[0].new // wanted[0].old,
            ("RESIZE_NEAREST_NEIGHBOR", "asymmetric"),
            data,
        )
        repeats = all(taps.picks() == np.arange(taps.old).repeat(factor).tolist() for taps in wanted)
        if factor < 4 or factor & (factor - 1) or not repeats:
            return None
        while result.dim(1) < wanted[0].new:
            result = _resize(build, result, plain, (2 * result.dim(1), 2 * result.dim(2)))
        return result

    return accepted_form(build, [*(partial(_resize, build, data, m, _size(node)) for m in equal), doubled])


def _separated(node: Node, build: Builder, weight_step: float = 1.0) -> Tensor:
    data = node.inputs[0]
    for axis, taps in zip((2, 1), _image_taps(node, _mode(node))[::-1], strict=True):
        if (picks := taps.picks()) is not None:
            data = data if taps.is_identity() else take(build, data, axis, picks)
        elif taps.old * taps.new > MAX_MATRIX_SIZE:
            raise Unknown(f"{data.name} is too large for a matrix")
        else:
            data = mix(build, data, axis, _in_steps(taps.matrix(), weight_step), weight_step)
    return data


def _in_steps(matrix: Array, step: float) -> Array:
    """Rounded along each row's running sum, so that the row still adds up to 1."""
    return matrix if step == 1 else np.diff(np.rint(matrix.cumsum(1) / step), prepend=0) * step


@cure("tflite-resize-by-axis", root=RESIZES)
def resize_by_axis(node: Node, build: Builder) -> Proposal:
    """Resize one axis at a time with other operators, for any size and mode.

    Nearest neighbour becomes copies and slices, bit for bit. A float bilinear resize becomes two
    FULLY_CONNECTED with its interpolation weights; the pixels must be finite. Height and width must be
    static.
    """
    if node.op == "RESIZE_BILINEAR" and not node.output.is_float:
        return Skip("a quantised bilinear resize would round differently")
    return _separated(node, build)


@approximate("tflite-integer-resize-by-axis", root="RESIZE_BILINEAR")
def integer_resize_by_axis(node: Node, build: Builder) -> Proposal:
    """As `tflite-resize-by-axis`, for a quantised bilinear resize. Weights are in 64ths, and each axis rounds
    once.
    """
    return _separated(node, build, 1 / 64) if node.output.quantization else None


@approximate("tflite-nearest-resize-mode", root=RESIZES)
def nearest_resize_mode(node: Node, build: Builder) -> Proposal:
    """Use the mode of resize, among those that the target takes, whose pixel weights are closest to this
    one's.

    That may be other coordinates, or nearest neighbour in place of bilinear. It shifts or roughens the image.
    """
    mode = _mode(node)
    wanted = _image_taps(node, mode)
    others = sorted(
        (other for other in MODES if other != mode),
        key=lambda other: sum(map(Taps.distance, wanted, _image_taps(node, other))),
    )
    return accepted_form(build, [partial(_resize, build, node.inputs[0], m, _size(node)) for m in others])
