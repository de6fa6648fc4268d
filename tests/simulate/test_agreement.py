from collections import Counter

import numpy as np
import onnx
import pytest

from benchmarks.agreement import row
from benchmarks.random_onnx import random_model
from benchmarks.verdicts import Verdict, real_verdict, tally
from graphfit.runtimes import PlacedNode, Placement
from tests.support import random_feeds, session


def split(partitions, *names):
    return Verdict(True, partitions, Counter(names), frozenset(name.upper() for name in names))


def test_the_figures_of_a_row():
    pairs = [
        (split(1), split(1)),
        (split(2, "a", "b"), split(1, "a")),
        (split(2, "a"), split(2, "a", "c", "d")),
        (Verdict(loads=False), split(1)),
    ]
    total = sum((tally(real, predicted) for real, predicted in pairs), Counter())
    assert (
        row("t", "s", total)
        == "| t | s | 4 | 3 | 2 | 50.0% | 25.0% | 33.3% | 33.3% | 50.0% | 66.7% | 75.0% | 1 | - |"
    )


def test_nodes_that_the_runtime_made_are_compared_by_operator():
    cpu = (PlacedNode("act", "Erf"), *[PlacedNode("token", "Transpose", inserted=True)] * 2)
    assert real_verdict(Placement(loads=True, partitions=2, cpu=cpu)).nodes == {"act": 1, "+Transpose": 2}


@pytest.mark.parametrize("seed", range(1000, 1015))
def test_random_graphs_are_valid_finite_and_repeatable(seed):
    model = random_model(seed)
    onnx.checker.check_model(model, full_check=True)
    assert model == random_model(seed) != random_model(seed + 1)
    assert all(np.isfinite(output).all() for output in session(model).run(None, random_feeds(model)[0]))
