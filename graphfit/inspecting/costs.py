"""Save a measured crossing cost in a profile of the user's own."""

from pathlib import Path

import tomlkit

from graphfit.errors import InputError
from graphfit.files import read_text, write_text
from graphfit.inspecting.record import CrossingCost
from graphfit.profiles import Profile, load_profile
from graphfit.profiles.loader import profile_folder
from graphfit.profiles.schema import SCHEMA


def save_cost(path: Path, cost: CrossingCost, base: Profile | None, origin: str) -> None:
    """Update the profile at `path`, keeping the rest of it, or start one that extends `base`."""
    if path.suffix.casefold() != ".toml":
        raise InputError(f"--save-costs {path}: a profile's name ends in .toml")
    if path.exists():
        load_profile(path)
        document = tomlkit.parse(read_text(path))
    elif base is None or base.path is None:
        raise InputError(f"--save-costs {path}: name the profile to extend with --target")
    else:
        parent = base.path.stem if base.path.is_relative_to(profile_folder()) else str(base.path.resolve())
        document = tomlkit.document()
        document.update({"schema": SCHEMA, "format": base.format, "extends": parent})
    table = document.setdefault("cost", tomlkit.table())
    figures = {"crossing_us": cost.microseconds, "crossing_gb_per_s": cost.gb_per_s}
    for key, value in figures.items():
        if value is not None:
            item = tomlkit.item(float(f"{value:.4g}"))
            is_inline = isinstance(table, tomlkit.items.InlineTable)
            table[key] = (
                item if is_inline else item.comment(" ".join(f"measured in {origin}: {cost.basis}".split()))
            )
    write_text(path, tomlkit.dumps(document), update=True)
