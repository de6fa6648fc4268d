"""`--select` and `--ignore` take finding codes and rule names alike. This tells them apart."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

CODE = re.compile(r"GF\d{0,3}", re.IGNORECASE)


def split_commas(values: Iterable[str] | str) -> list[str]:
    listed = [values] if isinstance(values, str) else values
    return [part.strip() for value in listed for part in value.split(",") if part.strip()]


@dataclass(frozen=True)
class Selection:
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()

    @property
    def codes(self) -> "Selection":
        return Selection(
            *([p.upper() for p in each if CODE.fullmatch(p)] for each in (self.select, self.ignore))
        )

    @property
    def rules(self) -> "Selection":
        return Selection(*([p for p in each if not CODE.fullmatch(p)] for each in (self.select, self.ignore)))

    def shows(self, code: str) -> bool:
        """A code is matched by any prefix of it."""
        codes = self.codes
        return (not codes.select or code.startswith(tuple(codes.select))) and not code.startswith(
            tuple(codes.ignore)
        )
