"""The layout of TFLite's tables, as data.

LiteRT's generated classes check no bounds and take longer to import than a model takes to lint, so
schema.json describes them instead. A test holds it equal to those classes.
"""

import json
from pathlib import Path
from typing import Any

# A table's fields by name, with every default filled in. Byte vectors are views of the file.
Record = dict[str, Any]

_SCHEMA = json.loads(Path(__file__).with_name("schema.json").read_bytes())
# For each field its slot, kind and default. A kind is a `struct` code, "string" or a table's name, after
# "[" for a vector. A union is "|" and the enum of its members; the field "<name>_type" picks one.
TABLES: dict[str, dict[str, tuple[int, str, Any]]] = _SCHEMA["tables"]
ENUMS: dict[str, list[str]] = _SCHEMA["enums"]
BUILTINS = ENUMS["BuiltinOperator"]
BUILTIN_CODES = {name: code for code, name in enumerate(BUILTINS)}
IDENTIFIER = b"TFL3"


def blank(table: str, /, **fields: Any) -> Record:
    return {name: default for name, (_, _, default) in TABLES[table].items()} | fields
