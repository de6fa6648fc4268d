"""VeriSilicon's acuitylite: a compiler that needs its own Python, with the driver's simulator inside."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from graphfit.errors import ToolchainError, first_line
from graphfit.runtimes import settings
from graphfit.runtimes.environments import Environment, run_installer

PYTHON = "3.10"
ARCHIVE = f"lib/python{PYTHON}/site-packages/acuitylib/vsi_sdk.tar.gz"
DRIVER = "prebuilt-sdk/x86_64_linux"
# Left to itself, each process fills 4 GB.
MEMORY = {"VSIMULATOR_CONTIGUOUS_SIZE": str(1 << 30)}


class Compiler(Environment):
    def build(self, folder: Path) -> Path:
        if not (folder / "bin" / "python").exists():
            run_installer(f"creating {folder}", [*_creator(), str(folder)])
        return super().build(folder)

    def launch(self, location: str | None) -> tuple[str, dict[str, str]]:
        return location or sys.executable, _variables(location)


class Simulator(Compiler):
    """The delegate runs in graphfit's own LiteRT, on the simulator or else on this machine's driver."""

    def launch(self, location: str | None) -> tuple[str, dict[str, str]]:
        return sys.executable, _variables(location)


def _creator() -> list[str]:
    """The command that makes an environment of that Python, less its folder."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for python in (shutil.which(f"python{PYTHON}"), *pyenv.glob(f"versions/{PYTHON}.*/bin/python")):
        # A version manager's shim is on the path even where it does not run.
        with suppress(OSError):
            if python and not subprocess.run([python, "-c", "import venv"], capture_output=True).returncode:
                return [str(python), "-m", "venv"]
    if uv := shutil.which("uv"):  # Last, because it would download a Python.
        return [uv, "venv", "--seed", "--python", PYTHON]
    raise ToolchainError(
        f"acuitylite needs Python {PYTHON}, and there is neither that nor uv; install one, "
        "or name an interpreter that has acuitylite with --python"
    )


def _variables(python: str | None) -> dict[str, str]:
    archive = Path(shutil.which(python) or python).parent.parent / ARCHIVE if python else None
    if archive is None or not archive.is_file():
        return {}
    driver = _unpacked(archive) / DRIVER
    libraries = filter(None, (os.environ.get("LD_LIBRARY_PATH"), str(driver / "lib")))
    memory = {name: os.environ.get(name, value) for name, value in MEMORY.items()}
    return {"VIVANTE_SDK_DIR": str(driver), "LD_LIBRARY_PATH": os.pathsep.join(libraries), **memory}


def _unpacked(archive: Path) -> Path:
    folder = settings.home().absolute() / f"verisilicon-sdk-{archive.stat().st_size}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, tarfile.open(archive) as packed:
            packed.extractall(scratch, filter="data")
            Path(scratch, "vsi_sdk").rename(folder)
    except (OSError, EOFError, tarfile.TarError) as error:
        if not folder.is_dir():  # Another process may have got there first.
            raise ToolchainError(f"{archive}: cannot unpack into {folder}: {first_line(error)}") from error
    return folder


_FIELDS = (
    "verisilicon",
    "VeriSilicon's compiler and simulator",
    "GRAPHFIT_VERISILICON_PYTHON",
    # It needs torch, and does not say so.
    (("acuitylite==6.57.1", "torch==2.4.1"),),
)
COMPILER, SIMULATOR = Compiler(*_FIELDS), Simulator(*_FIELDS)
