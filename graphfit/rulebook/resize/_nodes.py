"""Read a resize as taps, and write taps as a resize."""

from collections.abc import Iterable
from dataclasses import replace

from graphfit.graph import Node, Tensor, Unknown
from graphfit.graph.views import Sampling, Stretch
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import accepted_form
from graphfit.rulebook.resize._shared import Taps, taps_of

RESIZES = ("Resize", "Upsample", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


def resized_axes(node: Node, *, exactly: bool = True) -> dict[int, Taps]:
    """The taps of each axis that changes."""
    views, data = node.graph.dialect.views, node.inputs[0]
    sampling = views.sampling(node)
    if sampling.mode != "nearest" and not data.is_float and (exactly or not data.quantization):
        raise Unknown("runtimes round interpolated integers in different ways")
    taps = {axis: taps_of(sampling, stretch) for axis, stretch in views.stretches(node).items()}
    return {axis: taps[axis] for axis in sorted(taps) if not taps[axis].is_identity()}


def is_image_resize(data: Tensor, axes: Iterable[int]) -> bool:
    """Runtimes interpolate only the height and width of an image."""
    return data.rank == 4 and set(axes) <= set(data.graph.dialect.views.spatial_axes(4))


def plain_taps(sampling: Sampling, wanted: Taps) -> Taps:
    return taps_of(sampling, Stretch.between(wanted.old, wanted.new))


def accepted_resize(
    build: Builder, data: Tensor, axes: dict[int, Taps], samplings: Iterable[Sampling]
) -> Tensor | None:
    views, sizes = build.graph.dialect.views, {axis: taps.new for axis, taps in axes.items()}
    return accepted_form(build, (form for s in samplings for form in views.resizes(build, data, sizes, s)))


def equal_resize(build: Builder, data: Tensor, axes: dict[int, Taps], like: Node) -> Tensor | None:
    """One resize that has these taps and that the target takes. It is cubic only if `like` is."""
    views = build.graph.dialect.views
    own = views.sampling(like)
    modes = ("nearest", "linear", own.mode) if data.is_float and is_image_resize(data, axes) else ("nearest",)
    samplings = (replace(s, cubic_a=own.cubic_a) for s in views.samplings if s.mode in modes)
    equal = (s for s in samplings if all(taps.equals(plain_taps(s, taps)) for taps in axes.values()))
    return accepted_resize(build, data, axes, equal)
