"""Patterns on which a compiler fails although it accepted each node. A profile names the ones that apply.

A check is a function in any module of this package, marked with `@check`. It is given the steps of one
partition, and yields each step at fault with a message.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from graphfit.graph import Node
from graphfit.registry import Registry

Check = Callable[[Sequence[Node]], Iterator[tuple[Node, str]]]
CHECKS: Registry[Check] = Registry(__name__, "checks")


def check(name: str) -> Callable[[Check], Check]:
    def register(function: Check) -> Check:
        CHECKS.add(name, function)
        return function

    return register
