"""How RKNN-Toolkit2 prints an error."""

from graphfit.runtimes.logs import WORDINGS, Wording

WORDINGS.add("rockchip", Wording(error=r"^E (?:RKNN: \[.*?\] )?", noise=("rknn-toolkit2 version",)))
