"""An Android device, which has no Python: the runtimes' stock benchmark programs do the work."""

import hashlib
import os
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from graphfit.errors import InputError, first_line
from graphfit.runtimes.devices import Device
from graphfit.runtimes.errors import DeviceError, MissingToolchainError, WorkerDiedError

SCRATCH = "/data/local/tmp"
QUICK_S, TRANSFER_S = 30.0, 1800.0
#: adb's own status cannot tell a failed program from a lost device, so the shell prints the program's.
STATUS = "graphfit-status="
FIRST_SIGNAL_STATUS = 129
PROPERTIES = {
    "board": "ro.product.model",
    "chip": "ro.soc.model",
    "architecture": "ro.product.cpu.abi",
    "os": "ro.build.version.release",
    "api level": "ro.build.version.sdk",
    "vendor build": "ro.vendor.build.fingerprint",
}


class Adb:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.folder = f"{SCRATCH}/graphfit-{secrets.token_hex(8)}"
        self._pushed: set[str] = set()

    def _adb(self, arguments: Sequence[str], limit: float) -> subprocess.CompletedProcess[str]:
        program = shutil.which("adb")
        if program is None:
            raise DeviceError(f"{self.device}: adb is not on the PATH; install Android's platform tools")
        command = [program, *(["-s", self.device.host] if self.device.host else []), *arguments]
        try:
            return subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=limit
            )
        except subprocess.TimeoutExpired as error:
            raise WorkerDiedError(f"{self.device} gave no answer in {limit:g} s", repeatable=False) from error

    def script(self, text: str, limit: float = QUICK_S) -> tuple[int, str]:
        """Run shell text that holds no unquoted name. Returns its status and all that it printed."""
        done = self._adb(["shell", f"({text}) 2>&1; echo {STATUS}$?"], limit)
        output, marker, status = done.stdout.rpartition(STATUS)
        if not marker or not status.strip().isdecimal():
            cause = first_line(done.stderr) if done.stderr.strip() else "the connection was lost"
            raise DeviceError(f"{self.device}: {cause}")
        return int(status), output

    def run(self, words: Sequence[str], limit: float) -> tuple[int, str]:
        """Run a program, with its own folder searched for libraries. A crash raises."""
        folder = shlex.quote(os.path.dirname(next(word for word in words if word.startswith("/"))))
        # The device's own limit, since a program outlives the adb that started it.
        timed = shlex.join(["timeout", str(int(limit) + 5), *words])
        status, output = self.script(f"LD_LIBRARY_PATH={folder} ADSP_LIBRARY_PATH={folder} {timed}", limit)
        if FIRST_SIGNAL_STATUS <= status < 255:
            raise WorkerDiedError(f"the runtime crashed on {self.device} (signal {status - 128})", log=output)
        return status, output

    def find_program(self, name: str) -> str:
        _, output = self.script(
            f"if [ -x {SCRATCH}/{name} ]; then echo {SCRATCH}/{name}; else which {name}; fi"
        )
        if not output.strip().startswith("/"):
            raise MissingToolchainError(
                f"{self.device} has no {name}. Build or download it for Android, then: "
                f"adb push {name} {SCRATCH}/ && adb shell chmod +x {SCRATCH}/{name}"
            )
        return output.strip()

    def push(self, files: Mapping[str, bytes]) -> str:
        """Copy files to a folder named by their hash, unless they are there. Returns the last's path."""
        digest = hashlib.sha256(
            b"".join(hashlib.sha256(data).digest() for data in files.values())
        ).hexdigest()
        for name, data in files.items():
            remote = f"{self.folder}/{digest[:32]}/{name}"
            if remote not in self._pushed:
                self._pushed.add(remote)
                with tempfile.TemporaryDirectory() as folder:
                    local = Path(folder, "file")
                    local.write_bytes(data)
                    done = self._adb(["push", str(local), remote], TRANSFER_S)
                if done.returncode:
                    raise DeviceError(f"{self.device}: cannot copy: {first_line(done.stderr or done.stdout)}")
        return remote

    def describe(self) -> dict[str, str]:
        properties = dict(re.findall(r"^\[(.*?)\]: \[(.*)\]", self.script("getprop")[1], re.MULTILINE))
        facts = {name: properties[key] for name, key in PROPERTIES.items() if properties.get(key)}
        return facts | {"os": f"Android {facts.get('os', '')}".strip()}

    def sensors(self) -> dict[str, dict[str, float]]:
        from graphfit.runtimes.worker.system import SENSORS

        patterns = " ".join(f"/sys/{pattern}" for sources in SENSORS.values() for pattern, _ in sources)
        found = re.findall(r"^(/sys/.*):(-?\d+)$", self.script(f"grep -H . {patterns}")[1], re.MULTILINE)
        return {
            kind: {
                Path(path).parent.name: int(value) / divisor
                for pattern, divisor in sources
                for path, value in found
                if Path(path).match(pattern)
            }
            for kind, sources in SENSORS.items()
        }

    def close(self) -> None:
        if self._pushed:
            self._pushed.clear()
            with suppress(DeviceError, WorkerDiedError):
                self.script(shlex.join(["rm", "-rf", self.folder]))


PERF_TEST_LEVELS = {"off": "0", "basic": "1", "extended": "2", "all": "99"}


def perf_test_flags(options: Mapping[str, str]) -> list[str]:
    """onnxruntime_perf_test's flags for an adapter's options."""
    from graphfit.runtimes.worker.ort import CPU, OWN_OPTIONS

    provider = options.get("provider", CPU).removesuffix("ExecutionProvider").casefold()
    given = {key: value for key, value in options.items() if key not in OWN_OPTIONS}
    strict = options.get("strict") == "1" and provider != "cpu"
    if provider == "qnn" and "backend_path" not in given:
        given.setdefault("backend_type", "htp")
    settings = [f"{key}|{value}" for key, value in given.items()]
    if provider == "nnapi":
        wanted = [key for key, value in given.items() if value.casefold() in ("1", "true")]
        settings = list(dict.fromkeys(wanted + ["NNAPI_FLAG_CPU_DISABLED"] * strict))
    flags = ["-e", provider, "-I", "-S", "0", "-o", PERF_TEST_LEVELS[options.get("optimization", "all")]]
    flags += ["-x", options.get("threads", "0")] + (["-i", " ".join(settings)] if settings else [])
    return flags + (["-C", "session.disable_cpu_ep_fallback|1"] if strict else [])


def benchmark_model_flags(adapter: str, options: Mapping[str, str]) -> list[str]:
    """benchmark_model's flags for an adapter and its options."""
    from graphfit.runtimes.worker.litert import OWN_OPTIONS

    given = {key: value for key, value in options.items() if key not in OWN_OPTIONS}
    # Left on, XNNPACK would take what the accelerator refuses, and hide it.
    flags = {"use_xnnpack": str(options.get("kernels") == "xnnpack").lower()}
    if int(options.get("threads", 0)):
        flags["num_threads"] = options["threads"]
    if adapter == "litert-android":
        flags |= given
        if given.get("use_nnapi") == "true" and options.get("strict") == "1":
            flags["disable_nnapi_cpu"] = "true"
    elif adapter == "litert-delegate":
        flags["external_delegate_path"] = options["path"]
        if given:
            flags["external_delegate_options"] = ";".join(f"{key}:{value}" for key, value in given.items())
    elif adapter not in ("litert-cpu", "litert-xnnpack"):
        raise InputError(f"{adapter} cannot run over adb; give the device's delegate with --delegate PATH")
    return [f"--{name}={value}" for name, value in flags.items()]
