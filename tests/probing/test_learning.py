from itertools import product

import pytest

from graphfit.probing.cases import Outcome
from graphfit.probing.knowledge import Experiment, Knowledge


def learned(facts, rows, refuses):
    knowledge = Knowledge(facts)
    for row in rows:
        outcome = Outcome.REFUSED if refuses(*row) else Outcome.ACCEPTED
        knowledge.experiments.append(Experiment({"row": row}, {}, None, outcome, row=row))
    finding = knowledge.finding("Op")
    limits = [{key: value for key, value in limit.items() if key != "evidence"} for limit in finding.limits]
    return limits, len(finding.unexplained)


def test_two_bounds_on_a_fact_become_one_limit():
    rows = list(product(range(8), "ab"))
    limits, _ = learned({"rank": 1, "mode": 1}, rows, lambda rank, _: not 3 <= rank <= 5)
    assert limits == [{"facts": ["rank"], "min": 3, "max": 5}]


def test_a_limit_that_holds_only_sometimes_gets_a_condition():
    rows = list(product(["linear", "nearest", "cubic"], range(1, 7), [False, True]))
    limits, _ = learned(
        {"mode": 1, "rank": 1, "quantized": 0.3},
        rows,
        lambda mode, rank, q: q and mode != "nearest" and rank > 4,
    )
    assert limits == [
        {"facts": ["rank"], "max": 4, "use": "quantized", "when": {"mode": {"refused": ["nearest"]}}}
    ]


def test_a_list_is_bounded_in_each_element():
    rows = [(pair,) for pair in product(range(1, 5), repeat=2)]
    assert learned({"strides": 1}, rows, lambda pair: max(pair) > 2)[0] == [{"facts": ["strides"], "max": 2}]


def test_types_that_were_not_seen_to_work_are_left_out():
    rows = list(product(["float16", "float32", "int32", "int64", "bool"], range(3)))
    limits, _ = learned({"type": 1, "rank": 1}, rows, lambda dtype, _: not dtype.startswith("float"))
    assert limits == [{"facts": ["type"], "allowed": ["float16", "float32"]}]


def test_an_alignment_is_found():
    limits, _ = learned({"channels": 1}, [(size,) for size in range(1, 33)], lambda size: size % 8)
    assert limits == [{"facts": ["channels"], "multiple_of": 8}]


@pytest.mark.parametrize("order", [1, -1])
def test_the_likelier_of_two_facts_that_explain_equally_is_the_cause(order):
    facts = dict([("rank", 1), ("input0.elements", 2.6)][::order])
    rows = [(rank, 100**rank)[::order] for rank in range(8)]
    limits, _ = learned(facts, rows, lambda *row: row[::order][0] > 5)
    assert limits == [{"facts": ["rank"], "max": 5}]


def test_a_refusal_that_no_fact_explains_is_counted_and_not_invented():
    knowledge = Knowledge({"rank": 1})
    for rank, outcome in [(4, Outcome.ACCEPTED), (4, Outcome.REFUSED), (3, Outcome.ACCEPTED)]:
        knowledge.experiments.append(Experiment({"outcome": outcome}, {}, None, outcome, row=(rank,)))
    finding = knowledge.finding("Op")
    assert (finding.limits, finding.unexplained) == ([], [{"outcome": Outcome.REFUSED}])


def test_a_failure_in_the_importer_is_not_hidden_by_a_refusal():
    knowledge = Knowledge({"mode": 1, "corners": 1}, fails_first=True)
    for mode, corners, _ in product(["linear", "cubic"], [False, True], range(2)):
        outcome = Outcome.FAILS if mode == "cubic" else Outcome.REFUSED if corners else Outcome.ACCEPTED
        knowledge.experiments.append(Experiment({}, {}, None, outcome, row=(mode, corners)))
    limits = [
        (each["facts"], each.get("when"), each.get("effect")) for each in knowledge.finding("Op").limits
    ]
    assert limits == [(["mode"], None, "reject"), (["corners"], None, None)]


def test_a_far_fetched_cause_of_one_case_is_dropped():
    rows = list(product(range(3, 9), repeat=2))
    assert learned({"input0.shape[1]": 2.3, "input0.shape[-1]": 2.3}, rows, lambda *row: row == (5, 6)) == (
        [],
        1,
    )
