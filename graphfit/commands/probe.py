"""Measure what a real toolchain takes, and write it as a profile."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphfit.errors import InputError, ToolchainError, suggest
from graphfit.files import StrPath, check_destination, write_text
from graphfit.probing import observations
from graphfit.probing.asking import Asker
from graphfit.probing.engine import measure
from graphfit.probing.entries import Change, additions, changes, measured_findings
from graphfit.probing.journal import Journal, default_folder
from graphfit.probing.knowledge import Finding
from graphfit.probing.plans import cases_for, plan_for
from graphfit.probing.result import ProbeResult
from graphfit.probing.writing import link, profile_text, settings_of
from graphfit.profiles import Profile, load_profile
from graphfit.profiles.loader import profile_folder
from graphfit.profiles.schema import Toolchain
from graphfit.runtimes import open_toolchain
from graphfit.runtimes.targets import options_of

PROVIDER_SUFFIX = "ExecutionProvider"


def probe(
    target: StrPath,
    output: StrPath | None = None,
    *,
    ops: Sequence[str] = (),
    variant: bool = False,
    diff: StrPath | None = None,
    device: str | None = None,
    options: Mapping[str, str] | None = None,
    model_format: str | None = None,
    effort: float = 1.0,
    cache: StrPath | None = None,
    fresh: bool = False,
) -> ProbeResult:
    """Probe the toolchain of `target`: a profile's name or path, or the name of an ONNX Runtime provider.

    With `ops`, only those are measured and the target's other measured entries are carried over.
    A `variant` extends the target, and holds only the limits that the target lacks.
    Answers are kept in `cache`, so a second call goes on where the first stopped, unless it is `fresh`.
    """
    if not (math.isfinite(effort) and effort > 0):
        raise InputError(f"--effort {effort}: it must be above 0")
    base = _base(target, model_format)
    assert base.toolchain and base.path
    old = None if diff is None else load_profile(diff, base.format)
    if output is not None:
        is_measured_again = Path(output).resolve() == base.path.resolve()
        if variant and is_measured_again:
            raise InputError(f"{os.fspath(output)}: a variant cannot replace the profile that it extends")
        check_destination(Path(output), update=is_measured_again)
    plan = plan_for(base.toolchain.adapter)
    plan = replace(plan, effort=plan.effort * effort)
    cases = cases_for(base, plan)
    chosen = _chosen(ops, cases.operators())
    own = {**base.toolchain.options, **(options or {})}

    with open_toolchain(
        base.toolchain.adapter,
        {**plan.options, **options_of(base.toolchain), **(options or {})},
        device,
        timeout=plan.timeout,
    ) as real:
        identity = [real.name, real.options, real.versions, str(real.device)]
        journal = Journal(Path(cache) if cache else default_folder(), identity, fresh)
        asker = Asker(cases, real.place, journal, plan.pack)
        findings = measure(chosen, cases, asker, plan)
        tool = ", ".join(f"{name} {version}" for name, version in real.versions.items())
    if not ops and not any(finding.supported for finding in findings):
        raise ToolchainError(f"{tool} took no case at all, so there is no profile to write: check the device")

    settings = {"schema": 1, **link(base.path)} if variant else _settings(base)
    settings |= {"format": base.format, "evidence": {"kind": "measured", "tool": tool}}
    settings["toolchain"] = {"adapter": real.name, "version": tool} | ({"options": own} if own else {})
    if base.toolchain.command:
        settings["toolchain"] |= {"command": base.toolchain.command, "folder": base.toolchain.folder}
    known = list(measured_findings(base, tool))
    carried = [finding for finding in known if ops and finding.op not in chosen]
    listed = list(additions(findings, known)) if variant else findings + carried
    text = profile_text(settings, listed, is_whole=not variant)
    if output is not None:
        seen = observations.stored(base.path, (each.op for each in carried)) | observations.observed(listed)
        write_text(Path(output), text, update=is_measured_again)
        write_text(observations.file_beside(Path(output)), observations.as_text(seen), update=True)
    found = None if old is None else tuple(changes(old, _loaded(text), chosen))
    return _result(base.name, tool, output, text, findings, asker.counts["models"], found)


def _settings(base: Profile) -> dict[str, Any]:
    assert base.path
    is_part = base.path.stem.startswith("_")
    return {"schema": 1, **link(base.path)} if is_part else settings_of(base.path, base.format)


def _base(target: StrPath, model_format: str | None) -> Profile:
    if isinstance(target, str) and target.endswith(PROVIDER_SUFFIX):
        toolchain = Toolchain(adapter="ort", options={"provider": target})
        runtime = load_profile(profile_folder() / "onnx" / "_onnxruntime.toml", model_format)
        return runtime.replace(name=target, toolchain=toolchain)
    profile = load_profile(target, model_format)
    if profile.toolchain is None:
        raise InputError(
            f"{os.fspath(target)} names no toolchain to probe. Extend it with a [toolchain] table, "
            f"or give an ONNX Runtime provider's name, such as CoreML{PROVIDER_SUFFIX}"
        )
    return profile


def _chosen(ops: Sequence[str], known: list[str]) -> list[str]:
    for op in ops:
        if op not in known:
            raise InputError(f"--op {op}: there are no probe cases for that operator{suggest(op, known)}")
    return [op for op in known if op in ops or not ops]


def _loaded(text: str) -> Profile:
    with tempfile.TemporaryDirectory() as folder:
        write_text(path := Path(folder) / "probed.toml", text)
        return load_profile(path)


def _result(
    target: str,
    tool: str,
    output: StrPath | None,
    text: str,
    findings: list[Finding],
    compiled: int,
    found: tuple[Change, ...] | None,
) -> ProbeResult:
    def having(supported: bool | None) -> tuple[str, ...]:
        return tuple(finding.op for finding in findings if finding.supported is supported)

    return ProbeResult(
        target=target,
        toolchain=tool,
        output=None if output is None else os.fspath(output),
        profile=text,
        supported=having(True),
        unsupported=having(False),
        untested=having(None),
        limits=sum(len(finding.limits) for finding in findings),
        cases=sum(finding.cases for finding in findings),
        unexplained={finding.op: len(finding.unexplained) for finding in findings if finding.unexplained},
        compiled=compiled,
        changes=found,
    )
