"""How the VX delegate says that it left an operator, which it gives by its builtin code."""

import re

from graphfit.formats.tflite.schema import BUILTINS
from graphfit.runtimes.logs import WORDINGS, Wording


def refusals(log: str) -> dict[str, str]:
    codes = map(int, re.findall(r"Fallback unsupported op (\d{1,9}) to TfLite", log))
    names = (BUILTINS[code] if code < len(BUILTINS) else f"operator {code}" for code in codes)
    return dict.fromkeys(names, "the VX delegate does not support it")


WORDINGS.add("verisilicon", Wording(error=r"^E \[\S+:\d+\]", refusals=refusals))
