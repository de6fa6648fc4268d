"""Set the sizes of dynamic inputs, and carry shapes and constness through a graph that was just read."""

from collections.abc import Mapping

from graphfit.errors import InputError
from graphfit.formats.inputs import frozen_shapes
from graphfit.formats.tflite.dialect import TfliteDialect
from graphfit.formats.tflite.operators import CUSTOM
from graphfit.formats.tflite.shapes import output_shapes
from graphfit.formats.tflite.source import signatures
from graphfit.graph import Graph, Model, Shape, Tensor


def freeze_inputs(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> set[Tensor]:
    """Gives the inputs that changed. A name that several signatures share sets the input of each."""
    named: dict[str, list[Tensor]] = {}
    for graph in model.graphs:
        for tensor in graph.inputs:
            named.setdefault(tensor.name, []).append(tensor)
    aliases: dict[str, list[Tensor]] = {}
    for graph, signature in signatures(model):
        for alias, name in signature.inputs:
            aliases.setdefault(alias, []).extend(tensor for tensor in graph.inputs if tensor.name == name)
    changed: dict[Tensor, Shape] = {}
    for name, shape in sorted(shapes.items(), key=lambda item: item[0] in named or item[0] in aliases):
        for tensor in named.get(name) or aliases.get(name) or ():
            changed |= frozen_shapes(model.name, [tensor], {tensor.name: shape})
        if not named.get(name) and not aliases.get(name):
            inputs = [t for graph in model.graphs for t in graph.inputs] if name else model.graph.inputs
            changed |= frozen_shapes(model.name, inputs, {name: shape})
    for tensor, sizes in changed.items():
        if any(size and size >= 2**31 for size in sizes):
            raise InputError(f"{model.name}: --shape for {tensor.name} has a size beyond TFLite's 32 bits")
        tensor.shape = sizes
        model.frozen.append(tensor.name)
    return set(changed)


def propagate(graph: Graph, dialect: TfliteDialect, frozen: set[Tensor]) -> None:
    """The file's shapes are trusted where they are static and nothing before them has changed."""
    is_frozen = not frozen.isdisjoint(graph.inputs)
    changed = {tensor for tensor in graph.inputs if tensor in frozen or not tensor.is_static}
    for node in graph.members:
        before = [output.shape for output in node.outputs]
        # An empty shape also stands for one that the converter did not know.
        trusted = all(shape and None not in shape for shape in before)
        if trusted and (not changed or changed.isdisjoint(node.inputs)):
            dialect.classify(node)
            continue
        if node.op.startswith(CUSTOM):
            for output in node.outputs:
                if output.shape == () and not output.source.record["has_rank"]:
                    output.shape = None
        # Quantisers add tensors with no shape signature, which look static after a dynamic one.
        is_dynamic = any(not tensor.is_static for tensor in node.inputs if tensor)
        if is_dynamic and (shapes := output_shapes(node)) is not None:
            for output, inferred in zip(node.outputs, shapes, strict=True):
                if output and not output.source.record["shape_signature"]:
                    output.shape = inferred
        dialect.infer(node)
        for output, shape in zip(node.outputs, before, strict=True):
            if not output.is_static:
                changed.add(output)
            if output and output.shape != shape:
                changed.add(output)
                if not is_frozen or output.shape is None:
                    output.source.shape = output.shape
