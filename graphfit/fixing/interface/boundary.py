"""How a model's new interface maps to the old."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]
Convert = Callable[[Values], Values]


@dataclass(frozen=True)
class InterfaceChange:
    """The check runs the original on `original_feed(feed)`, and holds `original_outputs(got)` to the result.

    Both are plain NumPy, so they test the nodes that the change added instead of repeating them.
    """

    rule: str
    description: str
    original_feed: Convert = dict
    original_outputs: Convert = dict


def converting(name: str, convert: Callable[[Any], Any]) -> Convert:
    return lambda values: {key: convert(value) if key == name else value for key, value in values.items()}
