"""What a real Snapdragon says that it is, against what a profile assumes."""

import re
from collections.abc import Mapping

from graphfit.profiles.loader import load_profile, target_names
from graphfit.runtimes.adapters import find_adapter
from graphfit.runtimes.targets import options_of


def chip_of(system: Mapping[str, str]) -> str | None:
    """Android gives "SM8650", and Linux that or "qcom,sm8650"."""
    found = re.search(r"(?i)\b(?:SM|QC[MS]|SA|SC)\d{4}(?:XP)?", system.get("chip", ""))
    return found[0].upper() if found else None


def settings_of(chip: str | None) -> dict[str, str]:
    """Its `soc_model` and `htp_arch`, if it has a profile."""
    if chip is None or chip.casefold() not in target_names("onnx"):
        return {}
    toolchain = load_profile(chip.casefold(), "onnx").toolchain
    return {**find_adapter(toolchain.adapter).defaults, **options_of(toolchain)} if toolchain else {}


def other_chip(options: Mapping[str, str], system: Mapping[str, str]) -> list[str]:
    chip = chip_of(system)
    own = settings_of(chip)
    if chip is None or options.get("soc_model", "").upper() in (chip, own.get("soc_model")):
        return []
    way = f"give --target {chip.casefold()}" if own else "it has no profile, so support may differ"
    return [f"the device's chip is {chip}, and the prediction is for another: {way}"]
