"""Say a fact in the user's words, such as "the rank of its first input" for `input0.rank`.

A computed fact is said by the first sentence of its docstring, which starts with "The" or "Whether".
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from graphfit.profiles.bounds import describe, show
from graphfit.profiles.facts import computed_facts
from graphfit.profiles.facts.paths import POSITION, split
from graphfit.profiles.facts.tensors import PROPERTIES
from graphfit.profiles.schema import Bounds

ORDINALS = ("first", "second", "third", "fourth", "fifth")
# One of them, and all of them.
GROUPS = {
    "inputs": ("an input", "its inputs"),
    "outputs": ("an output", "its outputs"),
    "tensors": ("an input or output", "its inputs and outputs"),
    "activations": ("a computed input or output", "its computed inputs and outputs"),
    "variables": ("a computed input", "its computed inputs"),
    "constants": ("a constant input", "its constant inputs"),
}
# What a tensor is if the property holds, and if not.
STATES = {
    "present": ("is given", "is left out"),
    "static": ("has a static shape", "has a dynamic shape"),
    "ranked": ("has a known rank", "has an unknown rank"),
    "constant": ("is a constant", "is not a constant"),
    "symmetric": ("is quantised symmetrically", "is quantised asymmetrically"),
    "declared": ("has its type stated in the file", "has no type stated in the file"),
    "graph_input": ("is an input of the model", "is not an input of the model"),
    "graph_output": ("is an output of the model", "is not an output of the model"),
}
NOUNS = {
    "elements": "the number of elements of",
    "bytes": "the size in bytes of",
    "quantization": "the quantisation of",
    "producer": "the operator that makes",
    "consumers": "the list of readers of",
}
SUMMARIES = {
    "length": "the length of",
    "sum": "the sum of",
    "product": "the product of",
    "max": "the largest of",
    "min": "the smallest of",
    "abs": "the magnitude of",
}


@dataclass(frozen=True)
class Phrase:
    text: str  # A noun, or for a truth value the clause that says that it holds.
    is_clause: bool = False
    negation: str | None = None

    def case(self, holds: bool) -> str:
        return (
            f"when {self.text}"
            if holds
            else f"when {self.negation}"
            if self.negation
            else f"unless {self.text}"
        )


@cache
def phrase_of(fact: str) -> Phrase:
    head, steps = split(fact)
    if steps and steps[0] in PROPERTIES:
        return _of_tensor(head, steps[0], steps[1:])
    if (function := computed_facts().get(head)) is None:
        return _stepped(head, steps)
    sentence = re.split(r": |\.(?: |$)", " ".join((function.__doc__ or "").split()))[0]
    if sentence.startswith("Whether "):
        return Phrase(sentence.removeprefix("Whether "), is_clause=True)
    return _stepped(f"t{sentence[1:]}" if sentence.startswith("The ") else f"its {_spaced(head)}", steps)


def _spaced(name: str) -> str:
    return name.replace("_", " ")


def _of_tensor(head: str, quality: str, steps: list[str]) -> Phrase:
    is_summed_up = any(step.isalpha() for step in steps)
    if head in GROUPS:
        subject = GROUPS[head][is_summed_up]
    elif position := POSITION.fullmatch(head):
        side, index = position[1], int(position[2])
        ordinal = "" if (side, index) == ("output", 0) else f"{ORDINALS[index]} " if index < 5 else None
        subject = f"its {side} {index}" if ordinal is None else f"its {ordinal}{side}"
    else:
        subject = "its data" if head in ("input", "data") else f"its input {head}"
    if quality in STATES:
        holds, fails = STATES[quality]
        if head not in GROUPS:
            return Phrase(f"{subject} {holds}", True, f"{subject} {fails}")
        one, every = GROUPS[head]
        part = " after the first" if steps == ["1:"] else f" at [{steps[0]}]" if steps else ""
        return Phrase(f"each of {every}{part} {holds}", True, f"{one}{part} {fails}")
    if steps == ["length"] and (head in GROUPS or quality == "consumers"):
        return Phrase(f"the number of {subject if head in GROUPS else f'readers of {subject}'}")
    if quality == "shape" and steps and not steps[0].isalpha():
        axes = f"the sizes of axes [{steps[0]}]" if ":" in steps[0] else f"the size of axis {steps[0]}"
        return _stepped(f"{axes} of {subject}", steps[1:])
    return _stepped(f"{NOUNS.get(quality, f'the {_spaced(quality)} of')} {subject}", steps)


def _stepped(noun: str, steps: list[str]) -> Phrase:
    for step in steps:
        if step == "uniform":
            return Phrase(f"{noun} is the same throughout", True, f"{noun} varies")
        if step in SUMMARIES:
            noun = f"{SUMMARIES[step]} {noun}"
        else:
            noun = f"{noun}[{step}]" if " " not in noun else f"{noun}, at [{step}],"
    return Phrase(noun)


def wanted(bounds: Bounds, only: str = "only ") -> str:
    return describe(bounds, only, lambda fact: phrase_of(fact).text)


def found_case(fact: str, found: Any) -> str:
    """The case that a node is in, such as "when the rank of its output is 5"."""
    phrase = phrase_of(fact)
    return phrase.case(bool(found)) if phrase.is_clause else f"when {phrase.text} is {show(found)}"


def cases(when: dict[str, Bounds]) -> list[str]:
    said = []
    for fact, bounds in when.items():
        phrase = phrase_of(fact)
        if not phrase.is_clause:
            said.append(f"when {phrase.text} is {wanted(bounds, only='')}")
        else:
            holds = True in bounds.allowed if bounds.allowed else False in (bounds.refused or ())
            said.append(phrase.case(holds))
    return said


def joined(clauses: list[str]) -> str:
    """With a space before them: " when A and B, unless C"."""
    parts = []
    for word, link in (("when ", " and "), ("unless ", " or ")):
        if same := [clause.removeprefix(word) for clause in clauses if clause.startswith(word)]:
            parts.append(word + link.join(same))
    return f" {', '.join(parts)}" if parts else ""
