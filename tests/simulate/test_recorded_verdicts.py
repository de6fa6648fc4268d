"""Replay what the real toolchains said of seeded random graphs. Agreement with them may not fall.

`python -m benchmarks.agreement --set random --record` asks them again, and raises the scores.
"""

from collections import Counter
from functools import cache

import pytest

from benchmarks import random_onnx, random_tflite
from benchmarks.verdicts import RECORDS, fingerprint, predicted_verdict, read_record, scores, tally
from graphfit.formats import load
from graphfit.profiles import load_profile


@cache
def graph(format, seed):
    return load({"onnx": random_onnx, "tflite": random_tflite}[format].random_model(seed))


@pytest.mark.parametrize("record", sorted(RECORDS.glob("*.json")), ids=lambda path: path.stem)
def test_agreement_does_not_fall(record):
    target, format = record.stem.split(".")
    graphs, floor, verdicts = read_record(record)
    assert fingerprint(graph(format, seed) for seed in verdicts) == graphs, "the random graphs have changed"
    profile = load_profile(target, format)
    counts = (tally(real, predicted_verdict(graph(format, seed), profile)) for seed, real in verdicts.items())
    now = scores(sum(counts, Counter()))
    assert not {key: (floor[key], now[key]) for key in floor if now[key] < floor[key]}
