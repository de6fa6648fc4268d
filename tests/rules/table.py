"""The table that gives each rule its random case generators. test_table.py runs it, and wants a row for each.

A row is added beside the rule's other tests: by `generates` for ONNX, and by `litert.seeded` for TFLite.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

import onnx

from tests.support import parse

GENERATORS = defaultdict(list)


@dataclass(frozen=True)
class Row:
    draw: object  # From a `Sketch` to its outputs, or to a whole model.
    accepts: object = lambda node: True
    share: float = 1.0  # Of the cases, on which the rule must fire.
    then: object = None  # What must hold of each result.
    within: float = 0  # The error that an approximate rule may make.
    target: str | None = None  # For a rule that only `fix` itself applies.
    cases: int | None = None
    is_own_test: bool = False


def generates(name, draw=None, *arguments, **options):
    """Add a row. Without `draw` it is a decorator, of the function that draws."""
    if draw is None:
        return lambda draw: generates(name, draw, **options)
    GENERATORS[name].append(Row(draw, *arguments, **options))
    return draw


def for_each(values):
    """Call the function, which adds rows, with each of the values."""

    def call(function):
        for value in values:
            function(*value) if function.__code__.co_argcount > 1 else function(value)

    return call


def written(text, opsets=(17,), **constants):
    """Draws from ONNX text. N, M and K are sizes, [[a|b]] is a choice, and a constant "N,3" is random."""

    def draw(s):
        sizes = {letter: str(s.randint(2, 5)) for letter in "NMK"}

        def filled(part):
            chosen = re.sub(r"\[\[(.*?)]](?!])", lambda match: s.choice(match[1].split("|")), part)
            return re.sub(r"\b[NMK]\b", lambda match: sizes[match[0]], chosen)

        values = {
            name: s.weights(*map(int, re.findall(r"\d+", filled(value)))) if isinstance(value, str) else value
            for name, value in constants.items()
        }
        return onnx.shape_inference.infer_shapes(parse(filled(text), values, s.choice(opsets)))

    return draw
