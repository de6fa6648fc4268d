"""A record of how each model is placed today, so that only a change for the worse fails."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from graphfit.errors import InputError
from graphfit.files import check_schema, read_json, write_text

SCHEMA = 1


@dataclass(frozen=True)
class Record:
    """Operators are counted and not named, because node names change with every export."""

    loads: bool
    partitions: int
    cpu: dict[str, int]
    errors: list[str]

    def regressions_from(self, old: "Record") -> list[str]:
        found = ["it no longer loads"] if old.loads and not self.loads else []
        if self.partitions > old.partitions > 0 or self.partitions == 0 < old.partitions:
            found.append(f"partitions went from {old.partitions} to {self.partitions}")
        if more := Counter(self.cpu) - Counter(old.cpu):
            found.append("more on the CPU: " + ", ".join(f"{op} +{count}" for op, count in more.items()))
        return found


class Baseline:
    def __init__(self, path: Path, may_be_missing: bool = False) -> None:
        self.path = path
        self._records: dict[str, dict[str, Record]] = {}
        if not path.exists() and not may_be_missing:
            raise InputError(f"{path}: no such baseline; make it with `graphfit lint --update-baseline`")
        if path.exists():
            self._records = _parse(read_json(path), path)

    def record_for(self, model: str, target: str) -> Record | None:
        return self._records.get(self._key(model), {}).get(target.casefold())

    def set(self, model: str, target: str, record: Record) -> None:
        self._records.setdefault(self._key(model), {})[target.casefold()] = record

    def save(self) -> None:
        models = {
            model: {target: asdict(record) for target, record in targets.items()}
            for model, targets in self._records.items()
        }
        text = json.dumps({"schema": SCHEMA, "models": models}, indent=2, sort_keys=True)
        write_text(self.path, text + "\n", update=True)

    def _key(self, model: str) -> str:
        return Path(os.path.relpath(model, self.path.parent)).as_posix()


def _parse(data: Any, path: Path) -> dict[str, dict[str, Record]]:
    where = "the top level"
    try:
        data = _lowered(data)
        check_schema(path, data["schema"], SCHEMA)
        records: dict[str, dict[str, Record]] = {}
        for model, targets in data["models"].items():
            where = f"models.{model}"
            entries = _lowered(targets).items()
            records[model.replace("\\", "/")] = {
                target: _record(_lowered(entry)) for target, entry in entries
            }
    except KeyError as error:
        raise InputError(f"{path}: not a baseline: {where} lacks the key {error}") from error
    except ValueError as error:
        raise InputError(f"{path}: not a baseline: {where}: {error}") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a baseline: {where} holds a value of the wrong type") from error
    return records


def _record(entry: dict[str, Any]) -> Record:
    loads, partitions, cpu, errors = (entry[key] for key in ("loads", "partitions", "cpu", "errors"))
    if not (isinstance(loads, bool) and isinstance(errors, list)):
        raise ValueError("loads must be true or false, and errors a list")
    counts = {op: _count(f"cpu.{op}", count) for op, count in cpu.items()}
    return Record(loads, _count("partitions", partitions), counts, [code.upper() for code in errors])


def _count(key: str, value: Any) -> int:
    if type(value) not in (int, float) or not (0 <= value < 2**53 and value == int(value)):
        raise ValueError(f"{key} must be a whole number, not {value!r}")
    return int(value)


def _lowered(table: Any) -> dict[str, Any]:
    return {key.casefold(): value for key, value in table.items()}
