"""Apply the rules that cure what float16 cannot hold. They gain no time, so the search does not try them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from graphfit.graph import Node, Tensor
from graphfit.numerics.arithmetic import Assumption, Seen
from graphfit.numerics.half import FLOAT16_MAX
from graphfit.rewrite.attempt import RuleCrash, attempt
from graphfit.rewrite.editor import Change, Editor, is_live
from graphfit.rewrite.moves import Step
from graphfit.rewrite.rule import Rule
from graphfit.simulate.hazards import NORM_GUARD, SCALING, Hazard

NORM_CURES = ("fuse-layer-norm", "fuse-rms-norm", NORM_GUARD)


@dataclass(frozen=True)
class Survey:
    """What a run of the model, as it now stands, has shown."""

    hazards: Sequence[Hazard]
    seen: Seen = field(default_factory=dict)
    norms: Collection[str] = ()  # The means of squares that are held in float16, and may be rewritten.
    is_made_up: bool = False


class Repair:
    def __init__(self, editor: Editor, rules: Sequence[Rule], accepts: Callable[[Node], bool]) -> None:
        self._editor, self._accepts = editor, accepts
        self.steps: list[Step] = []
        self.crashes: dict[str, str] = {}
        dialect = editor.model.dialect
        self._rules = {
            r.name: r for r in rules if dialect.format in r.formats and r.min_opset <= dialect.opset
        }

    def cure(self, survey: Survey) -> None:
        """Norms come first and alone: their cures hold for all values, and may leave nothing else to do."""
        hazards, seen = survey.hazards, survey.seen
        if not (hazards or survey.norms):
            return
        editor, arithmetic = self._editor, self._editor.arithmetic
        graph = editor.model.graph
        tensors = {tensor.name: tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs)}
        means = [tensors[name].producer for name in survey.norms if name in tensors and name in seen]
        self._cure_norms(filter(None, means), {each.tensor for each in hazards}, seen)
        if self.steps:
            return
        editor.arithmetic = replace(arithmetic, seen=lambda: seen) if seen else arithmetic
        for hazard in hazards:
            for rule, node in _candidates(hazard, tensors):
                if self._apply(rule, node):
                    if survey.is_made_up and rule == SCALING:
                        made = Assumption(rule, hazard.tensor, f"|x| <= {2 * hazard.peak:.3g}")
                        editor.journal.set(editor, "assumptions", (*editor.assumptions, made))
                        self.steps[-1] = replace(self.steps[-1], position=editor.journal.position)
                    break
        editor.arithmetic = arithmetic

    def _cure_norms(self, means: Iterable[Node], unfit: Collection[str], seen: Seen) -> None:
        peaks = {mean: seen.get(mean.inputs[0].name, seen[mean.output.name]).peak for mean in means}
        # Where one norm overflows, others that are further from it will on other inputs.
        near = FLOAT16_MAX / (16**2 if max(peaks.values(), default=0) > FLOAT16_MAX else 4**2)
        for mean, peak in peaks.items():
            if peak > near or mean.inputs[0].name in unfit or mean.output.name in unfit:
                any(self._apply(name, mean) for name in NORM_CURES)

    def _apply(self, name: str, node: Node | None) -> bool:
        rule, journal = self._rules.get(name), self._editor.journal
        if rule is None or node is None or not is_live(node):
            return False
        start = journal.position
        try:
            change = attempt(rule, node, self._editor, self._accepts)
        except RuleCrash as crash:
            self.crashes[name] = str(crash)
            return False
        if not isinstance(change, Change):
            return False
        if rule.roots and not all(map(self._accepts, change.added)):
            journal.seek(start)  # A fusion that the target refuses. A later cure needs no fallback.
            return False
        self.steps.append(Step(rule, node.name, journal.position))
        return True


def _candidates(hazard: Hazard, tensors: dict[str, Tensor]) -> Iterator[tuple[str, Node | None]]:
    result, tensor = tensors.get(hazard.step.output.name), tensors.get(hazard.tensor)
    at_step = result.producer if result else None
    if hazard.kind in ("index", "domain"):
        yield hazard.cure or "", at_step
        return
    if tensor is not None and not tensor.is_constant:
        yield SCALING, tensor.producer
    yield SCALING, at_step
