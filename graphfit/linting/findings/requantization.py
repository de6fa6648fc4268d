"""GF6xx: conversions inside a quantised graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from graphfit.graph import Node, Unknown
from graphfit.graph.quantized import DEQUANTIZE, QUANTIZE, parameters
from graphfit.graph.survey import CONVERTERS, is_dequantization, is_quantization
from graphfit.linting.finding import Detected, detector
from graphfit.linting.findings.quantization import layers_of
from graphfit.simulate.simulation import Simulation
from graphfit.wording import counted

# Runtimes merge these into the layer before them when the quantisation after them saturates anyway.
SATURATING = ("Relu", "Clip")


@detector("GF608", "warning")
def float_island(simulation: Simulation) -> Detected:
    """Some operators compute in floating point between two quantised layers.

    The quantiser had no integer form for them, or was told to leave them. Each island costs a conversion on
    either side, and on an integer-only target a trip to the CPU. `graphfit fix` has rules for some; otherwise
    replace the operator, or quantise again with `graphfit quantize`.
    """
    integer = {layer.node for layer in layers_of(simulation) if layer.output and layer.inputs}
    if not integer:
        return
    nodes = list(simulation.model.walk())

    def is_float(node: Node) -> bool:
        if node in integer or node.op in CONVERTERS or simulation.placement[node] == "folded":
            return False
        return any(tensor.is_float for tensor in node.outputs)

    def reached(starts: Iterable[Node], onward: Callable[[Node], Iterable[Node | None]]) -> set[Node]:
        pending, seen = list(starts), set()
        while pending:
            found = {node for node in onward(pending.pop()) if node and node not in seen and is_float(node)}
            seen |= found
            pending += found
        return seen

    inner = (node for node in nodes if is_dequantization(node) and node.inputs[0].producer is not None)
    after = reached(inner, lambda node: (reader for tensor in node.outputs for reader in tensor.consumers))
    before = reached(filter(is_quantization, nodes), lambda node: (tensor.producer for tensor in node.inputs))
    island = [node for node in nodes if node in after and node in before and not _is_fusable(node)]
    if island:
        ops = ", ".join(
            f"{count} {op}" for op, count in Counter(node.op_type for node in island).most_common(5)
        )
        yield f"{counted(len(island), 'node')} in floating point inside the quantised graph ({ops})", island


@detector("GF609", "note")
def requantization(simulation: Simulation) -> Detected:
    """An activation is converted from one scale or type to another, with no operator between.

    Each conversion reads and writes the whole tensor, and rounds it once more. It usually comes from a
    Concat whose inputs were calibrated apart, or from mixed precision. `graphfit fix` drops those that
    change nothing.
    """
    if layers_of(simulation) and (nodes := list(filter(_is_requantization, simulation.model.walk()))):
        yield f"{counted(len(nodes), 'requantisation')} between quantised layers", nodes


def _is_requantization(node: Node) -> bool:
    if node.op == "QUANTIZE":
        source = node.inputs[0]
        before = (
            source.producer.inputs[0] if source.producer and source.producer.op == "DEQUANTIZE" else source
        )
        # At the model's own input or output, a conversion is the interface.
        return not before.is_float and before.producer is not None and not node.output.is_output
    if node.op in QUANTIZE and (dequantize := node.inputs[0].made_by(*DEQUANTIZE)):
        with suppress(Unknown):
            return dequantize.inputs[0].producer is not None and not parameters(node).is_same(
                parameters(dequantize)
            )
    return False


def _is_fusable(node: Node) -> bool:
    reader = node.output.only_consumer
    if node.op in SATURATING:
        return reader is not None and reader.op in QUANTIZE and not node.inputs[0].made_by(*DEQUANTIZE)
    return reader is not None and reader.op in SATURATING and _is_fusable(reader)
