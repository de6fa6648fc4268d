"""Read nodes as constant scales and shifts, and follow chains of them."""

from dataclasses import dataclass, field

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.graph.axes import permutation
from graphfit.graph.views import padding_of
from graphfit.rewrite import Builder
from graphfit.rewrite.axes import along, is_plain_constant
from graphfit.rulebook.affine._shared import Affine

STEPS = ("BatchNormalization", "Mul", "Div", "Add", "Sub", "Neg")
LONGEST_CHAIN = 12  # Longer ones merge piece by piece; walking them from every step would be quadratic.
FUSED_AROUND = ("Erf", "Tanh", "Sqrt", "Clip")


def step_of(node: Node | None) -> tuple[Tensor, Affine] | None:
    """The node as its one variable input and what it does to that, in arrays that broadcast against it."""
    if node is None or node.op not in STEPS or not node.output.is_float:
        return None
    if node.op == "BatchNormalization":
        return _batch_norm(node)
    if node.op == "Neg":
        return node.inputs[0], Affine.of(-1)
    data, constant = sorted(node.inputs, key=lambda tensor: tensor.is_constant)
    if data.is_constant or not is_plain_constant(constant) or data.shape is None:
        return None
    if constant.rank > data.rank or any(
        size not in (1, own) for size, own in zip(constant.dims[::-1], data.shape[::-1], strict=False)
    ):
        return None
    values, is_first = constant.array().astype(np.float64), data is node.inputs[0]
    if node.op == "Div":
        return (data, Affine.of(1 / values)) if is_first and values.all() else None
    if node.op == "Sub":
        return data, Affine.of(1, -values) if is_first else Affine.of(-1, values)
    return data, Affine.of(values) if node.op == "Mul" else Affine.of(1, values)


def is_inference(norm: Node) -> bool:
    return not (any(norm.outputs[1:]) or norm.attrs.get("training_mode") or norm.attrs.get("spatial") == 0)


def _batch_norm(node: Node) -> tuple[Tensor, Affine] | None:
    data, *statistics = node.inputs
    if not is_inference(node) or data.rank < 2 or not all(map(is_plain_constant, statistics)):
        return None
    gain, bias, mean, variance = (along(t.array().astype(np.float64), 1, data.rank) for t in statistics)
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    return data, Affine.of(1, -mean).then(Affine.of(scale, bias))


def per_channel(affine: Affine, data: Tensor, axis: int) -> Affine | None:
    """As vectors along one axis of `data`, or None if it varies along another."""
    vectors: list[Array] = []
    for values in (affine.scale, affine.shift, affine.peak):
        aligned = (1,) * (data.rank - values.ndim) + values.shape
        if aligned[axis] != values.size:
            return None
        vectors.append(np.broadcast_to(values.reshape(-1), (data.dim(axis),)))
    return Affine(*vectors)


def ends_fused_pattern(data: Tensor) -> bool:
    """Whether steps on `data` finish a spelled-out GELU, hard swish or layer norm, which runtimes fuse."""
    if data.made_by("Erf", "Tanh"):
        return any(reader.op == "Add" for reader in data.consumers)
    product = data.made_by("Mul", "Div")
    if product is None or any(factor.is_constant for factor in product.inputs):
        return False
    frontier = product.inputs
    for _ in range(3):
        if any(tensor.made_by(*FUSED_AROUND) for tensor in frontier):
            return True
        makers = (tensor.made_by("Add", "Mul") for tensor in frontier)
        frontier = [tensor for maker in makers if maker for tensor in maker.inputs]
    return False


@dataclass
class Chain:
    """Per-channel steps from `source` on, with the transposes and pads among them set apart."""

    source: Tensor
    axis: int  # Of the channels in `source`.
    affine: Affine
    steps: int = 0
    moves: list[Node] = field(default_factory=list)  # In the order in which they run.
    adds_zeros: bool = False  # Whether a move pads with zeros, which no shift may cross.

    def moved(self, build: Builder, data: Tensor) -> Tensor:
        for move in self.moves:
            data = build.again(move, data, *move.inputs[1:])
        return data


def chain_into(end: Tensor, axis: int, *, through_pads: bool = False) -> Chain:
    """The longest chain that gives `end`, has its channels on `axis` there, and feeds nothing else."""
    channels = end.dim(axis)
    chain = Chain(end, axis, Affine.of(np.ones(channels), np.zeros(channels)))
    while (node := chain.source.producer) and node.graph is end.graph:
        if chain.source is not end and chain.source.only_consumer is None:
            break
        if step := step_of(node):
            earlier = per_channel(step[1], step[0], chain.axis)
            if earlier is None:
                break
            chain.source, chain.affine, chain.steps = step[0], earlier.then(chain.affine), chain.steps + 1
            continue
        if node.op == "Transpose":
            chain.axis = permutation(node)[chain.axis]
        elif not (through_pads and node.op == "Pad" and _cross_pad(chain, node)):
            break
        chain.source = node.inputs[0]
        chain.moves.insert(0, node)
    return chain


def _cross_pad(chain: Chain, pad: Node) -> bool:
    if not all(tensor.is_constant for tensor in pad.inputs[1:] if tensor):
        return False
    padding = padding_of(pad)
    if padding.touches(chain.axis):
        return False
    if padding.mode != "constant":
        return True
    if padding.value != 0 or chain.affine.shifts:
        return False
    chain.adds_zeros = True
    return True
