"""Say where, and most likely why, a float model goes wrong on its target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphfit.graph import Model, Node
from graphfit.profiles import Profile
from graphfit.runtimes import Toolchain
from graphfit.runtimes.model_files import ModelSource
from graphfit.runtimes.placement import Values
from graphfit.simulate import Outline, outline
from graphfit.simulate.hazards import hazards_on
from graphfit.validation.emulation import RANKINGS, RIGHT_DB, Emulator, closeness_db
from graphfit.validation.layers import first_parting

THRESHOLDS = (
    "Cast",
    "Ceil",
    "Equal",
    "Floor",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Round",
    "Sign",
)
MOST_VISITED = 32


@dataclass(frozen=True)
class Diagnosis:
    kind: Literal["range", "known fault", "rounding", "kernel"]
    layer: str | None
    op: str | None
    cause: str

    def __str__(self) -> str:
        place = (
            f"the first bad layer is {self.layer} ({self.op})" if self.layer else "no layer is wrong alone"
        )
        return f"{place}; the likely cause: {self.cause}"


def diagnose(
    model: Model, source: ModelSource, profile: Profile, toolchain: Toolchain, feeds: Sequence[Values]
) -> Diagnosis | None:
    """`source` is the model's file as it was run. What needs no further run on the target comes first."""
    placed = outline(model, profile)
    for known, refusal in placed.miscomputed[:1]:
        return Diagnosis("known fault", known.name, known.op_type, f"{refusal.message}; `fix` may cure it")
    is_foretold, found = _in_float16(placed, feeds)
    # A delegate's tensors cannot be read.
    if (found and found.kind == "range") or model.format != "onnx":
        return found
    partings = (
        first_parting((model, source, feed), (model, source, feed), False, toolchain) for feed in feeds
    )
    parting = next(filter(None, partings), None)
    node = next((node for node in model.walk() if parting and node.name == parting.layer), None)
    if node is None and not is_foretold:
        cause = "the compiler mishandles layers together; `fix --ignore RULE` shows if a rule made them"
        return Diagnosis("kernel", None, None, cause)
    if found or node is None:
        return found or Diagnosis("rounding", None, None, "float16's rounding adds up over many layers")
    if chooser := _chooser_before(node):
        does = "reorders near ties" if chooser.op in RANKINGS else "carries values across its threshold"
        return Diagnosis("rounding", chooser.name, chooser.op_type, f"rounding to float16 {does}")
    if is_foretold:
        return Diagnosis("rounding", node.name, node.op_type, "it needs more digits than float16 has")
    cause = "the vendor's kernel, since range and rounding do not explain it"
    return Diagnosis("kernel", node.name, node.op_type, cause)


def _in_float16(placed: Outline, feeds: Sequence[Values]) -> tuple[bool, Diagnosis | None]:
    """Whether the model is wrong in float16 on the CPU too, and the first value that does not fit."""
    with Emulator() as emulator:
        expected, seen = emulator.survey(placed.model, feeds)
        runs = zip(expected, emulator.as_target(placed, feeds), strict=True)
        is_wrong = any(closeness_db(want, got) < RIGHT_DB for want, got in runs if want and got)
    hazards = [each for each in hazards_on(placed, seen) if each.is_certain and is_wrong]
    for hazard in sorted(hazards, key=lambda each: each.kind == "underflow")[:1]:
        node = (placed.nodes_of(hazard.step) or [hazard.step])[0]
        cause = str(hazard) + (f"; `fix --data` may cure it with {hazard.cure}" if hazard.cure else "")
        return True, Diagnosis(
            "rounding" if hazard.kind == "underflow" else "range", node.name, node.op_type, cause
        )
    return is_wrong, None


def _chooser_before(node: Node) -> Node | None:
    """The ranking or threshold that this node is, or from which it gets indices or flags."""
    reached = [node]
    for each in reached:
        is_threshold = each.op in THRESHOLDS and each.inputs[0].is_float
        if each.op in RANKINGS or (is_threshold and not (each.op == "Cast" and each.output.is_float)):
            return each
        makers = (tensor.producer for tensor in each.inputs if not tensor.is_float and not tensor.is_constant)
        reached += [maker for maker in makers if maker and maker not in reached][
            : MOST_VISITED - len(reached)
        ]
    return None
