"""1-D and 3-D convolutions as 2-D ones."""

from dataclasses import replace
from typing import Any

from graphfit.graph import Node, Tensor
from graphfit.graph.windows import Conv
from graphfit.rewrite import Builder, Proposal, rule
from graphfit.rewrite.axes import combine, cut, pad
from graphfit.rulebook.convolution._convs import plain_filters


def _with_height(build: Builder, tensor: Tensor) -> Tensor:
    maker = tensor.made_by("DequantizeLinear")
    if (
        maker
        and tensor.is_constant
        and maker.attrs.get("axis", 1) in (0, 1)
        and not maker.attrs.get("block_size")
    ):
        return build.again(maker, _with_height(build, maker.inputs[0]), *maker.inputs[1:])
    return build.reshape(tensor, [*tensor.dims[:2], 1, tensor.dim(2)])


@rule("conv-1d-as-2d", root=("Conv", "ConvTranspose"), cures_only=True)
def conv_1d_as_2d(conv: Node, build: Builder) -> Proposal:
    """Do a 1-D Conv or ConvTranspose as a 2-D one on an image of height 1.

    Only Reshapes are added, and those between neighbouring layers then merge. It needs static sizes.
    """
    if conv.inputs[0].rank != 3:
        return None
    neutral = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}
    changes: dict[str, Any] = {
        name: [value, conv.attrs[name][-1]] for name, value in neutral.items() if conv.attrs.get(name)
    }
    if pads := conv.attrs.get("pads"):
        changes["pads"] = [0, pads[0], 0, pads[1]]
    image, weights = (_with_height(build, tensor) for tensor in conv.inputs[:2])
    return build.reshape(build.again(conv, image, weights, *conv.inputs[2:], **changes), conv.output.dims)


@rule("conv-3d-as-2d", root="Conv", cures_only=True)
def conv_3d_as_2d(node: Node, build: Builder) -> Proposal:
    """Do a 3-D Conv as a sum of 2-D ones, one for each plane of the kernel.

    Depth moves into the batch. Each plane of the kernel convolves the frames that it meets.

    It needs static sizes and plain constant weights.
    """
    conv, data = Conv.of(node), node.inputs[0]
    if data.rank != 5:
        return None
    (depth, *plane), weights = conv.sweeps(), plain_filters(conv)
    batch, channels, _, height, width = data.dims
    stack = build.reshape(data, [batch, channels, depth.size, height * width])
    frames = pad(build, build.transpose(stack, [0, 2, 1, 3]), [depth.begin, 0, 0], [depth.end, 0, 0])
    terms = []
    for index in range(depth.kernel):
        met = build.reshape(
            cut(build, frames, {1: depth.tap(index)}), [batch * depth.count, channels, height, width]
        )
        terms.append(conv.emit(build, met, plane, weights[:, :, index]))
        conv = replace(conv, bias=None)
    total = combine(build, "Add", terms)
    stack = build.reshape(total, [batch, depth.count, len(weights), total.dim(2) * total.dim(3)])
    return build.reshape(build.transpose(stack, [0, 2, 1, 3]), node.output.dims)
