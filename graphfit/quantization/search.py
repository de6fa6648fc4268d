"""Find the fewest layers to raise: try none, try all, then rank them by their harm and bisect."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import log2

import numpy as np

from graphfit.formats import load
from graphfit.graph import Model, Node
from graphfit.graph.survey import CONVERTERS
from graphfit.preprocessing.arrays import Feed
from graphfit.preprocessing.samples import spread
from graphfit.profiles import Profile
from graphfit.progress import report_progress
from graphfit.quantization.blocks import Block, Edge, blocks_of, macs_of
from graphfit.quantization.examiner import Examiner
from graphfit.quantization.quantizers import Quantizer
from graphfit.quantization.scheme import FLOAT
from graphfit.quantization.switchboard import Switchboard
from graphfit.simulate import Simulation, simulate
from graphfit.validation.sources import path_of
from graphfit.validation.tasks import Sample

# The work is shared out by counts and not by the clock, so that every machine finds the same recipe. These
# are the seconds that one core takes, roughly: for a MAC or an activation of a run, and for a weight or a
# node of the quantiser's.
MAC_S, VALUE_S, WEIGHT_S, NODE_S = 3e-11, 3e-9, 1e-7, 4e-3
RANKING_S, BISECTING_S, TRIAL_S = 30, 60, 8
FEWEST_SAMPLES, RANKING_SAMPLES = 12, 4
#: The weight in a layer's harm of the outputs' noise, beside 1 for the harm to the task.
NOISE_WEIGHT = 0.25
#: What raising a layer without MACs costs, as a share of an average one.
LIGHT_COST = 0.5
#: Wide weights double the work again, so they are tried only where there is not even this much room.
SLIGHT_ROOM = 1.25
#: The bisection ends when no more than this share of the MACs and of the nodes is in doubt.
CLOSE_ENOUGH = 0.04


@dataclass
class Candidate:
    raised: frozenset[str]
    in_float: frozenset[str]
    model: Model
    simulation: Simulation
    #: Whether the raised layers have weights of twice the bits.
    refines: bool = False
    #: Its outputs so far, by the number of the sample.
    samples: dict[int, Sample] = field(default_factory=dict)

    @cached_property
    def refused(self) -> set[str]:
        """The nodes that the target leaves to the CPU, but for conversions at the model's edges."""
        cpu = self.simulation.cpu
        return {each.name for each in cpu if each.node.op not in CONVERTERS or each.place == "island"}

    def run(self, examiner: Examiner, indices: Sequence[int]) -> list[Sample]:
        if new := [index for index in indices if index not in self.samples]:
            self.samples.update(zip(new, examiner.samples(self.model, new), strict=True))
        return [self.samples[index] for index in indices]

    def fits_as_well_as(self, other: "Candidate") -> bool:
        mine, theirs = self.simulation, other.simulation
        is_whole = len(mine.partitions) <= max(len(theirs.partitions), 1) and mine.islands <= theirs.islands
        return not theirs.loads or (mine.loads and is_whole and len(self.refused) <= len(other.refused))


class Search:
    """It sees only the examiner's samples at `indices`."""

    def __init__(
        self, model: Model, profile: Profile, quantizer: Quantizer, examiner: Examiner, indices: Sequence[int]
    ) -> None:
        self._model, self._profile, self._quantizer, self._examiner = model, profile, quantizer, examiner
        nodes = model.graph.nodes
        sizes = [(t.is_constant, t.size) for node in nodes for t in node.reads() if t.is_static]
        weights, values = (
            sum(size for is_stored, size in sizes if is_stored == kind) for kind in (True, False)
        )
        self._run_s = MAC_S * macs_of(nodes) + VALUE_S * (values + weights) + 1e-3
        self._make_s = WEIGHT_S * weights + NODE_S * len(nodes)
        self._indices = spread(indices, max(FEWEST_SAMPLES, int(TRIAL_S / self._run_s)))
        self._names = frozenset(node.name for node in nodes)
        self._in_float: frozenset[str] = frozenset()
        self._barred: set[str] = set()
        self._refines = False
        self._spared: list[Block] = []  # Those that the best candidate leaves in 8 bits, the worst first.
        self._chosen: frozenset[str] = frozenset()
        self.narrow: Candidate | None = None

    def make(self, raised: Collection[str], in_float: Collection[str], refines: bool = False) -> Candidate:
        model = load(self._quantizer.make(self._model, raised, in_float, refines), name=self._model.name)
        return Candidate(
            frozenset(raised), frozenset(in_float), model, simulate(model, self._profile), refines
        )

    def plainest(self, in_float: Collection[str]) -> Candidate:
        """Nothing raised. What the target refuses only as integers stays in float, if it has floats."""
        report_progress(f"Quantising to {self._quantizer.scheme.activations}")
        best = self.make((), in_float)
        refused = best.refused & self._names - best.in_float
        if refused and not self._profile.quantization.integer_only:
            refused -= {each.name for each in simulate(self._model, self._profile).cpu}
            if refused and not best.fits_as_well_as(other := self.make((), best.in_float | refused)):
                best = other
        self.narrow, self._in_float = best, best.in_float
        return best

    @cached_property
    def widest(self) -> Candidate:
        """All raised that can be without opening an island."""
        assert self.narrow
        report_progress(f"Quantising to {self._quantizer.scheme.wide}")
        best = self._raising(self._names)
        while not best.fits_as_well_as(self.narrow):
            if not (refused := (best.refused - self.narrow.refused) & best.raised):
                return self.narrow
            self._barred |= refused
            best = self._raising(self._names)
        return best

    def best(self, feeds: Mapping[int, Feed]) -> Candidate:
        """The candidate with the fewest raised that passes with room to spare; else the widest."""
        narrow = self.narrow
        assert narrow
        if self._has_room(narrow):
            return narrow
        if self.widest is not narrow and not self._has_room(self.widest, SLIGHT_ROOM):
            self._refine_weights()
        if self.widest is narrow or not self._has_room(self.widest):
            return self.widest
        ranked, best = self._ranked(feeds), self.widest
        trial_s = self._make_s + self._run_s * len(self._indices)
        steps = min(max(int(BISECTING_S / trial_s), 2), int(log2(len(ranked) + 1)) + 2)
        failing, passing = 0, len(ranked)

        def nodes(count: int) -> set[Node]:
            return {node for block in ranked[:count] for node in block.to_raise}

        for step in range(steps):
            doubtful, every = nodes(passing) - nodes(failing), self._model.graph.nodes
            if passing - failing <= 1 or (
                macs_of(doubtful) <= CLOSE_ENOUGH * macs_of(every)
                and len(doubtful) <= CLOSE_ENOUGH * len(every)
            ):
                break
            report_progress("Raising the most harmful layers", step, steps)
            middle = (failing + passing) // 2
            candidate = self._raising({node.name for node in nodes(middle)})
            if candidate.fits_as_well_as(narrow) and self._has_room(candidate):
                passing, best = middle, candidate
            else:
                failing = middle
                path_of(candidate.model).unlink()
        self._spared, self._chosen = ranked[passing:], best.raised
        return best

    def safer(self) -> Iterator[Candidate]:
        """After `best`: candidates that each leave half as many blocks in 8 bits as the one before.

        They end where too few MACs are left in 8 bits to gain on the widest.
        """
        left, nodes = len(self._spared), self._model.graph.nodes
        while left := left // 2:
            raised = self._chosen | {node.name for block in self._spared[:-left] for node in block.to_raise}
            if macs_of(node for node in nodes if node.name not in raised) <= CLOSE_ENOUGH * macs_of(nodes):
                return
            candidate = self._raising(raised)
            if self.narrow and candidate.fits_as_well_as(self.narrow):
                yield candidate

    def _refine_weights(self) -> None:
        """Wide activations are not enough. From here on a raised layer gets wide weights, if that helps."""
        scheme = self._quantizer.scheme
        if not self._quantizer.unrounded or scheme.wide == FLOAT or scheme.weights != "int8":
            return
        report_progress("Refining the weights")
        refined = self.make(self.widest.raised, self._in_float, refines=True)
        if refined.fits_as_well_as(self.widest) and self._has_room(refined, 1):
            self.widest, self._refines = refined, True

    def _raising(self, names: Collection[str]) -> Candidate:
        return self.make(set(names) - self._barred - self._in_float, self._in_float, self._refines)

    def _has_room(self, candidate: Candidate, room: float | None = None) -> bool:
        return self._examiner.has_room(candidate.run(self._examiner, self._indices), room)

    def _ranked(self, feeds: Mapping[int, Feed]) -> list[Block]:
        """By the harm that each does for the work that raising it adds, the worst first."""
        model, is_onnx = self._model, self._model.format == "onnx"
        runs = RANKING_S / (self._run_s + (0 if is_onnx else self._make_s / RANKING_SAMPLES))
        blocks, always_narrow = blocks_of(
            model, max(int(runs / 2), 8), self._profile.quantization.narrow_operands
        )
        if len(blocks) < 2:
            return blocks
        count = min(max(int(runs / len(blocks)), 1), 2 * RANKING_SAMPLES)
        hardest = self._hardest()[:count]
        trials = (
            self._on_switchboard(blocks, always_narrow, [feeds[index] for index in hardest])
            if is_onnx
            else self._each_narrow(blocks, hardest)
        )
        found: list[tuple[float, float]] = []
        for samples in trials:
            report_progress("Ranking layers", len(found), len(blocks))
            found.append(self._examiner.reference.rubric.distances(samples))
        distances = np.nan_to_num(found, nan=1e30, posinf=1e30)
        harms = distances / (np.median(distances, 0) + 1e-30) @ [1, NOISE_WEIGHT]
        costs = np.array([macs_of(block.to_raise) for block in blocks], float)
        return [
            blocks[at] for at in np.argsort(-harms / (costs + LIGHT_COST * costs.mean() + 1), kind="stable")
        ]

    def _hardest(self) -> list[int]:
        """The samples, those that suffer most from 8 bits first."""
        assert self.narrow
        samples, rubric = self.narrow.samples, self._examiner.reference.rubric
        return sorted(self._indices, key=lambda index: rubric.distances([samples[index]]), reverse=True)

    def _on_switchboard(
        self, blocks: Sequence[Block], always_narrow: list[Edge], feeds: Sequence[Feed]
    ) -> Iterator[list[Sample]]:
        """For each block, the outputs with only that one in 8 bits, against those with none."""
        edges = [*always_narrow, *(edge for block in blocks for edge in block.edges)]
        has_exact_weights = self._refines or self._quantizer.scheme.wide == FLOAT
        unrounded = self._quantizer.unrounded if has_exact_weights else None
        board = Switchboard(self._model, edges, self._quantizer.ranges(), unrounded)
        exact = board.run(always_narrow, (), feeds)
        for block in blocks:
            yield list(
                map(Sample, feeds, exact, board.run([*always_narrow, *block.edges], block.nodes, feeds))
            )

    def _each_narrow(self, blocks: Sequence[Block], indices: Sequence[int]) -> Iterator[list[Sample]]:
        """The same, from a model that the quantiser makes for each block."""
        exact = self.widest.run(self._examiner, indices)
        for block in blocks:
            candidate = self._raising(self._names - {node.name for node in block.nodes})
            found = candidate.run(self._examiner, indices)
            path_of(candidate.model).unlink()
            yield [each._replace(want=wide.got) for each, wide in zip(found, exact, strict=True)]
