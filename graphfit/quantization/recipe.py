"""What `quantize` chose, as a file that it can follow again."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from graphfit.errors import InputError, suggest
from graphfit.files import check_schema, read_json, write_text
from graphfit.preprocessing.contract import choice

SCHEMA = 1
#: The steps before calibration that a recipe may leave out.
PREPARATIONS = ("clamp-masks", "equalize-channels", "round-weights")


@dataclass(frozen=True)
class Recipe:
    activations: str
    weights: str
    calibration: str = "minmax"
    preparations: tuple[str, ...] = PREPARATIONS
    #: The nodes of the prepared model that get the wide type, and those that stay in float.
    raised: tuple[str, ...] = ()
    in_float: tuple[str, ...] = ()
    #: "split" if each raised layer has a twin with the remainder of its weights.
    raised_weights: str = "same"

    def to_dict(self) -> dict[str, Any]:
        values = {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()
        }
        return {"schema": SCHEMA, **values}

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(self.to_dict(), indent=2) + "\n")


def read_recipe(path: Path) -> Recipe:
    """From a recipe's file, or from the JSON report of `quantize`."""
    data = read_json(path)
    data = data.get("recipe", data) if isinstance(data, dict) else data
    if not isinstance(data, dict) or not {"schema", "activations", "weights"} <= data.keys():
        raise InputError(f"{path}: not a recipe: it needs the keys schema, activations and weights")
    check_schema(path, data.pop("schema"), SCHEMA)
    is_list = {each.name: isinstance(each.default, tuple) for each in fields(Recipe)}
    for key, value in data.items():
        if key not in is_list:
            raise InputError(f"{path}: unknown key '{key}'{suggest(key, is_list)}")
        items = value if isinstance(value, list) else [value]
        if isinstance(value, list) != is_list[key] or not all(isinstance(item, str) for item in items):
            raise InputError(f"{path}: '{key}' must be {'a list of names' if is_list[key] else 'a name'}")
    steps = data.get("preparations", PREPARATIONS)
    data["preparations"] = [choice(step, PREPARATIONS, f"{path}: preparations") for step in steps]
    data["raised_weights"] = choice(
        data.get("raised_weights", "same"), ("same", "split"), f"{path}: raised_weights"
    )
    values: dict[str, Any] = {key: tuple(value) if is_list[key] else value for key, value in data.items()}
    return Recipe(**values)
