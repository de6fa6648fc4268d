"""An Android device, which has no Python: the runtimes' stock benchmark programs do the work."""

import hashlib
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from graphfit.errors import first_line
from graphfit.runtimes.devices import Device
from graphfit.runtimes.errors import DeviceError, MissingToolchainError, WorkerDiedError
from graphfit.runtimes.worker import system

SCRATCH, SYS = "/data/local/tmp", "/sys"
QUICK_S, TRANSFER_S = 30.0, 1800.0
#: adb's own status cannot tell a failed program from a lost device, so the shell prints the program's.
STATUS = "graphfit-status="
FIRST_SIGNAL_STATUS = 129
#: Where a DSP looks for libraries unless it is told otherwise. Its list is separated by semicolons.
DSP_FOLDERS = ("/vendor/lib/rfsa/adsp", "/vendor/dsp/cdsp", "/system/lib/rfsa/adsp", "/dsp")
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

    def run(self, words: Sequence[str], limit: float, folders: Sequence[str] = ()) -> tuple[int, str]:
        """Run a program, with `folders` searched for libraries. A crash raises."""
        paths = {
            "LD_LIBRARY_PATH": ":".join(folders),
            "ADSP_LIBRARY_PATH": ";".join([*folders, *DSP_FOLDERS]),
        }
        settings = [f"{name}={shlex.quote(path)}" for name, path in paths.items() if folders]
        # The device's own limit, since a program outlives the adb that started it.
        timed = shlex.join(["timeout", str(int(limit) + 5), *words])
        status, output = self.script(" ".join([*settings, timed]), limit)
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

    def files_in(self, folders: Sequence[str]) -> dict[str, str]:
        """The libraries' paths, by name. An earlier folder's come first."""
        _, output = self.script("ls -d " + " ".join(f"{shlex.quote(folder)}/*.so" for folder in folders))
        paths = [line for line in reversed(output.splitlines()) if line.startswith("/")]
        return {path.rpartition("/")[2]: path for path in paths}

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
        patterns = " ".join(f"{SYS}/{pattern}" for pattern in system.SENSOR_FILES)
        found = re.findall(
            rf"^{re.escape(SYS)}/(.*):(.*)$", self.script(f"grep -H . {patterns}")[1], re.MULTILINE
        )
        return system.readings(dict(found))

    def close(self) -> None:
        if self._pushed:
            self._pushed.clear()
            with suppress(DeviceError, WorkerDiedError):
                self.script(shlex.join(["rm", "-rf", self.folder]))
