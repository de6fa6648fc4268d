from importlib import import_module
from pathlib import Path

import pytest

from tests.rules.sketch import RULES, holds
from tests.rules.table import GENERATORS

ROOT = Path(__file__).parents[2]
for path in sorted(ROOT.glob("tests/*/test_*.py")):
    if any(f"tests.{module} import" in path.read_text() for module in ("rules.table", "tflite.litert")):
        import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
ROWS = [
    pytest.param(name, row, id=name)
    for name, rows in GENERATORS.items()
    for row in rows
    if not row.is_own_test
]


def test_every_rule_has_a_generator():
    assert sorted(RULES.keys() ^ GENERATORS.keys()) == []


@pytest.mark.parametrize(("name", "row"), ROWS)
def test_a_rule_keeps_the_results_of_its_random_cases(name, row):
    holds(name, row.draw, row.accepts, row.share, row.then, row.within, row.target, row.cases)
