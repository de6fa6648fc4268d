"""A toolchain's verdict beside the simulator's, and the records of verdicts that the tests replay."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.graph import Model
from graphfit.profiles import Profile
from graphfit.runtimes import Placement
from graphfit.simulate import outline

RECORDS = Path(__file__).parents[1] / "tests" / "simulate" / "verdicts"


@dataclass(frozen=True)
class Verdict:
    loads: bool
    partitions: int = 0
    nodes: Counter[str] = field(default_factory=Counter)  # By name, or by operator if the runtime made it.
    ops: frozenset[str] = frozenset()

    @property
    def is_whole(self) -> bool:
        return self.loads and self.partitions == 1 and not self.ops


EVERYTHING_SUPPORTED = Verdict(loads=True, partitions=1)


def real_verdict(placement: Placement) -> Verdict:
    if not placement.loads:
        return Verdict(loads=False)
    return _verdict(placement.partitions, [(node.name, node.op, node.inserted) for node in placement.cpu])


def predicted_verdict(model: Model | Path, profile: Profile) -> Verdict:
    try:
        result = outline(load(model) if isinstance(model, Path) else model, profile)
    except InputError:
        return Verdict(loads=False)
    if not result.loads:
        return Verdict(loads=False)
    return _verdict(len(result.partitions), [(each.name, each.op, each.is_added) for each in result.cpu])


def _verdict(partitions: int, cpu: list[tuple[str, str, bool]]) -> Verdict:
    nodes = Counter({name for name, _, is_added in cpu if not is_added})
    nodes.update(f"+{op}" for _, op, is_added in cpu if is_added)
    return Verdict(True, partitions, nodes, frozenset(op for _, op, _ in cpu))


def tally(real: Verdict, predicted: Verdict) -> Counter[str]:
    """A refusal is a partition count of its own. CPU nodes are compared where the toolchain compiles."""
    counts = {"files": 1, "whole": real.is_whole == predicted.is_whole}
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
    return Counter({key: int(value) for key, value in counts.items()})


def scores(total: Counter[str]) -> dict[str, int]:
    """The counts that may not fall. Mistakes count as negative."""
    return {
        **{key: total[key] for key in ("partitions", "types", "whole", "right")},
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
            path.stem: [each.partitions, each.nodes, sorted(each.ops)] if each.loads else None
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
        int(seed): Verdict(True, each[0], Counter(each[1]), frozenset(each[2])) if each else Verdict(False)
        for seed, each in record["verdicts"].items()
    }
    return record["graphs"], record["scores"], verdicts
