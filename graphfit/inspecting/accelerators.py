"""How each provider and delegate shows itself in a log. A vendor adds its own in a module called `logs`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from graphfit.errors import first_line
from graphfit.inspecting.record import Evidence
from graphfit.registry import Registry
from graphfit.runtimes import logs


@dataclass(frozen=True)
class Accelerator:
    name: str
    format: str
    target: str | None
    #: In lower case: what a runtime's name for it holds.
    words: tuple[str, ...]
    #: A pattern for lines of its own, by which it is known where the runtime does not name it.
    shows: str = ""
    #: A pattern for a line that says that it failed, from where the cause starts.
    failure: str = ""
    #: Why operators were refused, by their type.
    refused: Callable[[str], dict[str, str]] = lambda log: {}


_ACCELERATORS: Registry[Accelerator] = Registry(__name__, "logs")


def add_accelerators(*accelerators: Accelerator) -> None:
    for each in accelerators:
        _ACCELERATORS.add(f"{each.name} for {each.format}", each)


def _gpu_refused(log: str) -> dict[str, str]:
    late = re.findall(r"TfLiteGpuDelegate Init: ([A-Z][A-Z0-9_]+): (.+)", log)
    return logs.gpu_refusals(log.partition("operations will run on the GPU")[0]) | dict(late)


add_accelerators(
    Accelerator("XNNPACK", "tflite", "xnnpack", ("xnnpack",)),
    Accelerator(
        "GPU",
        "tflite",
        "tflite-gpu",
        ("gpu",),
        shows="TfLiteGpuDelegate|GPU delegate",
        failure=r"TfLiteGpuDelegate (?:Init|Prepare|Invoke)\b.*",
        refused=_gpu_refused,
    ),
)


def accelerators(format: str | None = None) -> list[Accelerator]:
    return [each for each in _ACCELERATORS.entries().values() if format in (None, each.format)]


def called(name: str | None, format: str) -> Accelerator | None:
    """By the longest word, since "webgpu" holds "gpu"."""
    folded = (name or "").casefold()
    found = {word: each for each in accelerators(format) for word in each.words if word in folded}
    return found[max(found, key=len)] if found else None


def shown_in(text: str, format: str) -> Accelerator | None:
    """A vendor's before the runtime's own, whose words it may share."""
    known = reversed(accelerators(format))
    return next((each for each in known if each.shows and re.search(each.shows, text)), None)


def read_trouble(evidence: Evidence, text: str, runtime_failure: str) -> None:
    """Add the refusals and the first failure, in the runtime's words or an accelerator's."""
    known = accelerators(evidence.format)
    for each in known:
        evidence.refused |= each.refused(text)
    patterns = [each.failure for each in known if each.failure]
    if found := re.search("|".join([*patterns, runtime_failure]), text):
        evidence.failure = first_line(found[0])
