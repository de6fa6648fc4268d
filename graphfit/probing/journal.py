"""The answers so far, on disk, so that an interrupted probe goes on where it stopped."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from graphfit.errors import InputError
from graphfit.probing.cases import Case, Outcome

VERSION = 1
Answer = tuple[Outcome, str]  # With the toolchain's message, if it failed.


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphfit" / "probe"


class Journal:
    """One JSON line an answer, in one file for each toolchain, version and set of options."""

    def __init__(self, folder: Path, toolchain: object, fresh: bool = False) -> None:
        digest = hashlib.sha256(json.dumps(toolchain, sort_keys=True).encode()).hexdigest()
        self.path = folder / f"v{VERSION}-{digest[:16]}.jsonl"
        self._answers: dict[str, Answer] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self.path.touch()
            lines = [] if fresh else self.path.read_bytes().splitlines()
        except OSError as error:
            raise self._unusable(error) from error
        for line in lines:
            with suppress(ValueError, TypeError):  # A line cut short by a crash is asked again.
                key, outcome, message = json.loads(line)
                self._answers[key] = (Outcome(outcome), str(message))

    def get(self, case: Case) -> Answer | None:
        return self._answers.get(_key(case))

    def record(self, answers: dict[Case, Answer]) -> None:
        keyed = {_key(case): answer for case, answer in answers.items()}
        self._answers |= keyed
        try:
            with self.path.open("a") as file:
                # The line break comes first, so that it also ends a line that was cut short.
                file.write("".join(f"\n{json.dumps([key, *answer])}" for key, answer in keyed.items()))
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: OSError) -> InputError:
        return InputError(f"{self.path.parent}: cannot keep the probe's answers there: {error.strerror}")


def _key(case: Case) -> str:
    return hashlib.sha256(repr(case.group).encode() + case.data).hexdigest()[:20]
