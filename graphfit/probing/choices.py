"""How a recipe says what may vary. The probe changes one choice at a time to find what a toolchain minds."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

T = TypeVar("T", bound=Hashable)
Settings = Mapping[str, Any]


class Impossible(Exception):
    """These choices do not make a valid case."""


def require(condition: object) -> None:
    if not condition:
        raise Impossible


@dataclass(frozen=True)
class Knob:
    options: tuple[Hashable, ...]  # The first is the usual one.
    pivots: tuple[Hashable, ...] = ()  # Options under which every other knob is swept again.
    follows: bool = False  # Whether it is swept again wherever another choice changes its usual option.
    cap: int | None = None  # For a size: the largest value to try when looking for a limit.


class Choices:
    """Answers a recipe's questions from `settings`, or else with the usual option, and records them."""

    def __init__(self, settings: Settings) -> None:
        self._wanted = settings
        self.knobs: dict[str, Knob] = {}
        self.settings: dict[str, Any] = {}  # The unusual choices that took effect.

    def pick(self, name: str, *options: T, pivots: tuple[T, ...] = (), follows: bool = False) -> T:
        """One of `options`, which may depend on earlier choices."""
        require(options)
        knob = Knob(
            tuple(dict.fromkeys(options)), tuple(pivot for pivot in pivots if pivot in options), follows
        )
        wanted = self._wanted.get(name, options[0])
        return cast("T", self._choose(name, knob, wanted if wanted in options else options[0]))

    def flag(self, name: str, usual: bool = False) -> bool:
        return self.pick(name, usual, not usual)

    def size(self, name: str, *options: int, cap: int, pivots: tuple[int, ...] = ()) -> int:
        """One of `options`, or any number up to `cap` while the probe bisects for a limit."""
        knob = Knob(tuple(dict.fromkeys(options)), pivots, cap=cap)
        return cast("int", self._choose(name, knob, self._wanted.get(name, options[0])))

    def _choose(self, name: str, knob: Knob, value: Any) -> Any:
        self.knobs[name] = knob
        if value != knob.options[0]:
            self.settings[name] = value
        return value
