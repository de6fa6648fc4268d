"""ONNX's side of the probe."""

import pkgutil
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from graphfit import formats
from graphfit.formats.onnx.builder import ModelBuilder
from graphfit.graph import Node
from graphfit.probing.cases import Case, Cases, Outcome, Plan
from graphfit.probing.choices import Choices
from graphfit.probing.onnx import recipes
from graphfit.probing.onnx.assembly import assemble
from graphfit.probing.onnx.facts import facts_of
from graphfit.probing.onnx.sketch import RECIPES, Sketch, schema_of
from graphfit.profiles import Profile, Support
from graphfit.runtimes import Placement
from graphfit.simulate.lowerings import LOWERINGS, Context, Lowering
from graphfit.simulate.lowerings.qdq import DEQUANTIZE

FATAL_ONLY = 4


class OnnxCases(Cases):
    format = "onnx"

    def __init__(self, plan: Plan, inlines: bool = True) -> None:
        """`inlines`: the runtime replaces an operator that it refuses by the standard's definition of it."""
        for module in pkgutil.iter_modules(recipes.__path__):
            import_module(f"{recipes.__name__}.{module.name}")
        self._plan = plan
        self._inlines = inlines

    def operators(self) -> list[str]:
        return sorted(RECIPES)

    def make(self, op: str, choices: Choices) -> Case:
        sketch = Sketch(op, choices, self._plan.quantized)
        return assemble(sketch, RECIPES[op](sketch), choices, self._plan.between)

    def pack(self, cases: Sequence[Case]) -> bytes:
        builder = ModelBuilder(_opset(cases[0]))
        # Protocol buffers that are laid end to end parse as one, with their lists joined.
        builder.graph.ParseFromString(b"".join(case.data for case in cases))
        return bytes(builder.model(name="probe").SerializeToString())

    def is_valid(self, case: Case) -> bool:
        import onnxruntime as ort

        ort.set_default_logger_severity(FATAL_ONLY)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
        try:
            ort.InferenceSession(self.pack([case]), options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception:  # ONNX Runtime's errors share no narrower base class.
            return False
        return True

    def outcomes(self, cases: Sequence[Case], placement: Placement) -> list[Outcome]:
        taken = {(node.name, node.op) for node in placement.accelerator}
        taken_names, left = {name for name, _ in taken}, {node.name for node in placement.cpu}

        def outcome(case: Case) -> Outcome:
            if case.name in left:
                return Outcome.REFUSED
            if self._inlines and _has_definition(case) and (case.name, case.op) not in taken:
                return Outcome.REFUSED
            return Outcome.ACCEPTED if case.name in taken_names else Outcome.VANISHED

        return [outcome(case) for case in cases]

    def nodes(self, cases: Sequence[Case]) -> Sequence[Node | None]:
        named = {node.name: node for node in formats.load(self.pack(cases)).graph.members}
        return [_as_seen(named[case.name]) for case in cases]

    def facts(self, op: str) -> Mapping[str, float]:
        return facts_of(op)


def _opset(case: Case) -> int:
    assert isinstance(case.group, int)
    return case.group


def _has_definition(case: Case) -> bool:
    schema: Any = schema_of(case.op, _opset(case))
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def _as_seen(node: Node) -> Node | None:
    """The node, or its QDQ group. None for one among conversions that form no group: it is a float node."""
    if not any(tensor.made_by(*DEQUANTIZE) for tensor in node.inputs):
        return node
    groups = LOWERINGS.entries()["qdq-groups"]
    assert isinstance(groups, Lowering)
    group = groups.match(node, Context(Profile(), Support(Profile()))) if node.op in groups.roots else None
    return group.seen_as if group else None
