"""What the reader keeps of the file, so that the writer can put back what the graph leaves out."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphfit.formats.tflite.schema import Record, blank
from graphfit.graph import Graph, Model, Node, Quantization, Shape, Tensor


@dataclass(slots=True)
class TensorSource:
    record: Record
    index: int
    data: memoryview | None
    # As the graph first showed them. While they stay so, the record's own fields are written.
    name: str
    shape: Shape | None
    quantization: Quantization | None


@dataclass(slots=True)
class NodeSource:
    record: Record
    code: Record
    intermediates: list[Tensor]


@dataclass
class Signature:
    key: str | None
    # The signature's name for a tensor, and the tensor's own.
    inputs: list[tuple[str, str]]
    outputs: list[tuple[str, str]]


@dataclass
class GraphSource:
    record: Record = field(default_factory=lambda: blank("SubGraph"))
    index: int | None = None
    tensors: list[Tensor] = field(default_factory=list)
    interface: dict[str, list[str]] = field(default_factory=dict)  # The names of "inputs" and "outputs".
    spare: list[Tensor] = field(default_factory=list)  # Those that no operator names, such as block scales.


@dataclass
class ModelSource:
    record: Record = field(default_factory=lambda: blank("Model", version=3))
    data: memoryview = field(default_factory=lambda: memoryview(b""))
    buffers: list[memoryview | None] = field(default_factory=list)
    signatures: list[tuple[Graph, Signature]] = field(default_factory=list)
    metadata: list[tuple[str, memoryview | None]] = field(default_factory=list)
    files: dict[str, bytes] | None = None  # The appended archive, once it has been opened.
    newer: set[str] = field(default_factory=set)


def signatures(model: Model) -> list[tuple[Graph, Signature]]:
    """Each signature with its entry point, following any edits to that graph's inputs and outputs."""
    source: ModelSource = model.source
    return [
        (
            graph,
            Signature(old.key, _follow(old.inputs, graph, "inputs"), _follow(old.outputs, graph, "outputs")),
        )
        for graph, old in source.signatures
    ]


def _follow(pairs: list[tuple[str, str]], graph: Graph, side: str) -> list[tuple[str, str]]:
    source: GraphSource = graph.source
    before = source.interface.get(side, [])
    now = [tensor.name for tensor in getattr(graph, side)]
    renamed = {}
    if len(before) == len(now):
        renamed = {
            old: new for old, new in zip(before, now, strict=True) if old not in now and new not in before
        }
    kept = [
        (alias, renamed.get(name, name))
        for alias, name in pairs
        if name in now or name in renamed or name not in before
    ]
    added = [name for name in dict.fromkeys(now) if name not in before and name not in renamed.values()]
    added = [name for name in added if all(name != listed for _, listed in kept)]
    taken = {alias for alias, _ in kept}
    return kept + [(f"{name}_{len(now)}" if name in taken else name, name) for name in added]


def default_shape(tensor: Tensor) -> tuple[int, ...]:
    """The shape that a runtime sees until the caller resizes an input: the file holds one even if dynamic."""
    shape = tensor.shape or ()
    stored = tensor.source.record["shape"] if isinstance(tensor.source, TensorSource) else None
    if stored is None or len(stored) != len(shape):
        stored = (1,) * len(shape)
    return tuple(fallback if size is None else size for size, fallback in zip(shape, stored, strict=True))


def is_variable(tensor: Tensor) -> bool:
    """State that an operator, such as an LSTM, updates in place."""
    return isinstance(tensor.source, TensorSource) and tensor.source.record["is_variable"]


def is_sparse(tensor: Tensor) -> bool:
    return isinstance(tensor.source, TensorSource) and tensor.source.record["sparsity"] is not None


def is_block_quantized(tensor: Tensor) -> bool:
    """Whether it is quantised in a way that `Tensor.quantization` cannot describe."""
    parameters = tensor.source.record["quantization"] if isinstance(tensor.source, TensorSource) else None
    return parameters is not None and parameters["details_type"] != 0


def intermediates(node: Node) -> list[Tensor]:
    return node.source.intermediates if isinstance(node.source, NodeSource) else []
