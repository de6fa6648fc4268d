"""Which nodes a runtime computes once, when it loads the model."""

from __future__ import annotations

from collections.abc import Callable

from graphfit.graph import Node, Tensor
from graphfit.profiles.schema import Runtime

READS_ONLY_THE_SHAPE = ("Shape", "SHAPE")


def folds(runtime: Runtime, node: Node, is_folded: Callable[[Tensor], bool]) -> bool:
    """`is_folded` tells whether an input is a constant to this runtime."""
    if not runtime.folds or not node.is_constant or node.op in runtime.never_folds:
        return False
    if runtime.folds is not True and node.op not in runtime.folds:
        return False
    return node.op in READS_ONLY_THE_SHAPE or all(map(is_folded, node.reads()))
