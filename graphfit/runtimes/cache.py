"""Verdicts kept on disk, so that no toolchain is asked the same thing twice."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphfit.errors import InputError
from graphfit.files import write_text
from graphfit.runtimes.placement import Placement

VERSION = 1


class VerdictCache:
    """One small file per verdict, written atomically, so that several processes can share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, toolchain: object, files: Iterable[bytes]) -> Path:
        digest = hashlib.sha256(json.dumps([VERSION, toolchain], sort_keys=True).encode())
        for data in files:
            digest.update(hashlib.sha256(data).digest())
        key = digest.hexdigest()
        return self.folder / key[:2] / f"{key[2:]}.json"

    def get(self, path: Path) -> Placement | None:
        with suppress(OSError, ValueError, KeyError, TypeError):  # A damaged entry is only a miss.
            return Placement.from_dict(json.loads(path.read_bytes())["placement"])
        return None

    def put(self, path: Path, placement: Placement) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.folder}: cannot keep verdicts there: {error.strerror}") from error
        write_text(path, json.dumps({"version": VERSION, "placement": placement.to_dict()}))
