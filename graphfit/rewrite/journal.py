"""A record of changes that can be undone and made again, so that trying a rewrite costs no copy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

Step = tuple[Callable[[], object], Callable[[], object]]  # Do, undo.


class Journal:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self.position = 0

    def do(self, action: Callable[[], object], inverse: Callable[[], object]) -> None:
        del self._steps[self.position :]
        action()
        self._steps.append((action, inverse))
        self.position += 1

    def set(self, owner: object, attribute: str, value: object) -> None:
        old = getattr(owner, attribute)
        self.do(partial(setattr, owner, attribute, value), partial(setattr, owner, attribute, old))

    def seek(self, position: int) -> None:
        """Undo or redo to an earlier `position`. The next change discards whatever is then undone."""
        while self.position > position:
            self.position -= 1
            self._steps[self.position][1]()
        while self.position < position:
            self._steps[self.position][0]()
            self.position += 1

    @contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Look at an earlier state. Nothing may be changed meanwhile."""
        now = self.position
        self.seek(position)
        try:
            yield
        finally:
            self.seek(now)

    def take_back(self, position: int) -> list[Step]:
        """Undo to `position`, and return the undone steps for `replay`."""
        steps = self._steps[position : self.position]
        self.seek(position)
        return steps

    def replay(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self.do(*step)
