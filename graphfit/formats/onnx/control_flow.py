"""Infer shapes through If, Loop, Scan and calls of local functions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphfit.formats.onnx.errors import Invalid
from graphfit.formats.onnx.state import OnnxState
from graphfit.formats.onnx.types import common
from graphfit.graph import Graph, Node, Tensor, Unknown


def infer(node: Node, dialect: OnnxState) -> None:
    try:
        if dialect.is_function_call(node):
            _take_results(node, dialect.call(node), dialect)
        elif node.op == "If":
            _infer_if(node, dialect)
        elif node.op == "Loop":
            _infer_loop(node, dialect)
        elif node.op == "Scan" and node.version >= 9:
            _infer_scan(node, dialect)
        else:
            for graph in node.subgraphs.values():
                _infer_graph(graph)
    except (KeyError, IndexError, ValueError) as error:
        raise Invalid(f"{node.op} node '{node.name}' does not match its subgraph") from error


def taken_branch(node: Node) -> Graph | None:
    """The branch of an If whose condition is constant."""
    try:
        condition = node.inputs[0].scalar()
    except Unknown:
        return None
    return None if condition is None else node.subgraphs["then_branch" if condition else "else_branch"]


def copy_facts(source: Tensor, target: Tensor, dialect: OnnxState) -> None:
    target.dtype, target.shape = source.dtype or target.dtype, source.shape
    if source in dialect.container_types:
        dialect.container_types[target] = dialect.container_types[source]


def _infer_graph(graph: Graph) -> None:
    for node in graph.nodes:
        for output in node.outputs:
            output.shape = None
        graph.dialect.infer(node)


def _take_results(node: Node, body: Graph, dialect: OnnxState) -> None:
    for output, result in zip(node.outputs, body.outputs, strict=False):
        copy_facts(result, output, dialect)
    if all(result.is_constant and result.value is not None for result in body.outputs):
        for output, result in zip(node.outputs, body.outputs, strict=False):
            output.is_constant, output.value = True, result.value


def _infer_if(node: Node, dialect: OnnxState) -> None:
    branches = node.subgraphs["then_branch"], node.subgraphs["else_branch"]
    for branch in branches:
        _infer_graph(branch)
    for output, first, second in zip(node.outputs, *(branch.outputs for branch in branches), strict=True):
        copy_facts(first if first.dtype else second, output, dialect)
        output.shape = common(first.shape, second.shape)
    if (taken := taken_branch(node)) is not None:
        _take_results(node, taken, dialect)


def _infer_loop(node: Node, dialect: OnnxState) -> None:
    body, initial = node.subgraphs["body"], node.inputs[2:]
    counter, going, *state = body.inputs
    counter.dtype, going.dtype = np.dtype(np.int64), np.dtype(np.bool_)
    _settle_state(body, initial, state, body.outputs[1 : 1 + len(state)], node.outputs, dialect)
    for output, step in zip(node.outputs[len(state) :], body.outputs[1 + len(state) :], strict=True):
        output.dtype, output.shape = step.dtype, None if step.shape is None else (None, *step.shape)


def _infer_scan(node: Node, dialect: OnnxState) -> None:
    body = node.subgraphs["body"]
    carried = len(node.inputs) - node.attrs["num_scan_inputs"]
    axes = node.attrs.get("scan_input_axes") or [0] * (len(node.inputs) - carried)
    length = None
    for sequence, item, axis in zip(node.inputs[carried:], body.inputs[carried:], axes, strict=True):
        item.dtype = sequence.dtype or item.dtype
        if sequence.shape is not None:
            sizes = list(sequence.shape)
            length = sizes.pop(axis)
            item.shape = tuple(sizes)
    state, updated = body.inputs[:carried], body.outputs[:carried]
    _settle_state(body, node.inputs[:carried], state, updated, node.outputs, dialect)
    axes = node.attrs.get("scan_output_axes") or [0] * (len(node.outputs) - carried)
    for output, step, axis in zip(node.outputs[carried:], body.outputs[carried:], axes, strict=True):
        output.dtype = step.dtype
        if step.shape is not None:
            axis %= step.rank + 1
            output.shape = (*step.shape[:axis], length, *step.shape[axis:])


def _settle_state(
    body: Graph,
    initial: Sequence[Tensor],
    state: Sequence[Tensor],
    updated: Sequence[Tensor],
    results: Sequence[Tensor],
    dialect: OnnxState,
) -> None:
    """Give the carried values the shapes that hold in every iteration."""
    # Each retry repeats the nested loops too, so deep ones start from the shape that always holds.
    retries = 2 if body.parent is None or body.parent.parent is None else 0
    for start, carried in zip(initial, state, strict=True):
        copy_facts(start, carried, dialect)
    for attempt in range(retries + 1):
        if attempt == retries:
            for carried in state:
                carried.shape = None
        _infer_graph(body)
        shapes = [common(old.shape, new.shape) for old, new in zip(state, updated, strict=True)]
        if shapes == [carried.shape for carried in state]:
            break
        for carried, shape in zip(state, shapes, strict=True):
            carried.shape = shape
    for carried, result in zip(state, results, strict=False):
        copy_facts(carried, result, dialect)
