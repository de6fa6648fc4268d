"""One run of `quantize`, from a float model on disk to the quantised one that is written."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from graphfit.graph import Model
from graphfit.profiles import Profile
from graphfit.progress import report_progress
from graphfit.quantization.blocks import macs_of
from graphfit.quantization.examiner import Examiner
from graphfit.quantization.preparation import Preparation, Rewriter, check_names
from graphfit.quantization.quantizers import Quantizer
from graphfit.quantization.recipe import Recipe
from graphfit.quantization.search import Candidate, Search
from graphfit.simulate import simulate
from graphfit.validation import Comparison

#: One sample in this many is kept from the calibration and the search.
HELD_BACK_EVERY = 4


@dataclass
class Outcome:
    candidate: Candidate
    #: On the samples held back.
    comparison: Comparison
    failures: list[str]
    applied: dict[str, int] = field(default_factory=dict)
    narrow_mac_share: float | None = None
    unraised_ms: float | None = None


@dataclass
class Job:
    profile: Profile
    quantizer: Quantizer
    examiner: Examiner
    rewrite: Rewriter

    def __post_init__(self) -> None:
        usable = self.examiner.usable(range(len(self.examiner.reference.baseline.feeds)))
        self.held_back = usable[1::HELD_BACK_EVERY]
        self.seen = [index for index in usable if index not in self.held_back]

    def run(self, recipe: Recipe, excluded: Collection[str], replays: bool, searches: bool) -> Outcome:
        """Unless it `replays` the recipe, the nodes are chosen here; none is raised unless it `searches`."""
        feeds = [self.examiner.reference.baseline.feeds[index].values for index in self.seen]
        prepared = Preparation(self.examiner.original, feeds, self.profile, self.quantizer, excluded)
        prepared.run(recipe.preparations, self.rewrite)
        model = prepared.model
        check_names(model, [*recipe.raised, *recipe.in_float], "--recipe")
        report_progress(f"Calibrating on {len(feeds)} samples")
        self.quantizer.calibrate(model, prepared.feeds)
        search = Search(model, self.profile, self.quantizer, self.examiner, self.seen)
        if replays:
            outcome = self._judged(search.make(recipe.raised, {*recipe.in_float, *prepared.in_float()}))
        else:
            narrow = search.plainest(prepared.in_float())
            chosen = search.best(prepared.feeds) if searches else narrow
            outcome = self._judged(chosen)
            if outcome.failures and searches and search.widest is not chosen:
                outcome = self._judged(search.widest)
            outcome.unraised_ms = narrow.simulation.latency.total_ms
        for name, count in prepared.done.items():
            outcome.applied[name] = outcome.applied.get(name, 0) + count
        outcome.narrow_mac_share = self._narrow_share(model, outcome.candidate)
        return outcome

    def _judged(self, candidate: Candidate) -> Outcome:
        applied: dict[str, int] = {}
        if candidate.refused or not candidate.simulation.loads:
            model, applied = self.rewrite(candidate.model, self.profile, self.quantizer.new_path())
            candidate = replace(candidate, model=model, simulation=simulate(model, self.profile))
        report_progress("Comparing with the float model")
        seen = self.examiner.samples(candidate.model, self.seen)
        unseen = self.examiner.samples(candidate.model, self.held_back) if self.held_back else seen
        # The samples held back are few, so the others must pass with them.
        failures = self.examiner.failures(unseen) or [
            f"with the calibration samples, {each}" for each in self.examiner.failures([*seen, *unseen])
        ]
        if not candidate.simulation.loads:
            causes = (refusal.message for _, refusal in candidate.simulation.failures)
            failures.append(f"{self.profile.name} will not load it: {next(causes, 'its shapes do not fit')}")
        return Outcome(candidate, self.examiner.compare(unseen), failures, applied)

    def _narrow_share(self, model: Model, candidate: Candidate) -> float | None:
        nodes = model.graph.nodes
        if not (total := macs_of(nodes)):
            return None
        wide = candidate.raised | candidate.in_float
        is_narrow = "8" in self.quantizer.scheme.activations
        return macs_of([node for node in nodes if is_narrow and node.name not in wide]) / total
