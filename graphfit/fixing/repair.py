"""Apply the rules that cure what float16 cannot hold. They gain no time, so the search does not try them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from graphfit.graph import Node, Tensor
from graphfit.numerics.arithmetic import Assumption, Seen
from graphfit.numerics.half import FLOAT16_MAX
from graphfit.rewrite.attempt import attempt
from graphfit.rewrite.editor import Change, Editor, is_live
from graphfit.rewrite.moves import Step
from graphfit.rewrite.rule import Rule
from graphfit.simulate.hazards import NORM_GUARD, SCALING, Hazard

NORM_CURES = ("fuse-layer-norm", "fuse-rms-norm", NORM_GUARD)
# Where one norm overflows, those that come this near to it will on other inputs.
NEAR_OVERFLOW = FLOAT16_MAX / 256


class Repair:
    def __init__(self, editor: Editor, rules: Sequence[Rule], accepts: Callable[[Node], bool]) -> None:
        self._editor, self._accepts = editor, accepts
        self.steps: list[Step] = []
        dialect = editor.model.dialect
        self._rules = {
            r.name: r for r in rules if dialect.format in r.formats and r.min_opset <= dialect.opset
        }

    def cure(self, hazards: Sequence[Hazard], seen: Seen | None, is_made_up: bool) -> None:
        """Norms come first and alone: their cures hold for all values, and may leave nothing else to do."""
        if not hazards:
            return
        editor, arithmetic = self._editor, self._editor.arithmetic
        graph = editor.model.graph
        tensors = {tensor.name: tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs)}
        if seen and self._cure_norms(
            [tensors[each.tensor] for each in hazards if each.tensor in tensors], seen
        ):
            return
        editor.arithmetic = replace(arithmetic, seen=lambda: seen) if seen else arithmetic
        for hazard in hazards:
            for rule, node in _candidates(hazard, tensors, seen or {}):
                if self._apply(rule, node):
                    if is_made_up and rule == SCALING:
                        made = Assumption(rule, hazard.tensor, f"|x| <= {2 * hazard.peak:.3g}")
                        editor.journal.set(editor, "assumptions", (*editor.assumptions, made))
                        self.steps[-1] = replace(self.steps[-1], position=editor.journal.position)
                    break
        editor.arithmetic = arithmetic

    def _cure_norms(self, unfit: Sequence[Tensor], seen: Seen) -> bool:
        near = (node for tensor in unfit for node in (tensor.producer, *tensor.consumers))
        means = dict.fromkeys(node for node in near if node and node.op == "ReduceMean")
        if not sum(any(self._apply(name, mean) for name in NORM_CURES) for mean in means):
            return False
        for node in self._editor.model.graph.nodes:
            squares = seen.get(node.inputs[0].name) if node.op == "ReduceMean" else None
            if squares and squares.peak > NEAR_OVERFLOW:
                any(self._apply(name, node) for name in NORM_CURES)
        return True

    def _apply(self, name: str, node: Node | None) -> bool:
        rule, journal = self._rules.get(name), self._editor.journal
        if rule is None or node is None or not is_live(node):
            return False
        start = journal.position
        change = attempt(rule, node, self._editor, self._accepts)
        if not isinstance(change, Change):
            return False
        if rule.roots and not all(map(self._accepts, change.added)):
            journal.seek(start)  # A fusion that the target refuses. A later cure needs no fallback.
            return False
        self.steps.append(Step(rule, node.name, journal.position))
        return True


def _candidates(hazard: Hazard, tensors: dict[str, Tensor], seen: Seen) -> Iterator[tuple[str, Node | None]]:
    result, tensor = tensors.get(hazard.step.output.name), tensors.get(hazard.tensor)
    at_step = result.producer if result else None
    if hazard.kind in ("index", "domain"):
        yield hazard.cure or "", at_step
        return
    if tensor is not None and not tensor.is_constant:
        yield SCALING, _first_to_overflow(tensor.producer, seen)
    yield SCALING, at_step


def _first_to_overflow(node: Node | None, seen: Seen) -> Node | None:
    """The overflow may start inside a fused step, or on the CPU, where it does no harm as yet."""
    while node is not None:
        large = (t.producer for t in node.inputs if t.name in seen and seen[t.name].peak > FLOAT16_MAX)
        if (earlier := next(large, None)) is None:
            break
        node = earlier
    return node
