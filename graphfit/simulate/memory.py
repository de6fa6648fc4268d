"""Remember the profile's verdicts: layers repeat, and a search asks about the same nodes again and again.

Each check first runs on a bare copy of the node, which has only what the key holds. A check that asks for
more, such as a neighbour or a large weight, is not remembered.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

from graphfit.graph import Graph, Node, Tensor
from graphfit.profiles import Profile, Refusal, Support
from graphfit.profiles.support import Check
from graphfit.simulate.window import is_wide

SETTING_ELEMENTS, FLOAT_SETTING_ELEMENTS = 16, 5  # More floats than that are weights, and differ by layer.


class RememberingSupport(Support):
    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self._known: dict[Hashable, list[Refusal | Check]] = {}

    def _run(self, checks: Sequence[Check], node: Node) -> list[Refusal]:
        attrs = repr(node.attrs)
        if node.subgraphs or is_wide(node) or "array(" in attrs:  # The text of an array leaves much out.
            return super()._run(checks, node)
        inputs = node.inputs
        key = (id(checks), node.op, node.kind, node.version, attrs, *map(inputs.index, inputs))
        key += (*map(_key, inputs), *map(_key, node.outputs))
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = _run_bare(checks, node)
        found = [each if isinstance(each, Refusal) else each(node) for each in known]
        return [refusal for refusal in found if refusal is not None]


class _NotInKey(Exception):
    pass


class _Bare:
    __slots__ = ()

    def __getattr__(self, name: str) -> NoReturn:
        raise _NotInKey(name)


class _BareGraph(_Bare, Graph):
    def __init__(self, graph: Graph) -> None:
        self.dialect = graph.dialect


class _BareTensor(_Bare, Tensor):
    def __init__(self, tensor: Tensor) -> None:
        self.name = "bare" if tensor else ""
        self.dtype, self.shape, self.quantization = tensor.dtype, tensor.shape, tensor.quantization
        self.is_input, self.is_output, self.is_constant = (
            tensor.is_input,
            tensor.is_output,
            tensor.is_constant,
        )
        self._is_stored = tensor.is_stored
        if _setting(tensor) is not None:
            self.value = tensor.value

    @property
    def is_stored(self) -> bool:
        return self._is_stored


class _BareNode(_Bare, Node):
    def __init__(self, node: Node) -> None:
        self.op, self.kind, self.version, self.attrs = node.op, node.kind, node.version, node.attrs
        self.graph, self.subgraphs = _BareGraph(node.graph), node.subgraphs
        bare: dict[Tensor, Tensor] = {each: _BareTensor(each) for each in (*node.inputs, *node.outputs)}
        self.inputs, self.outputs = ([bare[each] for each in side] for side in (node.inputs, node.outputs))


def _run_bare(checks: Sequence[Check], node: Node) -> list[Refusal | Check]:
    """The refusals that hold for every node with this key, and the checks that must run on each."""
    bare, known = _BareNode(node), list[Refusal | Check]()
    for check in checks:
        try:
            known += [refusal] if (refusal := check(bare)) else []
        except _NotInKey:
            known.append(check)
    return known


def _setting(tensor: Tensor) -> bytes | None:
    value = tensor.value
    most = FLOAT_SETTING_ELEMENTS if value is not None and value.dtype.kind == "f" else SETTING_ELEMENTS
    is_small = value is not None and value.size <= most and not value.dtype.hasobject
    return value.tobytes() if value is not None and is_small else None


def _key(tensor: Tensor) -> tuple[Any, ...]:
    constant = tensor.is_constant and (tensor.producer is None, _setting(tensor))
    is_present = tensor.name != ""
    return (
        tensor.dtype,
        tensor.shape,
        tensor.quantization,
        tensor.is_input,
        tensor.is_output,
        is_present,
        constant,
    )
