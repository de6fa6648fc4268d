"""What LiteRT's delegates see of a node: unpacked weights, default shapes, and custom operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from graphfit.formats.tflite.operators import CUSTOM
from graphfit.formats.tflite.source import default_shape
from graphfit.graph import Graph, Node, Tensor
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, like, lowering, stand_in, whole_graph

if TYPE_CHECKING:
    from graphfit.simulate.plan import Plan

Unpacks = Callable[[Node], bool]
# The custom operators that LiteRT's own resolver has kernels for.
REGISTERED = ("TFLite_Detection_PostProcess", "AudioSpectrogram", "Mfcc", "NumericVerify")


def decided(node: Node, refusals: list[Refusal]) -> Lowered:
    return Lowered([node], [like(node)], refusals=refusals)


def _nothing(node: Node) -> bool:
    return False


def _widens_weights(node: Node) -> bool:
    return node.op == "DEQUANTIZE" and any(t.is_stored and t.type_name == "float16" for t in node.inputs)


def _densifies(node: Node) -> bool:
    return node.op == "DENSIFY" and any(tensor.is_stored for tensor in node.inputs)


def _xnnpack_unpacks(node: Node) -> bool:
    if node.op != "DEQUANTIZE" or len(node.inputs) != 1:
        return _densifies(node)
    (packed,) = node.inputs
    is_static = packed.is_stored or (packed.producer is not None and _densifies(packed.producer))
    return is_static and packed.type_name in ("float16", "int8")


def _as_loaded(tensor: Tensor, unpacks: Unpacks) -> Tensor:
    seen = stand_in(tensor)
    seen.is_constant = tensor.is_stored or (tensor.producer is not None and unpacks(tensor.producer))
    seen.shape = None if tensor.shape is None else default_shape(tensor)
    return seen


def as_loaded(node: Node, unpacks: Unpacks = _nothing) -> Node:
    """The node with the sizes that the file stores for its open ones."""
    seen = {tensor: _as_loaded(tensor, unpacks) for tensor in node.inputs}
    inputs = [seen[tensor] for tensor in node.inputs]
    return like(node, inputs=inputs, outputs=[_as_loaded(tensor, _nothing) for tensor in node.outputs])


def _refusals(node: Node, context: Context, unpacks: Unpacks) -> list[Refusal]:
    return context.support.refusals(as_loaded(node, unpacks))


def _viewed(node: Node, context: Context, unpacks: Unpacks) -> Lowered | None:
    is_plain = all(tensor.is_static for tensor in (*node.inputs, *node.outputs) if tensor)
    if is_plain and not any(tensor.producer and unpacks(tensor.producer) for tensor in node.inputs):
        return None
    return decided(node, _refusals(node, context, unpacks))


@lowering("default-shapes")
def default_shapes(node: Node, context: Context) -> Lowered | None:
    """A size that the signature leaves open has the value that the file stores, until the caller resizes."""
    return _viewed(node, context, _nothing)


@lowering("xnnpack-weights")
def xnnpack_weights(node: Node, context: Context) -> Lowered | None:
    """XNNPACK unpacks float16, int8 and sparse weights once, unless a built-in kernel reads them too."""
    if not _xnnpack_unpacks(node):
        return _viewed(node, context, _xnnpack_unpacks)
    for reader in node.output.consumers:
        if not _xnnpack_unpacks(reader) and _refusals(reader, context, _xnnpack_unpacks):
            note = f"it unpacks weights for a {reader.op_type} that {context.profile.name} does not take"
            return decided(node, [context.refusal(node, note)])
    return decided(node, [])


@lowering("float16-weights")
def float16_weights(node: Node, context: Context) -> Lowered | None:
    """The GPU delegate reads float16 weights through their DEQUANTIZE."""
    return decided(node, []) if _widens_weights(node) else _viewed(node, context, _widens_weights)


@whole_graph("float16-weights-stay")
def float16_weights_stay(plan: Plan, graph: Graph) -> None:
    """Those DEQUANTIZE operators go to the GPU only if all else does."""
    widening = [step for step in graph.members if _widens_weights(step)]
    verdicts = (plan.verdicts[s] if s in plan.verdicts else plan.support.refusals(s) for s in graph.members)
    if widening and any(verdicts):
        note = f"{plan.profile.name} takes the DEQUANTIZE of float16 weights only if it takes the whole graph"
        refusal = Refusal("runtime", plan.profile.name, "", fact="partition", note=note)
        plan.verdicts.update((step, [refusal]) for step in widening)


@lowering("unresolved-custom")
def unresolved_custom(node: Node, context: Context) -> Lowered | None:
    """LiteRT prepares the graph, so a custom operator needs a kernel if the delegate does not know it."""
    if not node.op.startswith(CUSTOM) or node.op in context.profile.ops or node.op_type in REGISTERED:
        return None
    cure = "links the Flex delegate" if node.op_type.startswith("Flex") else "registers one"
    note = f"LiteRT has no kernel for {node.op_type}, so the model loads only in an application that {cure}"
    return decided(node, [context.refusal(node, note, fails=True)])
