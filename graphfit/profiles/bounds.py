"""Test a value against the bounds of a limit, and say in words what they are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphfit.graph import Node
from graphfit.profiles.facts.paths import parse
from graphfit.profiles.schema import Bounds

Test = Callable[[Node], Any]


def breach(name: str, bounds: Bounds) -> Test:
    """A function that gives the part of the fact's value that is out of bounds, or None if none is."""
    read, outside = parse(name), _outside(bounds)
    return lambda node: None if (value := read(node)) is None else outside(value, node)


def condition(name: str, bounds: Bounds) -> Test:
    """A function that tells whether the fact applies to the node and is within the bounds."""
    read, outside = parse(name), _outside(bounds)
    return lambda node: (value := read(node)) is not None and outside(value, node) is None


def _outside(bounds: Bounds) -> Callable[[Any, Node], Any]:
    allowed, refused, step = bounds.allowed, bounds.refused or [], bounds.multiple_of
    low = -math.inf if bounds.min is None else bounds.min
    high = math.inf if bounds.max is None else bounds.max
    is_numeric = (bounds.min, bounds.max, step) != (None, None, None)
    is_whole = any(isinstance(choice, list) for choice in [*(allowed or []), *refused])
    other = parse(bounds.same_as) if bounds.same_as else None

    def first(value: Any) -> Any:
        if isinstance(value, list):
            for item in value:
                if item is not None and (found := first(item)) is not None:
                    return found
            return None
        if (
            is_numeric
            and not isinstance(value, str)
            and (not low <= value <= high or (step and value % step))
        ):
            return value
        if is_whole:
            return None
        return value if _among(value, refused) or not (allowed is None or _among(value, allowed)) else None

    def outside(value: Any, node: Node) -> Any:
        if other is not None and (wanted := other(node)) is not None and not _same(value, wanted):
            return value
        if is_whole and (value in refused or (allowed is not None and value not in allowed)):
            return value
        return first(value)

    return outside


def _among(value: Any, choices: list[Any]) -> bool:
    if value in choices:
        return True
    # A model holds 0.2 as a float32, and a profile as a float64.
    return isinstance(value, float) and any(
        isinstance(choice, int | float) and math.isclose(value, choice, rel_tol=1e-6) for choice in choices
    )


def _same(value: Any, wanted: Any) -> bool:
    if isinstance(value, list) and not isinstance(wanted, list):
        return all(item == wanted for item in value)
    return bool(value == wanted)


def show(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:g}"
    if isinstance(value, list):
        return f"[{', '.join(map(show, value[:8]))}{', ...' if len(value) > 8 else ''}]"
    return "?" if value is None else str(value)


def describe(bounds: Bounds, only: str = "only ", named: Callable[[str], str] = str) -> str:
    parts = []
    if bounds.min is not None and bounds.max is not None:
        span = f"{show(bounds.min)} to {show(bounds.max)}"
        parts.append(only + show(bounds.min) if bounds.min == bounds.max else span)
    elif bounds.min is not None:
        parts.append(f"at least {show(bounds.min)}")
    elif bounds.max is not None:
        parts.append(f"at most {show(bounds.max)}")
    if bounds.multiple_of:
        parts.append(f"a multiple of {bounds.multiple_of}")
    if bounds.allowed is not None:
        parts.append(only + _either(bounds.allowed))
    if bounds.refused is not None:
        parts.append(f"anything but {_either(bounds.refused)}")
    if bounds.same_as:
        parts.append(f"{only}the same as {named(bounds.same_as)}")
    return " and ".join(parts)


def _either(values: list[Any]) -> str:
    *others, last = [show(value) for value in values] or ["nothing"]
    return f"{', '.join(others)} or {last}" if others else last
