"""One run of `quantize`, from a float model on disk to the quantised one that is written."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from graphfit.formats import load
from graphfit.graph import Model
from graphfit.graph.survey import is_quantized
from graphfit.preprocessing.arrays import Feed
from graphfit.profiles import Profile
from graphfit.progress import report_progress
from graphfit.quantization.blocks import macs_of
from graphfit.quantization.examiner import Examiner
from graphfit.quantization.preparation import Preparation, Rewriter, check_names
from graphfit.quantization.quantizers import Quantizer
from graphfit.quantization.recipe import Recipe
from graphfit.quantization.scheme import FLOAT
from graphfit.quantization.search import Candidate, Search
from graphfit.simulate import simulate
from graphfit.validation import Comparison
from graphfit.validation.sources import path_of

#: One sample in this many is kept from the calibration and the search.
HELD_BACK_EVERY = 4


@dataclass
class Outcome:
    candidate: Candidate
    #: On the samples held back.
    comparison: Comparison
    failures: list[str]
    applied: dict[str, int] = field(default_factory=dict)
    fails_only_held_back: bool = False
    warnings: list[str] = field(default_factory=list)
    narrow_mac_share: float | None = None
    unraised_ms: float | None = None


@dataclass
class Job:
    profile: Profile
    quantizer: Quantizer
    examiner: Examiner
    rewrite: Rewriter
    seen: list[int] = field(default_factory=list)
    held_back: list[int] = field(default_factory=list)

    def run(self, recipe: Recipe, excluded: Collection[str], replays: bool, searches: bool) -> Outcome:
        """Unless it `replays` the recipe, the nodes are chosen here; none is raised unless it `searches`."""
        for first in (1, HELD_BACK_EVERY - 1):
            original, feeds = self.examiner.original, self._hold_back(first)
            prepared = Preparation(
                load(path_of(original), name=original.name), feeds, self.profile, self.quantizer, excluded
            )
            prepared.run(recipe.preparations, self.rewrite)
            check_names(prepared.model, [*recipe.raised, *recipe.in_float], "--recipe")
            may_retry = first == 1 and len(self.held_back) > 1
            outcome = self._attempt(prepared, recipe if replays else None, searches, may_retry)
            if not (may_retry and outcome.fails_only_held_back):
                break
        if first > 1:
            outcome.warnings.append(
                "only the samples held back failed, so they were calibrated on and others were held back; "
                "the data's range is wide for its size, and more samples would be safer"
            )
        if not is_quantized(outcome.candidate.model):
            outcome.warnings.append(
                "no layer could be quantised within the gate, so the model is still a float one"
            )
        outcome.applied = dict(prepared.done + Counter(outcome.applied))
        outcome.narrow_mac_share = self._narrow_share(prepared.model, outcome.candidate)
        return outcome

    def _hold_back(self, first: int) -> list[Feed]:
        """Gives the feeds that are left."""
        feeds = self.examiner.reference.baseline.feeds
        usable = self.examiner.usable(range(len(feeds)))
        self.held_back = usable[first::HELD_BACK_EVERY]
        self.seen = [index for index in usable if index not in self.held_back]
        return [feeds[index].values for index in self.seen]

    def _attempt(
        self, prepared: Preparation, recipe: Recipe | None, searches: bool, may_retry: bool
    ) -> Outcome:
        feeds = [prepared.as_calibrated(feed) for feed in prepared.feeds]
        report_progress(f"Calibrating on {len(feeds)} samples")
        self.quantizer.calibrate(prepared.model, feeds)
        search = Search(prepared.model, self.profile, self.quantizer, self.examiner, self.seen)
        if recipe:
            return self._judged(
                search.make(
                    recipe.raised, {*recipe.in_float, *prepared.in_float()}, recipe.raised_weights == "split"
                )
            )
        narrow = search.plainest(prepared.in_float())
        chosen = search.best(dict(zip(self.seen, feeds, strict=True))) if searches else narrow
        outcome = self._judged(chosen)
        for safer in search.safer() if outcome.failures else ():
            if not (outcome := self._judged(safer)).failures:
                break
        # All in float would pass, and be no integer model: it comes after everything else.
        waits = self.quantizer.scheme.wide == FLOAT and may_retry and outcome.fails_only_held_back
        if outcome.failures and searches and not waits and search.widest is not chosen:
            outcome = self._judged(search.widest)
        return replace(outcome, unraised_ms=narrow.simulation.latency.total_ms)

    def _judged(self, candidate: Candidate) -> Outcome:
        applied: dict[str, int] = {}
        # Bytes that the float model widened are narrowed again, and the two steps can merge.
        takes_bytes = any(tensor.quantization for tensor in self.examiner.original.graph.inputs)
        if candidate.refused or takes_bytes or not candidate.simulation.loads:
            model, applied = self.rewrite(candidate.model, self.profile, self.quantizer.new_path())
            candidate = replace(candidate, model=model, simulation=simulate(model, self.profile), samples={})
        report_progress("Comparing with the float model")
        seen = candidate.run(self.examiner, self.seen)
        unseen = candidate.run(self.examiner, self.held_back) or seen
        # The samples held back are few, so the others must pass with them.
        failures = self.examiner.failures(unseen) or [
            f"with the calibration samples, {each}" for each in self.examiner.failures([*seen, *unseen])
        ]
        only_held_back = bool(failures) and not self.examiner.failures(seen)
        if not candidate.simulation.loads:
            causes = (refusal.message for _, refusal in candidate.simulation.failures)
            failures.append(f"{self.profile.name} will not load it: {next(causes, 'its shapes do not fit')}")
        return Outcome(candidate, self.examiner.compare(unseen), failures, applied, only_held_back)

    def _narrow_share(self, model: Model, candidate: Candidate) -> float | None:
        nodes = model.graph.nodes
        if not (total := macs_of(nodes)):
            return None
        wide = candidate.raised | candidate.in_float
        is_narrow = "8" in self.quantizer.scheme.activations
        return macs_of([node for node in nodes if is_narrow and node.name not in wide]) / total
