"""What a real Snapdragon says that it is, against what a profile assumes."""

import re
from collections.abc import Mapping

#: The chip's `soc_model`, as in LiteRT's soc_table.h, and its Hexagon version.
CHIPS = {
    "SM7325": (35, 68),
    "SM8350": (30, 68),
    "QCM6490": (93, 68),
    "QCS6490": (93, 68),
    "SM8450": (36, 69),
    "SM8475": (42, 69),
    "SM7675": (70, 73),
    "SM8550": (43, 73),
    "QCS8550": (66, 73),
    "SM8635": (68, 73),
    "SM8650": (57, 75),
    "SM8750": (69, 79),
    "SM8850": (87, 81),
}


def chip_of(system: Mapping[str, str]) -> str | None:
    """Android gives "SM8650", and Linux that or "qcom,sm8650"."""
    found = re.search(r"(?i)\b(?:SM|QC[MS]|SA|SC)\d{4}", system.get("chip", ""))
    return found[0].upper() if found else None


def other_chip(options: Mapping[str, str], system: Mapping[str, str]) -> list[str]:
    chip, assumed = chip_of(system), options.get("soc_model", "")
    if chip is None or assumed.upper() == chip or (chip in CHIPS and assumed == str(CHIPS[chip][0])):
        return []
    name = next((name for name, (number, _) in CHIPS.items() if str(number) == assumed), assumed)
    return [f"the device's chip is {chip}, and the prediction is for {name}; try --target {chip.casefold()}"]
