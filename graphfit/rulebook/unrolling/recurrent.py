"""Write an RNN, GRU or LSTM over a fixed number of steps as matrix products and activations.

The input's share of every step is one product; each step then adds the state's share. Both directions,
either layout, peepholes, clipping, coupled gates and constant sequence lengths are covered. The layer is
left alone if it has more than 512 steps, lengths that are computed at run time, or an activation other than
Sigmoid, Tanh, Relu and Softsign.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphfit.graph import Array, Node
from graphfit.rewrite import Builder, Proposal, Replace, Skip, rule
from graphfit.rewrite.term import Term, concat, is_needed, where

MAX_STEPS = 512
DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
PLAIN_ACTIVATIONS = {name.lower(): name for name in ("Relu", "Sigmoid", "Softsign", "Tanh")}


@dataclass(frozen=True)
class Cell:
    """One direction of a layer."""

    node: Node
    build: Builder
    direction: int
    activations: Sequence[str]

    @property
    def width(self) -> int:
        return self.node.inputs[2].dim(2)

    def weights(self, name: str) -> Term | None:
        tensor = self.node.input(name)
        if tensor is None:
            return None
        axis = self.node.attrs.get("layout", 0) if name.startswith("initial") else 0
        part = Term(self.build, tensor).slice(axis, self.direction, self.direction + 1)
        return part.reshape(tensor.dims[:axis] + tensor.dims[axis + 1 :])

    def gates(self, x: Term, first: int, count: int = 1) -> Term:
        return x.slice(-1, first * self.width, (first + count) * self.width)

    def activate(self, which: int, x: Term) -> Term:
        limit = self.node.attrs.get("clip")
        return (x if limit is None else x.clip(-limit, limit)).op(self.activations[which])


# From the input's share of the gates and the states, to the next states.
Step = Callable[[Term, list[Term]], list[Term]]


def _rnn(cell: Cell, recurrent: Term, _bias: Term | None) -> Step:
    return lambda fed, states: [cell.activate(0, fed + states[0] @ recurrent)]


def _gru(cell: Cell, recurrent: Term, bias: Term | None) -> Step:
    for_gates, for_candidate = cell.gates(recurrent, 0, 2), cell.gates(recurrent, 2)

    def step(fed: Term, states: list[Term]) -> list[Term]:
        (hidden,) = states
        both = cell.activate(0, cell.gates(fed, 0, 2) + hidden @ for_gates)
        update, reset = cell.gates(both, 0), cell.gates(both, 1)
        if cell.node.attrs.get("linear_before_reset"):
            carried = reset * (hidden @ for_candidate + bias if bias else hidden @ for_candidate)
        else:
            carried = (reset * hidden) @ for_candidate
        return [(1 - update) * cell.activate(1, cell.gates(fed, 2) + carried) + update * hidden]

    return step


def _lstm(cell: Cell, recurrent: Term, _bias: Term | None) -> Step:
    vector = cell.weights("P")
    peepholes = [cell.gates(vector, index) for index in range(3)] if vector else None

    def step(fed: Term, states: list[Term]) -> list[Term]:
        hidden, memory = states
        sums = fed + hidden @ recurrent

        def gate(index: int, seen: Term) -> Term:
            total = cell.gates(sums, index)
            return cell.activate(0, total + seen * peepholes[index] if peepholes else total)

        write = gate(0, memory)
        keep = 1 - write if cell.node.attrs["input_forget"] else gate(2, memory)
        memory = keep * memory + write * cell.activate(1, cell.gates(sums, 3))
        return [gate(1, memory) * memory.op(cell.activations[2]), memory]

    return step


STEPS = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}


def _prepare(cell: Cell, rows: Term) -> tuple[Term, Step]:
    """The input's share of all steps, and the step."""
    weights, recurrent, biases = cell.weights("W"), cell.weights("R"), cell.weights("B")
    assert weights and recurrent
    fed, inner_bias = rows @ weights.transpose([1, 0]), None
    if biases:
        count = weights.dims[0] // cell.width
        of_input, of_state = cell.gates(biases, 0, count), cell.gates(biases, count, count)
        if cell.node.attrs.get("linear_before_reset"):
            inner_bias = cell.gates(of_state, 2)
            of_state = concat([cell.gates(of_state, 0, 2), biases.zeros([cell.width])], 0)
        fed = fed + (of_input + of_state)
    return fed, STEPS[cell.node.op](cell, recurrent.transpose([1, 0]), inner_bias)


def _run(cell: Cell, rows: Term, lengths: Array, backwards: bool) -> list[Term]:
    """The output of every step as [steps, 1, batch, width], then the last states as [1, batch, width]."""
    batch = len(lengths)
    count, blank = rows.dims[0] // batch, rows.zeros([batch, cell.width])
    fed, step = _prepare(cell, rows)
    states = [
        cell.weights(name) or blank for name in ("initial_h", "initial_c")[: 1 + (cell.node.op == "LSTM")]
    ]
    outputs = [blank] * count
    for time in range(lengths.max())[:: -1 if backwards else 1]:
        following = step(fed.slice(0, time * batch, (time + 1) * batch), states)
        outputs[time] = following[0]
        if not (running := time < lengths).all():
            mask = Term(cell.build, cell.build.constant(running[:, None]))
            following = [where(mask, new, old) for new, old in zip(following, states, strict=True)]
            outputs[time] = where(mask, outputs[time], 0)
        states = following
    sequence = concat(outputs, 0).reshape([count, 1, batch, cell.width])
    return [sequence, *(state.reshape([1, batch, cell.width]) for state in states)]


@rule("unroll-recurrent", root=tuple(STEPS), cures_only=True)
def unroll_recurrent(node: Node, build: Builder) -> Proposal:
    x, batch_first = Term.of(node, build), node.attrs.get("layout", 0)
    x = x.transpose([1, 0, 2]) if batch_first else x
    count, batch, depth = x.dims
    lengths = np.array(node.arg("sequence_lens", [count] * batch))
    if count > MAX_STEPS or not x.tensor.size or not ((lengths > 0) & (lengths <= count)).all():
        return Skip(f"a sequence is empty, or has more than {MAX_STEPS} steps")
    each = len(DEFAULT_ACTIVATIONS[node.op])
    names = [name.lower() for name in node.attrs.get("activations") or DEFAULT_ACTIVATIONS[node.op] * 2]
    if others := set(names) - PLAIN_ACTIVATIONS.keys():
        return Skip(f"it uses the activation {min(others)}")
    rows, runs = x.reshape([count * batch, depth]), []
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    for index, backwards in enumerate(directions[node.attrs["direction"]]):
        activations = [PLAIN_ACTIVATIONS[name] for name in names[index * each : (index + 1) * each]]
        runs.append(_run(Cell(node, build, index, activations), rows, lengths, backwards))
    results = [concat(parts, -3) for parts in zip(*runs, strict=True)]
    if batch_first:
        results = [result.move_axis(-2, 0) for result in results]
    return Replace(
        {old: new.tensor for old, new in zip(node.outputs, results, strict=False) if is_needed(old)}
    )
