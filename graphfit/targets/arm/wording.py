"""How Vela says why it refused a node, which it names by its output."""

import re

from graphfit.errors import first_line
from graphfit.runtimes.logs import WORDINGS, Wording


def _refusals(log: str) -> dict[str, str]:
    found = re.findall(r"^Warning.*?'(.+)'.*\n((?:(?:[ \t]+\S|Reason).*\n)+)", log, re.MULTILINE)
    return {
        name: first_line(text.strip().removeprefix("- ").removeprefix("Reason: ")) for name, text in found
    }


WORDINGS.add("arm", Wording(refusals=_refusals))
