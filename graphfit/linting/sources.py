"""Point findings at the line of Python that made their nodes."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from graphfit.graph import Model
from graphfit.linting.finding import Source
from graphfit.linting.result import LintResult

if TYPE_CHECKING:
    from graphfit.formats.onnx.origins import Frame

MOST_SOURCES = 20  # Of one finding.
LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def with_sources(result: LintResult, model: Model) -> LintResult:
    wanted = {name for finding in result.findings for name in finding.nodes}
    if not wanted or model.format != "onnx":
        return result
    from graphfit.formats.onnx.origins import annotated_record, frames, module_path

    wanted.update(entry.name for entry in result.cpu)
    finder, sources = _Finder(model.path), {}
    for node in model.walk():
        if node.name in wanted and (record := annotated_record(node)):
            frame, module = _users_frame(frames(record)), module_path(record)
            if frame or module:
                sources[node.name] = finder.source(frame, module) if frame else Source(module=module)
    if not sources:
        return result
    findings = [
        replace(each, sources=tuple({sources[n]: None for n in each.nodes if n in sources})[:MOST_SOURCES])
        for each in result.findings
    ]
    return replace(result, findings=tuple(findings), sources=sources)


def _users_frame(frames: list[Frame]) -> Frame | None:
    """The innermost in the user's own code, or else in a library other than PyTorch."""
    outside = [frame for frame in frames if _within_library(frame.file)[:1] != ["torch"]]
    files = [frame for frame in outside if not frame.file.startswith("<")]
    return min(files, key=lambda frame: bool(_within_library(frame.file)), default=None)


def _within_library(file: str) -> list[str]:
    """The path from the installed package on; empty if the file is in none."""
    parts = list(PureWindowsPath(file).parts)
    starts = [index + 1 for index, part in enumerate(parts) if part in LIBRARY_FOLDERS]
    # PyTorch may also be built from source, and then lies in no such folder.
    starts += [i for i, part in enumerate(parts[:-1]) if part == "torch" and parts[i + 1] == "nn"]
    return parts[max(starts) :] if starts else []


class _Finder:
    """Finds the file here, although the model may have been exported from another copy of the project."""

    def __init__(self, model: Path | None) -> None:
        self._here = Path.cwd()
        above = Path(os.path.abspath(model)).parents if model else ()
        self._folders = [folder for folder in above if folder.is_relative_to(self._here)] or [self._here]
        self._known: dict[Frame, str | None] = {}

    def source(self, frame: Frame, module: str | None) -> Source:
        if library := _within_library(frame.file):
            return Source("/".join(library), frame.line, module)
        if frame not in self._known:
            self._known[frame] = self._find(frame)
        found = self._known[frame]
        return Source(found or frame.file, frame.line, module, in_project=found is not None)

    def _find(self, frame: Frame) -> str | None:
        spelled = PureWindowsPath(frame.file)
        parts = [part for part in spelled.parts[bool(spelled.anchor) :] if part != ".."]
        paths = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in self._folders)
        # Many projects have a model.py; the line's text tells whether it is this one.
        found = (p for p in paths if os.path.isfile(p) and os.access(p, os.R_OK) and _holds(p, frame.code))
        return next((path.relative_to(self._here).as_posix() for path in found), None)


def _holds(path: Path, code: str) -> bool:
    return path.suffix == ".py" and code.strip().encode() in path.read_bytes()
