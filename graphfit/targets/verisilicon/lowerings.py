"""What the VX delegate accepts and then gets wrong, where that depends on the nodes that follow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import attrgetter

from graphfit.graph import Node, Tensor
from graphfit.profiles import Refusal
from graphfit.simulate.lowerings import Context, Lowered, like, lowering
from graphfit.simulate.lowerings.litert import as_loaded, decided

SAME_ON_ROWS = frozenset(
    (
        *("ABS", "CAST", "DEQUANTIZE", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG"),
        *("LOGISTIC", "NEG", "QUANTIZE", "RELU", "RELU6", "RELU_N1_TO_1", "RSQRT", "SIN", "SOFTMAX", "SQRT"),
        *("SQUARE", "TANH", "L2_NORMALIZATION"),
    )
)
BINARY = frozenset(
    (
        *(
            "ADD",
            "DIV",
            "EQUAL",
            "GREATER",
            "GREATER_EQUAL",
            "LESS",
            "LESS_EQUAL",
            "MAXIMUM",
            "MINIMUM",
            "MUL",
        ),
        *("NOT_EQUAL", "POW", "PRELU", "SQUARED_DIFFERENCE", "SUB"),
    )
)
# LiteRT computes these before it delegates, so a RESHAPE that they feed has its size already.
SETTLED_EARLY = frozenset(("CONCATENATION", "GATHER", "MUL", "RESHAPE", "STRIDED_SLICE"))
NEED_NO_SHAPE = frozenset(("FULLY_CONNECTED", "RESHAPE", "SHAPE"))


def _is_taken(node: Node, context: Context) -> bool:
    return not context.support.refusals(as_loaded(node))


def _downstream(start: Tensor, passes: Callable[[Node], bool]) -> Iterator[Node]:
    """The readers of a tensor, and of what each reader that `passes` makes of it."""
    pending, seen = [start], set[Node]()
    while pending:
        for reader in pending.pop().consumers:
            if reader not in seen:
                seen.add(reader)
                yield reader
                pending += reader.outputs if passes(reader) else ()


@lowering("vx-reversed-shape", roots=("SHAPE",))
def reversed_shape(node: Node, context: Context) -> Lowered | None:
    """The delegate's SHAPE lists the sizes backwards, and a RESHAPE that is given them stops the model."""
    sizes = as_loaded(node).inputs[0].dims
    if not _is_taken(node, context) or all(sizes[part] == sizes[::-1][part] for part in _parts_read(node)):
        return None
    note = "the VX delegate's SHAPE gives the sizes in reverse order"
    readers = list(_downstream(node.output, lambda reader: reader.op != "RESHAPE"))
    is_shown = any(t.is_output for each in (node, *readers) if each.op != "RESHAPE" for t in each.outputs)
    if not is_shown and all(reader.op in SETTLED_EARLY for reader in readers):
        return None
    if any(reader.op == "RESHAPE" for reader in readers):
        return decided(node, [context.refusal(node, f"{note}, and a RESHAPE then fails", fails=True)])
    wrong = Refusal("runtime", context.profile.name, node.op, "wrong", note=note)
    return Lowered([node], [like(node)], miscomputation=wrong)


def _parts_read(shape: Node) -> Iterator[slice]:
    if shape.output.is_output:
        yield slice(None)
    for reader in shape.output.consumers:
        is_plain = reader.op == "STRIDED_SLICE" and not (
            reader.attrs["begin_mask"] or reader.attrs["end_mask"]
        )
        if is_plain and all(bound.is_stored for bound in reader.inputs[1:]):
            yield slice(*(int(bound.array()[0]) for bound in reader.inputs[1:]))
        else:
            yield slice(None)


@lowering("vx-dense-rows", roots=("FULLY_CONNECTED",))
def dense_rows(node: Node, context: Context) -> Lowered | None:
    """With a fused activation, the delegate leaves the result of a FULLY_CONNECTED as a matrix of rows.

    The driver then fails at the first operator that needs the other axes.
    """
    if node.attrs["fused_activation_function"] == "NONE" or node.output.rank < 3:
        return None
    rows = {node.output}
    readers = _downstream(node.output, lambda reader: reader.op in SAME_ON_ROWS | BINARY)
    for reader in sorted(readers, key=attrgetter("order")) if _is_taken(node, context) else ():
        if rows.isdisjoint(reader.inputs) or reader.op in NEED_NO_SHAPE or not _is_taken(reader, context):
            continue
        others = (tensor for tensor in reader.inputs if tensor not in rows)
        is_by_channel = reader.op in BINARY and all(set((each.shape or ())[:-1]) <= {1} for each in others)
        if reader.op not in SAME_ON_ROWS and not is_by_channel:
            note = (
                "the VX delegate loses the leading axes of a FULLY_CONNECTED with a fused activation, "
                f"and the driver then fails on the {reader.op} after it"
            )
            return decided(node, [context.refusal(node, note, fails=True)])
        rows.update(reader.outputs)
    return None
