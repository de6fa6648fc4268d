"""What the machine is, and how hot and fast it is running."""

from __future__ import annotations

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

DRIVER_FILES = {
    "rknpu driver": "/sys/module/rknpu/version",
    "galcore driver": "/sys/module/galcore/version",
    "mali driver": "/sys/module/mali_kbase/version",
    "nvidia driver": "/sys/module/nvidia/version",
}
#: For each kind of reading: its files under /sys, and the divisor that gives degrees Celsius or MHz.
SENSORS = {
    "celsius": [("class/thermal/thermal_zone*/temp", 1e3), ("class/hwmon/hwmon*/temp1_input", 1e3)],
    "mhz": [("devices/system/cpu/cpufreq/policy*/scaling_cur_freq", 1e3), ("class/devfreq/*/cur_freq", 1e6)],
    "limit_mhz": [
        ("devices/system/cpu/cpufreq/policy*/scaling_max_freq", 1e3),
        ("class/devfreq/*/max_freq", 1e6),
    ],
}
SENSOR_FILES = [
    *(pattern for each in SENSORS.values() for pattern, _ in each),
    "class/thermal/thermal_zone*/type",
]
#: Phones list a battery's current, voltage and charge as thermal zones too.
NO_TEMPERATURE = re.compile(r"ibat|vbat|vph|bcl|^socd?$")
#: A zone that is switched off reads -273, -40 or 0.
COLDEST, HOTTEST = 1, 150


def _text(path: str | Path) -> str:
    with suppress(OSError):
        return Path(path).read_bytes().decode(errors="replace").replace("\0", " ").strip()
    return ""


def _field(text: str, pattern: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1].strip() if found else ""


def describe() -> dict[str, str]:
    processor = _field(_text("/proc/cpuinfo"), r"^(?:model name|Hardware)\s*:(.*)") or platform.processor()
    distribution = _field(_text("/etc/os-release"), r'^PRETTY_NAME="?([^"\n]*)')
    kernel = f"{platform.system()} {platform.release()}"
    facts = {
        "board": _text("/proc/device-tree/model") or _text("/sys/class/dmi/id/product_name"),
        "chip": _text("/sys/devices/soc0/machine")
        or _text("/proc/device-tree/compatible").rpartition(" ")[2],
        "processor": processor,
        "architecture": platform.machine(),
        "cores": str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()),
        "os": f"{distribution} ({kernel})" if distribution else kernel,
        "python": platform.python_version(),
        "vulkan driver": Path(os.environ.get("VK_ICD_FILENAMES", "")).stem,
        **{name: _text(path) for name, path in DRIVER_FILES.items()},
    }
    return {name: value for name, value in facts.items() if value}


def readings(files: dict[str, str]) -> dict[str, dict[str, float]]:
    """From the text of `SENSOR_FILES`, by their paths."""
    found: dict[str, dict[str, float]] = {kind: {} for kind in SENSORS}
    for kind, sources in SENSORS.items():
        for pattern, divisor in sources:
            for name in sorted(files):
                path = PurePosixPath(name)
                if path.match(pattern) and re.fullmatch(r"-?\d+", files[name]):
                    value = int(files[name]) / divisor
                    is_other = NO_TEMPERATURE.search(files.get(str(path.with_name("type")), ""))
                    if kind != "celsius" or (COLDEST <= value <= HOTTEST and not is_other):
                        found[kind][path.parent.name] = value
    return found


def sensors(root: str = "/sys") -> dict[str, dict[str, float]]:
    paths = [path for pattern in SENSOR_FILES for path in Path(root).glob(pattern)]
    return readings({path.relative_to(root).as_posix(): _text(path) for path in paths})


def peak_memory() -> int | None:
    """This process's largest resident size so far, in bytes."""
    # Linux's getrusage would report the parent's peak, which survives exec.
    kilobytes = _field(_text("/proc/self/status"), r"^VmHWM:\s*(\d+)")
    if kilobytes:
        return int(kilobytes) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def pin(cores: Any) -> None:
    """Threads that start later inherit this, so it must come before the runtime's."""
    if not hasattr(os, "sched_setaffinity"):
        raise ValueError("this system cannot pin a process to cores")
    usable = os.sched_getaffinity(0)
    if not set(cores) <= usable:
        raise ValueError(f"the cores that can be used are {', '.join(map(str, sorted(usable)))}")
    os.sched_setaffinity(0, cores)
