"""How the QNN provider says why it refused a node."""

import re

from graphfit.errors import first_line
from graphfit.runtimes.logs import WORDINGS, Wording


def _refusals(log: str) -> dict[str, str]:
    reasons = {}
    for block in re.findall(r"Validation FAILED for .*\n((?:[ \t]+\S.*\n)+)", log + "\n"):
        reason = re.search(r"REASON : (.*)", block)
        for name in re.findall(r"Node name: (.*?) Node index", block):
            if reason:
                reasons[name] = first_line(reason[1])
    return reasons


WORDINGS.add("qualcomm", Wording(refusals=_refusals))
