"""Any program that prints a model's placement as its last line, in JSON."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .base import Session


def _folder(options: dict[str, str]) -> Path:
    """That of the profile, which a board does not have."""
    folder = Path(options.get("folder", "."))
    return folder if folder.is_dir() else Path()


def _words(options: dict[str, str]) -> list[str]:
    program, *arguments = json.loads(options["command"])
    found = shutil.which(os.path.join(_folder(options), program) if os.sep in program else program)
    if found is None:
        raise ImportError(f"there is no program {program} to run")
    return [os.path.abspath(found), *arguments]


class CommandSession(Session):
    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        """The checksum of the program and its scripts, so that verdicts are not kept past a change."""
        words = _words(options)
        files = [path for path in (_folder(options) / word for word in words) if os.path.isfile(path)]
        digest = hashlib.sha256(b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files))
        return {Path(words[0]).name: f"sha256:{digest.hexdigest()[:12]}"}

    def verdict(self) -> dict[str, Any]:
        words = _words(self.options)
        for name, value in {**self.options, "model": str(self.model)}.items():
            words = [word.replace(f"{{{name}}}", value) for word in words]
        done = subprocess.run(words, cwd=_folder(self.options), stdout=subprocess.PIPE, errors="replace")
        *said, last = done.stdout.strip().splitlines() or [""]
        print(*said, sep="\n")
        try:
            return {"report": json.loads(last)}
        except ValueError:
            if done.returncode:
                raise RuntimeError(
                    f"{Path(words[0]).name} ended with status {done.returncode}: {last}"
                ) from None
            return {"report": last or "nothing"}
