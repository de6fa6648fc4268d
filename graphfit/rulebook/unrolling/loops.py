"""Loop and Scan."""

from collections.abc import Sequence

import numpy as np

from graphfit.graph import Graph, Node, Tensor, Unknown
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import Term, stack

MAX_NODES = 20_000
TOO_LONG = Skip(f"unrolled, it would have more than {MAX_NODES} nodes")


def _most_steps(body: Graph) -> int:
    if seeded := next((node for node in body.walk() if "seed" in node.attrs), None):
        raise Unknown(f"each copy of {seeded.name} would draw the same random numbers")
    return MAX_NODES // (sum(1 for _ in body.walk()) + 1)


def _replace(node: Node, results: Sequence[Tensor]) -> Replace:
    return Replace({old: new for old, new in zip(node.outputs, results, strict=True) if old})


@rule("unroll-loop", root="Loop", cures_only=True)
def unroll_loop(node: Node, build: Builder) -> Proposal:
    """Put one copy of a Loop's body in its place for each trip.

    The number of trips must be known: from a constant count, or from a condition that depends only on
    constants and the counter. A loop that may stop early on its data is left alone, as is one that would
    grow beyond 20,000 nodes.
    """
    body, limit, condition, states = node.subgraphs["body"], node.input(0), node.input(1), node.inputs[2:]
    trips = limit.array().item() if limit else None
    going = condition or build.constant(True)
    scanned: list[list[Tensor]] = []
    most = _most_steps(body)
    while trips is None or len(scanned) < trips:
        if not going.is_constant:
            return Skip("when it stops depends on its data")
        if not going.array().item():
            # Without a condition input, the standard ignores the body's, but ONNX Runtime obeys it.
            if condition is None:
                return Skip("runtimes disagree on whether it stops early")
            break
        if len(scanned) >= most:
            return TOO_LONG
        counter = build.constant(np.full([1] * len(body.inputs[0].shape or ()), len(scanned)), np.int64)
        going, *results = build.inline(body, [counter, going, *states])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    if not scanned and len(node.outputs) > len(states):
        return Skip("it makes no trip, so its collected outputs have no shape")
    stacks = [stack([Term(build, part) for part in parts], 0).tensor for parts in zip(*scanned, strict=True)]
    return _replace(node, [*states, *stacks])


@rule("unroll-scan", root="Scan", cures_only=True)
def unroll_scan(node: Node, build: Builder) -> Proposal:
    """Put one copy of a Scan's body in its place for each step, up to 20,000 nodes.

    The scanned axis must have a static size. The batched Scan of opset 8 is covered if it has no lengths.
    """
    if node.version >= 9:
        results = _scan(node, [Term(build, tensor) for tensor in node.inputs], build)
        return results if isinstance(results, Skip) else _replace(node, [term.tensor for term in results])
    if node.input(0):
        return Skip("its sequences have lengths of their own")
    inputs, batches = [Term(build, tensor) for tensor in node.inputs[1:]], []
    for index in range(inputs[0].dims[0]):
        results = _scan(node, [_step(term, 0, index) for term in inputs], build)
        if isinstance(results, Skip) or len(build.nodes) > MAX_NODES:
            return results if isinstance(results, Skip) else TOO_LONG
        batches.append(results)
    return _replace(node, [stack(parts, 0).tensor for parts in zip(*batches, strict=True)])


def _step(x: Term, axis: int, index: int) -> Term:
    axis %= x.rank
    return x.slice(axis, index, index + 1).reshape(x.dims[:axis] + x.dims[axis + 1 :])


def _scan(node: Node, inputs: Sequence[Term], build: Builder) -> list[Term] | Skip:
    body, count, attrs = node.subgraphs["body"], node.attrs["num_scan_inputs"], node.attrs
    states, sequences = list(inputs[:-count]), inputs[-count:]
    axes = attrs.get("scan_input_axes", [0] * count)
    backwards = attrs.get("scan_input_directions", attrs.get("directions", [0] * count))
    length = sequences[0].tensor.dim(axes[0])
    if not 0 < length <= _most_steps(body):
        return TOO_LONG if length else Skip("it scans nothing")
    scanned = []
    for step in range(length):
        items = [
            _step(sequence, axis, length - 1 - step if back else step)
            for sequence, axis, back in zip(sequences, axes, backwards, strict=True)
        ]
        results = [Term(build, t) for t in build.inline(body, [term.tensor for term in states + items])]
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    outputs = list(zip(*scanned, strict=True))
    axes = attrs.get("scan_output_axes", [0] * len(outputs))
    backwards = attrs.get("scan_output_directions", [0] * len(outputs))
    stacks = zip(outputs, axes, backwards, strict=True)
    return states + [stack(parts[::-1] if back else parts, axis) for parts, axis, back in stacks]
