"""From a profile to its real toolchain, and what that toolchain's answers are worth."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from graphfit.errors import InputError
from graphfit.files import StrPath
from graphfit.profiles import Profile, load_profile
from graphfit.profiles.schema import Format
from graphfit.profiles.schema import Toolchain as ToolchainTable
from graphfit.runtimes.adapters import COMMAND, CPU_ADAPTERS, find_adapter
from graphfit.runtimes.devices import Device
from graphfit.runtimes.errors import MissingToolchainError
from graphfit.runtimes.toolchain import Toolchain, is_installed, open_toolchain
from graphfit.runtimes.worker.ort import LEVELS


@dataclass(frozen=True)
class Runtime:
    """An adapter with its options."""

    adapter: str
    options: Mapping[str, str]

    @property
    def is_cpu(self) -> bool:
        return self.adapter in CPU_ADAPTERS.values()

    def open(self, device: Device, timeout: float) -> Toolchain:
        return open_toolchain(self.adapter, self.options, device, timeout=timeout)


def load_target(target: StrPath, format: str) -> Profile:
    """A profile, or for `cpu` the runtime as it comes. That has no file, since it refuses nothing."""
    if not (isinstance(target, str) and target.strip().casefold() == "cpu"):
        return load_profile(target, format)
    options = {"kernels": "xnnpack"} if format == "tflite" else {}
    toolchain = ToolchainTable(adapter=CPU_ADAPTERS[format], options=options)
    return Profile(name="cpu", format=cast("Format", format), device="CPU", toolchain=toolchain)


def parse_options(pairs: list[str] | None, flag: str = "--option") -> dict[str, str]:
    """Read KEY=VALUE arguments."""
    for pair in pairs or ():
        if not re.fullmatch(r"[^=]+=.*", pair, re.DOTALL):
            raise InputError(f"{flag} {pair}: write NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs or ())


def runtime_of(
    profile: Profile, device: Device, delegate: str | None = None, options: Mapping[str, str] | None = None
) -> Runtime:
    """Raises MissingToolchainError if nothing is known to run the profile's target."""
    declared = profile.toolchain
    own = options_of(declared) if declared else {}
    _check_options(options or {})
    if delegate is not None:
        if profile.format != "tflite":
            raise InputError(f"--delegate {delegate}: a delegate is for TFLite models")
        given = {**(options or {}), "path": _located(delegate, device)}
        if declared and find_adapter(declared.adapter).required == "path":
            return Runtime(declared.adapter, own | given)
        return Runtime("litert-delegate", given)
    if declared is None:
        way = (
            "give its delegate with --delegate PATH"
            if profile.format == "tflite"
            else "add [toolchain] to it"
        )
        raise MissingToolchainError(f"the {profile.name} profile names no toolchain; {way}")
    if find_adapter(declared.adapter).format not in (None, profile.format):
        raise InputError(f"{profile.path}: the adapter {declared.adapter} takes no {profile.format} models")
    own |= options or {}
    other = find_adapter(declared.adapter).stand_in
    may_stand_in = other and device.kind == "local" and "path" not in (options or {})
    if other and may_stand_in and not is_installed(declared.adapter, own) and is_installed(other, own):
        return Runtime(other, {key: value for key, value in own.items() if key != "path"})
    return Runtime(declared.adapter, own)


def options_of(declared: ToolchainTable) -> dict[str, str]:
    """What a profile's [toolchain] tells its adapter."""
    options = {key: _text(value) for key, value in declared.options.items()}
    if declared.adapter == COMMAND:
        options |= {"command": json.dumps(declared.command), "folder": declared.folder}
    return options


def _check_options(options: Mapping[str, str]) -> None:
    """Only graphfit's own; what a provider makes of the rest is its affair."""
    if options.get("optimization", "all") not in LEVELS:
        raise InputError(f"--option optimization={options['optimization']}: give one of {', '.join(LEVELS)}")
    if not re.fullmatch(r"[0-9]{1,4}", options.get("threads", "0")):
        raise InputError(f"--option threads={options['threads']}: give a whole number")


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _located(library: str, device: Device) -> str:
    """The worker has a folder of its own. A bare name that is no file here is left to the library search."""
    path = Path(library).expanduser()
    return str(path.absolute()) if device.kind == "local" and (path.exists() or "/" in library) else library


def cpu_alone(format: str, beside: Runtime) -> Runtime:
    """The fastest way to do without the accelerator of `beside`."""
    uses_xnnpack = format == "tflite" and beside.adapter != "litert-xnnpack"
    return Runtime(CPU_ADAPTERS[format], {"kernels": "xnnpack"} if uses_xnnpack else {})


def emulator_of(toolchain: Toolchain) -> str | None:
    return toolchain.emulator


def version_warnings(profile: Profile, toolchain: Toolchain) -> list[str]:
    """How the toolchain and its device differ from those that the profile describes."""
    return [*_other_versions(profile, toolchain), *toolchain.warnings()]


def _other_versions(profile: Profile, toolchain: Toolchain) -> list[str]:
    """A profile's `version` is a number, or packages with numbers such as "onnxruntime 1.32"."""
    declared = profile.toolchain
    if declared is None or declared.adapter != toolchain.name or toolchain.device.kind == "adb":
        return []
    if declared.adapter == COMMAND:  # A program of the user's tells no version.
        return []
    installed = [version.split(".") for version in toolchain.versions.values()]
    wanted = [number.split(".") for number in re.findall(r"\d+(?:\.\d+)+", declared.version)]
    if all(any(have[: len(want)] == want for have in installed) for want in wanted):
        return []
    found = ", ".join(f"{package} {version}" for package, version in toolchain.versions.items())
    return [f"the {profile.name} profile is for {declared.version}, and this is {found}: support may differ"]
