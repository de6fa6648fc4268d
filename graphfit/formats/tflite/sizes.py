"""What is known of a small integer tensor that is computed from a dynamic shape."""

from graphfit.graph import Tensor, Unknown

MAX_DEPTH = 8
MAX_SIZES = 32


def known_sizes(tensor: Tensor, depth: int = 0) -> list[int | None]:
    """The elements of a scalar or vector, with None for each that is only known at run time."""
    if tensor.rank > 1 or tensor.size > MAX_SIZES or tensor.type_name not in ("int32", "int64"):
        raise Unknown(f"{tensor.name} is not a list of sizes")
    if tensor.is_constant:
        return list(tensor.array().reshape(-1).tolist())
    sizes = _computed(tensor, depth + 1) if depth < MAX_DEPTH else []
    return sizes if len(sizes) == tensor.size else [None] * tensor.size


def _computed(tensor: Tensor, depth: int) -> list[int | None]:
    node = tensor.producer
    if node is None:
        return []
    try:
        if node.op == "SHAPE":
            return list(node.inputs[0].shape or ())
        if node.op in ("PACK", "CONCATENATION") and sum(part.size for part in node.inputs) == tensor.size:
            return [size for part in node.inputs if part.size for size in known_sizes(part, depth)]
        if node.op in ("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "CAST"):
            return known_sizes(node.inputs[0], depth)
        if node.op == "GATHER":
            sizes, indices = known_sizes(node.inputs[0], depth), known_sizes(node.inputs[1], MAX_DEPTH)
            return [sizes[index] for index in indices if index is not None]
        if node.op in ("SLICE", "STRIDED_SLICE"):
            (begin,) = known_sizes(node.inputs[1], MAX_DEPTH)
            forwards = node.op == "SLICE" or known_sizes(node.inputs[3], MAX_DEPTH) == [1]
            if (
                forwards
                and begin is not None
                and not (node.attrs.get("ellipsis_mask") or node.attrs.get("new_axis_mask"))
            ):
                return known_sizes(node.inputs[0], depth)[0 if node.attrs.get("begin_mask") else begin :][
                    : tensor.size
                ]
    except (Unknown, IndexError, ValueError):
        pass
    return []
