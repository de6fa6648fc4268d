"""The axes of a reduction."""

from graphfit.graph import Node

REDUCTIONS = (
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "ReduceSumSquare"),
)


def reduced_axes(node: Node) -> list[int]:
    """In order and counted from the front. No axes in the file means all, unless the node says none."""
    rank, axes = node.inputs[0].rank, node.arg("axes", [])
    if not axes and not node.attrs.get("noop_with_empty_axes"):
        return list(range(rank))
    return sorted({axis % rank for axis in axes})
