"""How LiteRT's NNAPI delegate says why it refused an operator."""

import re

from graphfit.runtimes.logs import WORDINGS, Wording


def refusals(log: str) -> dict[str, str]:
    return dict(re.findall(r"Operator (\w+) \(v\d+\) refused by NNAPI delegate: (.*)", log))


WORDINGS.add("android", Wording(refusals=refusals))
