"""What the real toolchain was seen to do with some nodes of one model. It overrules the profile."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import cast

from graphfit.graph import Node, Tensor
from graphfit.profiles import Profile, Refusal
from graphfit.simulate.window import neighbours

SETTING_ELEMENTS = 16
# By `setting_of`, `form_of` or operator. No refusals means that the toolchain took the node.
Observed = Mapping[Hashable, list[Refusal]]


def observed_in(profile: Profile) -> Observed:
    return cast("Observed", vars(profile).get("observed", {}))


def with_observed(profile: Profile, more: Observed) -> Profile:
    return profile.replace(observed={**observed_in(profile), **more})


def verdict_on(node: Node, observed: Observed) -> list[Refusal] | None:
    return observed.get(setting_of(node), observed.get(form_of(node), observed.get(node.op)))


def form_of(node: Node) -> Hashable:
    """It has no names, so a rule that makes the same node again is no cure."""
    attrs = repr(sorted((name, value) for name, value in node.attrs.items() if value is not None))
    return node.op, attrs, *map(_described, node.inputs), *((t.dtype, t.shape) for t in node.outputs)


def setting_of(node: Node) -> Hashable:
    """The node among its neighbours, so that a change to one of those may be the cure."""
    return form_of(node), frozenset(form_of(other) for other in neighbours(node) if not other.is_constant)


def _described(tensor: Tensor) -> Hashable:
    is_setting = tensor.is_stored and not tensor.is_float and tensor.size <= SETTING_ELEMENTS
    return tensor.dtype, tensor.shape, tensor.is_constant, is_setting and repr(tensor.array().tolist())
