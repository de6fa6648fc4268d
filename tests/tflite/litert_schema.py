"""Describe the TFLite schema from LiteRT's generated classes. Run this file to refresh schema.json."""

import inspect
import json
import re
from pathlib import Path

from ai_edge_litert import schema_py_generated as generated

CODES = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i", "Uint32": "I"}
CODES |= {"Int64": "q", "Uint64": "Q", "Float32": "f", "Float64": "d"}
SLOT = re.compile(r"Prepend(\w+)Slot\((\d+), .*, (\S+)\)")


def offset_kind(table, field):
    accessor = inspect.getsource(getattr(getattr(generated, table), field))
    bracket = "[" if "(self, j)" in accessor else ""
    if "_tab.Union" in accessor:
        pattern = rf"(?i)self\.{field} = (\w+)Creator"
        return "|" + re.search(pattern, inspect.getsource(getattr(generated, table + "T")._UnPack))[1]
    if "_tab.String" in accessor:
        return bracket + "string"
    if child := re.search(r"obj = (\w+)\(\)", accessor):
        return bracket + child[1]
    return bracket + CODES[re.search(r"_tab\.Get\(flatbuffers\.number_types\.(\w+)Flags", accessor)[1]]


def fields_of(table):
    fields = {}
    for name, function in vars(generated).items():
        if match := re.fullmatch(rf"{table}Add([A-Z]\w*)", name):
            kind, slot, default = SLOT.search(inspect.getsource(function)).groups()
            field = re.sub(r"(?<!^)(?=[A-Z])", "_", match[1]).lower()
            if kind in CODES:
                value = json.loads(default)
                fields[field] = [int(slot), CODES[kind], bool(value) if kind == "Bool" else value]
            else:
                fields[field] = [int(slot), offset_kind(table, match[1]), None]
    return fields


def describe():
    classes = {name: value for name, value in vars(generated).items() if isinstance(value, type)}
    tables = {name: fields_of(name) for name, value in classes.items() if hasattr(value, "Init")}
    enums = {
        name: sorted((key for key in vars(value) if key[0] != "_"), key=vars(value).get)
        for name, value in classes.items()
        if not hasattr(value, "Init") and not hasattr(value, "Pack")
    }
    for name, members in enums.items():
        assert [getattr(classes[name], member) for member in members] == list(range(len(members)))
    return {"tables": tables, "enums": enums}


if __name__ == "__main__":
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f'"{name}": {json.dumps(entry)}' for name, entry in entries.items())
        + "\n}"
        for part, entries in describe().items()
    )
    target = Path(__file__).parents[2] / "graphfit/formats/tflite/schema.json"
    target.write_text("{" + ",\n".join(parts) + "}\n")
