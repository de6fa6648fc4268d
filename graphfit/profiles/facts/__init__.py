"""Named facts of a node, which a profile's limits are about.

A computed fact is a function in any module of this package, marked with `@fact`. It returns a number, a
string, a truth value or a list of those, and None where it does not apply. It may raise `Unknown`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphfit.graph import Node
from graphfit.registry import Registry

Reader = Callable[[Node], Any]
_FACTS: Registry[Reader] = Registry(__name__, "facts")


def fact(function: Reader) -> Reader:
    """Make the function a fact of the same name."""
    _FACTS.add(function.__name__, function)
    return function


def computed_facts() -> dict[str, Reader]:
    return _FACTS.entries()
