"""A toolchain's verdict beside the simulator's, and the records of verdicts that the tests replay."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.profiles import Profile
from graphfit.runtimes import Placement
from graphfit.simulate import simulate
from graphfit.simulate.work import as_run, macs_of

RECORDS = Path(__file__).parents[1] / "tests" / "simulate" / "verdicts"


@dataclass(frozen=True)
class Verdict:
    loads: bool
    partitions: int = 0
    nodes: Counter[str] = field(default_factory=Counter)  # By name, or by operator if the runtime made it.
    ops: frozenset[str] = frozenset()
    engines: Mapping[str, str | None] = field(default_factory=dict, compare=False)  # By layer.
    macs: Mapping[str, int] = field(default_factory=dict, compare=False)  # Of each layer; only predicted.

    @property
    def is_whole(self) -> bool:
        return self.loads and self.partitions == 1 and not self.ops


EVERYTHING_SUPPORTED = Verdict(loads=True, partitions=1)


def real_verdict(placement: Placement) -> Verdict:
    if not placement.loads:
        return Verdict(loads=False)
    found = _verdict(placement.partitions, [(node.name, node.op, node.inserted) for node in placement.cpu])
    return replace(found, engines={node.name: node.engine for node in placement.accelerator if node.engine})


def predicted_verdict(model: Model | Path, profile: Profile) -> Verdict:
    try:
        result = simulate(load(model) if isinstance(model, Path) else model, profile)
    except InputError:
        return Verdict(loads=False)
    macs = {node.name: macs_of(as_run(node)) or 0 for node in result.model.graph.nodes if profile.engines}
    if not result.loads:
        return Verdict(loads=False, macs=macs)
    found = _verdict(len(result.partitions), [(each.name, each.op, each.is_added) for each in result.cpu])
    return replace(found, engines={step.name: name for step, (name, _) in result.engines.items()}, macs=macs)


def _verdict(partitions: int, cpu: list[tuple[str, str, bool]]) -> Verdict:
    nodes = Counter({name for name, _, is_added in cpu if not is_added})
    nodes.update(f"+{op}" for _, op, is_added in cpu if is_added)
    return Verdict(True, partitions, nodes, frozenset(op for _, op, _ in cpu))


def tally(real: Verdict, predicted: Verdict) -> Counter[str]:
    """A refusal is a partition count of its own. CPU nodes are compared where the toolchain compiles."""
    counts: dict[str, int] = {"files": 1, "whole": real.is_whole == predicted.is_whole}
    for prefix, guess in (("", predicted), ("floor ", EVERYTHING_SUPPORTED)):
        counts[f"{prefix}partitions"] = (real.loads, real.partitions) == (guess.loads, guess.partitions)
        counts[f"{prefix}types"] = real.loads and guess.loads and real.ops == guess.ops
    if real.loads:
        counts |= {
            "compiled": 1,
            "split": real.partitions > 1,
            "right": (real.nodes & predicted.nodes).total(),
        }
        counts |= {"real": real.nodes.total(), "predicted": predicted.nodes.total()}
        counts["missed"] = real.partitions > 1 and predicted.loads and predicted.partitions == 1
        # A layer whose engine the toolchain's log does not show counts as a miss.
        taken = {name: macs for name, macs in predicted.macs.items() if name not in real.nodes}
        right = (name for name in taken if real.engines.get(name, "") == predicted.engines.get(name))
        counts |= {"macs": sum(taken.values()), "engines": sum(taken[name] for name in right)}
    return Counter({key: int(value) for key, value in counts.items()})


def scores(total: Counter[str]) -> dict[str, int]:
    """The counts that may not fall. Mistakes count as negative."""
    return {
        **{key: total[key] for key in ("partitions", "types", "whole", "right", "engines")},
        "wrongly on the CPU": total["right"] - total["predicted"],
        "split called clean": -total["missed"],
    }


def fingerprint(models: Iterable[Model]) -> str:
    """Changes with the graphs' structure, and not with how a library happens to write them."""
    nodes = [(node.op, node.name, [t.shape for t in node.outputs]) for each in models for node in each.walk()]
    return hashlib.sha256(repr(nodes).encode()).hexdigest()[:16]


def write_record(profile: Profile, verdicts: Mapping[Path, Verdict], total: Counter[str]) -> None:
    """The files are the random graphs, named by their seeds."""
    assert profile.toolchain
    record = {
        "tool": profile.toolchain.version,
        "graphs": fingerprint(map(load, verdicts)),
        "scores": scores(total),
        "verdicts": {
            path.stem: [each.partitions, each.nodes, sorted(each.ops), *filter(None, [each.engines])]
            if each.loads
            else None
            for path, each in verdicts.items()
        },
    }
    fields = (
        f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in record.items()
    )
    (RECORDS / f"{profile.name}.{profile.format}.json").write_text("{\n" + ",\n".join(fields) + "\n}\n")


def read_record(path: Path) -> tuple[str, dict[str, int], dict[int, Verdict]]:
    """The graphs' fingerprint, the scores when it was written, and the verdict for each seed."""
    record = json.loads(path.read_bytes())
    verdicts = {
        int(seed): Verdict(True, each[0], Counter(each[1]), frozenset(each[2]), *each[3:])
        if each
        else Verdict(False)
        for seed, each in record["verdicts"].items()
    }
    return record["graphs"], record["scores"], verdicts
