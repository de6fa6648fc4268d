"""Forms that are right in float16 whatever the values."""

import numpy as np

from graphfit.graph import Node, Tensor
from graphfit.numerics.half import FLOAT16_WHOLE_NUMBERS
from graphfit.numerics.ranges import MOVES, Ranges, is_whole
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import Term
from graphfit.rulebook.normalizations._moments import over_root_mean_square
from graphfit.rulebook.normalizations.fuse import root_mean_square

KEEP_WHOLE = MOVES | {"Abs", "Add", "Clip", "Concat", "Max", "Min", "Mul", "Neg", "Sub"}
LARGEST_INT32 = 2**31 - 1


@rule("guard-norm", root=())
def guard_norm(node: Node, build: Builder) -> Proposal:
    """Keep the squares of a spelled-out LayerNorm or RMSNorm within float16.

    The square of 256 overflows, and that of 0.0001 is 0. Each row is first divided by its largest
    magnitude, which cancels out of the result. Where the model's opset has the normalisation and the target
    takes it, `fuse-layer-norm` or `fuse-rms-norm` comes first.
    """
    found = root_mean_square(node) if node.op == "ReduceMean" else None
    if found is None:
        return None
    x = Term(build, found.data)
    normal, _ = over_root_mean_square(x, range(found.axis, x.rank), found.epsilon)
    if not any(made.op == "ReduceMax" for made in build.nodes) or build.unproved:
        return Skip("the target cannot take the largest magnitude")
    return Replace({found.result: normal.tensor})


@rule("clip-before-decay", root=())
def clip_before_decay(node: Node, build: Builder) -> Proposal:
    """Clip the input of an Exp or Softplus to the least value that the target gets right.

    Below -87 both are under 2e-38, which float32 itself barely holds, so the result stays the same.
    """
    if node.op not in ("Exp", "Softplus") or build.floor_for(node.op, node.inputs[0]) is None:
        return None
    return Term.of(node, build).decayed(node.op).tensor


@rule("index-in-integers", root=())
def index_in_integers(cast: Node, build: Builder) -> Proposal:
    """Compute in integers an index that the model computes in floats, such as y * width + x.

    Float16 holds whole numbers only up to 2048. The Cast to an integer moves up to the tensors that stay
    within that, and the sums, products and bounds after them are done in int32.

    It applies where every step is provably whole, by way of Floor, Round or a Cast from integers.
    """
    if cast.op != "Cast" or not cast.inputs[0].is_float or not is_whole(cast.inputs[0]):
        return None
    ranges, made = Ranges(build.arithmetic.seen()), dict[Tensor, Term]()

    def as_integers(tensor: Tensor) -> Term:
        if tensor not in made:
            made[tensor] = computed(tensor, tensor.producer)
        return made[tensor]

    def computed(tensor: Tensor, node: Node | None) -> Term:
        if tensor.is_constant:
            values = tensor.array().astype(np.float64).clip(-LARGEST_INT32, LARGEST_INT32)
            return Term(build, build.constant(values, np.int32))
        if node is not None and node.op == "Cast" and not node.inputs[0].is_float:
            return Term.of(node, build).cast(np.int32)
        if node is None or node.op not in KEEP_WHOLE or ranges(tensor).peak <= FLOAT16_WHOLE_NUMBERS:
            return Term(build, tensor).needs(FLOAT16_WHOLE_NUMBERS).cast(np.int32)
        inputs = [as_integers(each).tensor if each.is_float else each or None for each in node.inputs]
        results = build.multi(node.op, len(node.outputs), *inputs, **node.attrs)
        return Term(build, results[node.outputs.index(tensor)])

    result = as_integers(cast.inputs[0])
    if any(ranges(tensor).peak > 2**24 for tensor in made if not tensor.is_constant):
        return Skip("its steps may be beyond the whole numbers of float32")
    return result.cast(cast.output.dtype).tensor
