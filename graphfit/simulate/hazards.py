"""Find the tensors that a float16 device cannot hold, or cannot compute with."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from graphfit.graph import Node, Unknown
from graphfit.numerics.arithmetic import Seen
from graphfit.numerics.half import (
    FLOAT16_MAX,
    FLOAT16_SMALLEST_USEFUL,
    FLOAT16_WHOLE_NUMBERS,
    STANDS_FOR_INFINITY,
    operands_of,
)
from graphfit.numerics.ranges import Range, Ranges, is_whole
from graphfit.profiles.schema import Domain
from graphfit.simulate.placement import Outline

SCALED_BY_CONSTANTS = frozenset({"Conv", "ConvTranspose", "Div", "Gemm", "MatMul", "Mul"})
LARGEST_READ = 2**22  # Elements of a constant.
SCALING, NORM_GUARD = "scale-into-range", "guard-norm"


@dataclass(frozen=True)
class Hazard:
    kind: Literal["overflow", "underflow", "index", "domain"]
    step: Node  # As the runtime has it.
    tensor: str
    problem: str  # The rest of a sentence about the tensor.
    peak: float
    is_certain: bool = True  # False if the values are possible, and were not seen.

    @property
    def cure(self) -> str | None:
        """The rule that is made for it."""
        if self.step.graph.dialect.format != "onnx":
            return None
        if self.kind == "index":
            return "index-in-integers"
        if self.kind == "domain":
            return "clip-before-decay" if self.step.op in ("Exp", "Softplus") else SCALING
        return NORM_GUARD if any(map(is_mean_square, self.step.output.consumers)) else SCALING

    def __str__(self) -> str:
        return f"{self.tensor} {self.problem}"


def is_mean_square(node: Node) -> bool:
    """As in a norm that is spelled out."""
    square = node.inputs[0].made_by("Mul", "Pow") if node.op == "ReduceMean" else None
    return square is not None and (square.op == "Pow" or square.inputs[0] is square.inputs[1])


def half_steps(outline: Outline) -> Iterator[Node]:
    """The steps of the main graph that the target runs in float16, in running order."""
    for step in outline.assignment.graphs[0].nodes:
        if step in outline.index_of and outline.float_type(outline.assignment.devices[step]) == "float16":
            yield step


def hazards_on(outline: Outline, seen: Seen) -> Iterator[Hazard]:
    """In running order. With nothing seen, only what the graph itself shows."""
    ranges, arithmetic = Ranges(seen), outline.profile.arithmetic
    for step in half_steps(outline):
        if seen:
            yield from _beyond_float16(step, ranges, seen)
        if step.op == "Cast" and (hazard := _lost_index(step, ranges)):
            yield hazard
        for domain in arithmetic.domains:
            if step.op in domain.ops and (hazard := _beyond_domain(step, domain, ranges, seen)):
                yield hazard


def _beyond_float16(step: Node, ranges: Ranges, seen: Seen) -> Iterator[Hazard]:
    factors = step.inputs[:2] if step.kind in SCALED_BY_CONSTANTS else []
    factors = [each for each in factors if each.is_static and each.size <= LARGEST_READ]
    for tensor in (*operands_of(step), *step.outputs):
        if tensor.name not in seen and not (tensor.is_constant and tensor in factors):
            continue
        found = ranges(tensor)
        is_mask = found.low <= -STANDS_FOR_INFINITY and found.high <= FLOAT16_MAX
        if found.peak > FLOAT16_MAX and not is_mask:
            yield Hazard(
                "overflow", step, tensor.name, f"reaches {found.peak:.3g}, beyond float16's 65504", found.peak
            )
        elif 0 < found.peak < FLOAT16_SMALLEST_USEFUL:
            problem = f"stays below {found.peak:.3g}, where float16 keeps few digits or none"
            yield Hazard("underflow", step, tensor.name, problem, found.peak)


def _lost_index(cast: Node, ranges: Ranges) -> Hazard | None:
    source = cast.inputs[0]
    if not source.is_float or not cast.output.type_name.startswith(("int", "uint")):
        return None
    try:
        if not is_whole(source) or not FLOAT16_WHOLE_NUMBERS < (peak := ranges(source).peak) < math.inf:
            return None
    except Unknown:
        return None
    problem = f"counts up to {peak:.0f} in floats, and float16 skips whole numbers from 2049 on"
    return Hazard("index", cast, source.name, problem, peak)


def _beyond_domain(step: Node, domain: Domain, ranges: Ranges, seen: Seen) -> Hazard | None:
    tensor = step.inputs[domain.input]
    if tensor.is_constant or not tensor.is_float:
        return None
    is_seen = tensor.name in seen
    if not is_seen and domain.max is not None:
        return None  # Nearly anything could be large.
    found = ranges(tensor)
    if domain.min is not None and found.low < domain.min and (is_seen or _invites_low_values(step, found)):
        value, side = found.low, f"below {domain.min:g}"
    elif domain.max is not None and found.high > domain.max:
        value, side = found.high, f"above {domain.max:g}"
    else:
        return None
    problem = (
        f"{f'reaches {value:.4g}' if is_seen else 'may be far below 0'}, and {step.op_type} is wrong {side}"
    )
    evidence = f" ({domain.evidence})" if domain.evidence else ""
    return Hazard("domain", step, tensor.name, problem + evidence, found.peak, is_seen)


def _invites_low_values(step: Node, found: Range) -> bool:
    """An Exp whose input may be positive would overflow long before, so the model keeps that input small."""
    if step.op != "Exp" or found.high <= 0:
        return True
    shift = step.inputs[0].made_by("Sub")
    return shift is not None and shift.inputs[1].made_by("ReduceMax") is not None
