"""Why the Neutron delegate may take nothing, which it does not say itself."""

import re

from graphfit.runtimes.logs import WORDINGS, Wording

CONVERT_FIRST = (
    "some releases of the Neutron delegate take only what neutron-converter made: convert the model first"
)


def _hints(log: str) -> list[str]:
    return [CONVERT_FIRST] if re.search(r"Neutron\w* delegate: 0 nodes delegated", log) else []


WORDINGS.add("nxp", Wording(hints=_hints))
