"""Write PACK as CONCATENATION.

It does not apply where an input has another scale than the output, since the operator then rescales.
"""

from graphfit.graph import Node, Tensor
from graphfit.graph.views import keeps_scale
from graphfit.rewrite import Builder, Proposal
from graphfit.rewrite.axes import accepted_form, join, reshape, shape_of, with_size
from graphfit.rulebook.tflite._declare import cure


@cure("tflite-pack-to-concatenation", root="PACK")
def pack_to_concatenation(node: Node, build: Builder) -> Proposal:
    if node.is_constant or not keeps_scale(node, node.inputs):
        return None
    shape = shape_of(node.output)
    axis = node.attrs["axis"] % len(shape)

    def side_by_side() -> Tensor | None:
        # Packing is concatenation along the next axis, which spares a rank and a reshape of each input.
        return reshape(build, join(build, node.inputs, axis), shape) if axis < len(shape) - 1 else None

    def on_new_axis() -> Tensor:
        return join(
            build, [reshape(build, tensor, with_size(shape, axis, 1)) for tensor in node.inputs], axis
        )

    return accepted_form(build, (side_by_side, on_new_axis))
