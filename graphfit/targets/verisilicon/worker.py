"""The VX delegate on the driver or its simulator, and acuitylite's compiler."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np

from graphfit.runtimes.worker.base import Session, package_version
from graphfit.runtimes.worker.litert import InterpreterSession

#: With these the driver prints the engine and the cycles of each operation as it compiles.
LOGGING = {"VIV_VX_DEBUG_LEVEL": "1", "NN_EXT_SHOW_PERF": "1"}
#: The simulator's switch for accepting commands without carrying them out.
SKIP_EXECUTION = "_ZN11StateParser18m_SkippedExecutionE"
#: Parts a log from that of the try before it.
AGAIN = "graphfit: compiling again"
#: What LiteRT calls the node that fails, when the driver does.
IN_DRIVER = "Vx Delegate"
INTERFACE = ("acuitylib.interface.importer", "acuitylib.interface.exporter")
LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"


def _simulator() -> Path | None:
    """Its folder. A board has the real driver instead."""
    folder = Path(os.environ.get("VIVANTE_SDK_DIR", "/none"))
    return folder if (folder / "lib" / "libEmulator.so").is_file() else None


class WarmCompiler:
    """A process that keeps the driver's shaders from one model to the next; they take most of the time.

    Only its successes are verdicts. A model that fails here is compiled again in a clean process.
    """

    def __init__(self, simulator: Path) -> None:
        self._pipe, theirs = Pipe()
        self.process = get_context("fork").Process(target=self._serve, args=(simulator, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def error_in(self, model: Path, options: dict[str, str]) -> str:
        seconds_left = signal.alarm(0)
        signal.alarm(seconds_left)
        with suppress(EOFError, OSError):
            self._pipe.send((os.getpid(), seconds_left, model, os.environ["VSIMULATOR_CONFIG"], options))
            while (answer := self._pipe.recv())[0] != os.getpid():
                pass  # It was for a process that ran out of time.
            return str(answer[1])
        return IN_DRIVER

    def _serve(self, simulator: Path, pipe: Connection) -> None:
        self._pipe.close()
        # Its crash is no verdict, and it must not hold the worker's pipes open.
        faulthandler.disable()
        os.closerange(3, pipe.fileno())
        with suppress(EOFError, OSError):
            while True:
                asker, seconds, model, chip, options = pipe.recv()
                signal.alarm(seconds)
                os.environ["VSIMULATOR_CONFIG"], error = chip, ""
                try:
                    _invoke(simulator, model, options, is_dry=True)
                except Exception as failure:
                    error = repr(failure)
                signal.alarm(0)
                ctypes.CDLL(None).fflush(None)
                pipe.send((asker, error))
        os._exit(0)


class DelegateSession(InterpreterSession):
    forks = True
    warm: WarmCompiler | None = None

    def __init__(self, model: Path, options: dict[str, str]) -> None:
        own = {key: value for key, value in options.items() if key not in ("chip", "verbose")}
        if folder := _simulator():
            os.environ["VSIMULATOR_CONFIG"] = options["chip"]
            if "skip_verdict" not in options:
                _compile(folder, model, own, self.warm)
            _start(folder)
        super().__init__(model, own)

    @classmethod
    def preload(cls) -> None:
        if (folder := _simulator()) and not (cls.warm and cls.warm.process.is_alive()):
            cls.warm = WarmCompiler(folder)

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        if (folder := _simulator()) is None:
            return super().versions(options)
        # The simulator starts as it is loaded, and would not survive this process's forks.
        trial = subprocess.run([sys.executable, "-c", LOAD, options["path"]], capture_output=True, text=True)
        if trial.returncode:
            raise ImportError(f"the delegate does not load: {trial.stderr.rpartition('Error: ')[2].strip()}")
        return {**super().versions({}), "vivante-simulator": (folder / "VERSION").read_text().split()[-1]}


def _start(simulator: Path) -> None:
    # The package's TIM-VX has an older copy of this inside, which crashes on the package's driver.
    ctypes.CDLL(str(simulator / "lib" / "libovxlib.so"), ctypes.RTLD_GLOBAL)


def _invoke(simulator: Path, model: Path, options: dict[str, str], is_dry: bool) -> None:
    """The driver compiles each partition as it is first invoked, so only that shows its failures."""
    os.environ.update(LOGGING)
    print(AGAIN, flush=True)
    _start(simulator)
    session = InterpreterSession(model, options)
    ctypes.CDLL("libOpenVX.so.1").vxCreateContext()  # The shaders last as long as a context.
    with suppress(ValueError):
        ctypes.c_uint.in_dll(ctypes.CDLL("libEmulator.so"), SKIP_EXECUTION).value = is_dry
    _run_once(session)


def _compile(simulator: Path, model: Path, options: dict[str, str], warm: WarmCompiler | None) -> None:
    # A network takes hours on the simulated shader. A node on the CPU may need true values, though.
    error = warm.error_in(model, options) if warm else IN_DRIVER
    if IN_DRIVER in error:
        error = _in_child(lambda: _invoke(simulator, model, options, is_dry=True))
    if error and IN_DRIVER not in error:
        if _in_child(lambda: _run_once(InterpreterSession(model, {}))):
            return  # The model takes no such input anywhere.
        error = _in_child(lambda: _invoke(simulator, model, options, is_dry=False))
    if error:
        raise RuntimeError(error)


def _run_once(session: InterpreterSession) -> None:
    """Values differ, as a model may divide by their spread. Plain integers may be indices, and are 1."""
    feed = {}
    for each in session.interpreter.get_input_details():
        most = 100 if each["quantization"][0] else 2
        values = np.random.default_rng(0).uniform(1, most, each["shape"])
        feed[f"#{each['index']}"] = values.astype(each["dtype"])
    session.run(feed)


def _in_child(action: Callable[[], None]) -> str:
    """Returns its error, and shares its crash. A simulator that has skipped commands computes wrongly."""
    reading, writing = os.pipe()
    seconds_left = signal.alarm(0)
    child = os.fork()
    signal.alarm(seconds_left)
    if child == 0:
        try:
            action()
        except Exception as error:
            os.write(writing, (str(error) or type(error).__name__).encode()[:4000])
        finally:
            ctypes.CDLL(None).fflush(None)
            os._exit(0)
    os.close(writing)
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status):
        os.kill(os.getpid(), os.WTERMSIG(status))
    with os.fdopen(reading, errors="replace") as pipe:
        return pipe.read() or ("the driver ended the process" if status else "")


class CompilerSession(Session):
    """Makes one network binary of the whole model, or fails."""

    forks = True

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return package_version("acuitylite")

    @classmethod
    def preload(cls) -> None:
        for module in INTERFACE:
            import_module(module)

    def verdict(self) -> dict[str, Any]:
        importer, exporter = map(import_module, INTERFACE)
        with tempfile.TemporaryDirectory() as folder:
            # What it calls a licence is the chip's name.
            chip = Path(folder, "chip.txt")
            chip.write_text(self.options["chip"])
            network = importer.TFLiteLoader(str(self.model)).load()
            exporter.OvxlibExporter(network).export(
                f"{folder}/out/model", pack_nbg_only=True, licence=str(chip)
            )
            binary = next(Path(folder).rglob("*.nb"), None)
            if binary is None or not binary.stat().st_size:
                raise RuntimeError("acuitylite wrote no network binary")
            if "compile_to" in self.options:
                shutil.copyfile(binary, self.options["compile_to"])
                shutil.copyfile(binary.with_name("nbg_meta.json"), f"{self.options['compile_to']}.json")
        return {"report": {"ok": True, "partitions": 1, "cpu": []}}
