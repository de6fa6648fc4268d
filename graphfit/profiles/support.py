"""Say whether a target takes one node, and every reason why not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from graphfit.graph import Node
from graphfit.profiles.bounds import breach, condition, show
from graphfit.profiles.cost import Cost
from graphfit.profiles.facts.general import quantized
from graphfit.profiles.phrasing import cases, found_case, joined, phrase_of, wanted
from graphfit.profiles.schema import Device, Effect, Engine, Evidence, Limit, Profile, SharedLimit

Kind = Literal["limit", "unsupported", "unknown", "runtime"]
Check = Callable[[Node], "Refusal | None"]
FLOAT_ARITHMETIC = "float_arithmetic"
# A target that computes only on integers may still convert or move floats, unless its limits say otherwise.
NO_ARITHMETIC = {
    *("QuantizeLinear", "DequantizeLinear", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Transpose", "QUANTIZE", "CAST", "RESHAPE", "TRANSPOSE"),
}


@dataclass(frozen=True, eq=False)
class Refusal:
    """One reason why a node does not run on the accelerator."""

    kind: Kind
    target: str
    op: str
    effect: Effect | Literal["wrong", "slow"] = "cpu"
    fact: str = ""
    found: Any = None
    limit: Limit | None = None
    note: str = ""
    evidence: Evidence | None = None

    @property
    def message(self) -> str:
        if self.kind == "runtime":
            return self.note
        if self.kind == "unknown":
            return f"{self.op} is unknown to the {self.target} profile, and assumed to run on the CPU"
        text = self._breach(self.limit) if self.limit else f"{self.target} does not take {self.op}"
        text += ", and fails on the whole model" if self.effect == "fail" else ""
        text += f": {self.note}" if self.note else ""
        return f"{text} ({self.evidence})" if self.evidence else text

    @property
    def is_of_floats(self) -> bool:
        """The node would be taken if it were quantised."""
        refuses_all = (
            self.limit is not None and self.limit.use == "float" and not (self.fact or self.limit.when)
        )
        return refuses_all or self.fact == FLOAT_ARITHMETIC

    @property
    def is_dynamic_shape(self) -> bool:
        return self.fact.endswith((".static", ".ranked"))

    def _breach(self, limit: Limit) -> str:
        op = f"{limit.use} {self.op}" if limit.use and not self.fact.endswith(".type") else self.op
        when = cases(limit.when)
        if self.effect == "wrong":
            said = [found_case(self.fact, self.found)] if self.fact else [] if self.note else when
            return f"{self.target} takes this {op}, but computes it wrongly{joined(said)}"
        if not self.fact:
            return f"{self.target} does not take {op}{joined(when)}"
        phrase = phrase_of(self.fact)
        if phrase.is_clause:
            return f"{self.target} does not take {op}{joined([phrase.case(bool(self.found)), *when])}"
        subject = f"{op}: {phrase.text}" if " " in phrase.text else f"{op} {phrase.text}"
        return f"{subject} is {show(self.found)}; {self.target} takes {wanted(limit)}{joined(when)}"


def _computes_floats(node: Node) -> bool:
    is_float = any(tensor.is_float for tensor in (*node.inputs, *node.outputs))
    if node.op == "DEQUANTIZE":
        return node.inputs[0].is_float
    is_arithmetic = node.op_type not in NO_ARITHMETIC and not node.op.startswith("custom.")
    return is_float and is_arithmetic and not quantized(node)


def _for_op(shared: Iterable[SharedLimit], op: str) -> list[SharedLimit]:
    return [each for each in shared if (op in each.ops or not each.ops) and op not in each.except_ops]


def _cost_on(engine: Engine, cost: Cost) -> Cost:
    if rate := engine.gmacs:
        plain = {"integer_speedup": 1, "input_block": 1, "output_block": 1}
        cost = cost.replace(accelerator_gmacs=rate, depthwise_gmacs=rate, **plain)
    if rate := engine.gb_per_s:
        cost = cost.replace(accelerator_gb_per_s=rate, elementwise_gb_per_s=rate)
    return cost


class Support:
    """The check of nodes against one profile. An operator's limits are compiled when it is first met."""

    def __init__(self, profile: Profile, device: Device | None = None) -> None:
        self._profile = profile
        self._device = device
        self._target = f"{profile.name}'s {device.name}" if device else profile.name
        self._checks: dict[str, list[Check]] = {}
        self._wrong: dict[str, list[Check]] = {}
        self._engine_checks: dict[tuple[str, str], list[Check]] = {}
        self._costs = {engine.name: _cost_on(engine, profile.cost) for engine in profile.engines}

    def refusals(self, node: Node) -> list[Refusal]:
        """Empty if the target takes the node."""
        checks = self._checks.get(node.op)
        if checks is None:
            checks = self._checks[node.op] = self._compile(node.op)
        found = self._run(checks, node)
        if self._profile.quantization.integer_only and not found and _computes_floats(node):
            note = f"{self._target} computes only on integers"
            return [Refusal("runtime", self._target, node.op, fact=FLOAT_ARITHMETIC, note=note)]
        # A node that falls back never reaches the compiler.
        if any(refusal.effect == "cpu" for refusal in found):
            return [each for each in found if not each.limit or each.limit.effect != "fail"]
        return found

    def miscomputations(self, node: Node) -> list[Refusal]:
        """The ways in which the target is known to give wrong results for a node that it takes."""
        if node.op not in self._wrong:
            limits = [limit for limit in self._limits(node.op) if limit.effect == "wrong"]
            self._wrong[node.op] = self._checks_of(node.op, limits)
        return self._run(self._wrong[node.op], node) if self._wrong[node.op] else []

    def engine(self, node: Node) -> tuple[Engine | None, list[Refusal]]:
        """The engine for a node that the target takes. If that is a slow one, why the others left it."""
        reasons: list[Refusal] = []
        for engine in self._profile.engines:
            is_last = engine is self._profile.engines[-1]
            if not is_last and node.op not in engine.ops:
                continue
            found = [] if is_last else self._engine_refusals(engine, node)
            if not found:
                return engine, reasons if engine.slow else []
            reasons = reasons or found
        return None, []

    def cost(self, node: Node) -> Cost:
        """The figures by which the node takes its time on the accelerator."""
        engine = self.engine(node)[0] if self._costs else None
        return self._costs[engine.name] if engine else self._profile.cost

    def _engine_refusals(self, engine: Engine, node: Node) -> list[Refusal]:
        key = engine.name, node.op
        if key not in self._engine_checks:
            self._engine_checks[key] = self._checks_of(node.op, _for_op(engine.limits, node.op))
        target = f"{self._target}'s {engine.name} engine"
        return [
            replace(each, target=target, effect="slow", evidence=each.evidence or engine.evidence)
            for each in self._run(self._engine_checks[key], node)
        ]

    def _run(self, checks: Sequence[Check], node: Node) -> list[Refusal]:
        return [refusal for check in checks if (refusal := check(node)) is not None]

    def _limits(self, op: str) -> list[Limit]:
        shared = self._profile.limits + (self._device.limits if self._device else [])
        own = self._profile.ops[op].limits if op in self._profile.ops else []
        return [*_for_op(shared, op), *own]

    def _compile(self, op: str) -> list[Check]:
        entry, device = self._profile.ops.get(op), self._device
        if entry is None:
            is_known = self._profile.exhaustive
            kind: Kind = "unsupported" if is_known else "unknown"
            refusal = Refusal(kind, self._target, op, evidence=self._profile.evidence if is_known else None)
        elif not entry.supported or (device and op in device.unsupported):
            refusal = Refusal(
                "unsupported", self._target, op, entry.effect, note=entry.note, evidence=entry.evidence
            )
        else:
            return self._checks_of(op, [limit for limit in self._limits(op) if limit.effect != "wrong"])
        rejections = [limit for limit in self._limits(op) if limit.effect == "reject"]
        return [lambda node: refusal, *self._checks_of(op, rejections)]

    def _checks_of(self, op: str, limits: Iterable[Limit]) -> list[Check]:
        return [self._check(op, limit, fact) for limit in limits for fact in limit.facts or [""]]

    def _check(self, op: str, limit: Limit, fact: str) -> Check:
        conditions = [condition(name, bounds) for name, bounds in limit.when.items()]
        if limit.use:
            conditions.insert(0, lambda node: quantized(node) == (limit.use == "quantized"))
        effect: Any = "fail" if limit.effect == "reject" else limit.effect
        find = breach(fact, limit) if fact else None

        def check(node: Node) -> Refusal | None:
            for holds in conditions:
                if not holds(node):
                    return None
            found = find(node) if find else None
            if find and found is None:
                return None
            return Refusal("limit", self._target, op, effect, fact, found, limit, limit.note, limit.evidence)

        return check
