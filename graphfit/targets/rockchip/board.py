"""A Rockchip board over ssh: the model is compiled on this machine, and runs on the board's NPU."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from graphfit.errors import InputError
from graphfit.formats import load
from graphfit.runtimes import MissingToolchainError, Placement, Toolchain
from graphfit.runtimes.model_files import ModelFiles
from graphfit.runtimes.process import START_LIMIT_S, Worker

CORES = ("auto", "all", "0", "1", "2", "0_1", "0_1_2")
#: Below it, the runtime itself asks for an upgrade.
OLDEST_DRIVER = "0.8.8"


def npu_cores(options: Mapping[str, str]) -> str:
    given = options.get("npu_cores", "auto")
    cores = given.casefold().replace(" ", "").replace(",", "_")
    if cores not in CORES:
        raise InputError(f"--option npu_cores={given}: give auto, all, 0, 1, 2, 0,1 or 0,1,2")
    return cores


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


class RknnBoard(Toolchain):
    def _connect(self, location: str | None) -> None:
        self.options["npu_cores"] = npu_cores(self.options)
        self._compiler = Toolchain(self.name, self.options, timeout=self.timeout, location=location)
        backend = "graphfit.targets.rockchip.board_worker:LiteSession"
        self.worker = Worker(self.device.python, backend, self.options, {}, self.device)

    def close(self) -> None:
        super().close()
        self._compiler.close()

    @property
    def emulator(self) -> None:
        return None

    @cached_property
    def versions(self) -> dict[str, str]:
        """Those of the board's library and driver are added once a model has loaded."""
        answer = self.worker.call("versions", START_LIMIT_S)
        if "missing" in answer:
            raise MissingToolchainError(
                f"{self.device}: {answer['missing']}. There: pip install rknn-toolkit-lite2, "
                "and put Rockchip's librknnrt.so in /usr/lib"
            )
        return {**self._compiler.versions, **answer["versions"]}

    def warnings(self) -> list[str]:
        driver = self.versions.get("rknpu driver") or self.system.get("rknpu driver")
        library, compiler = self.versions.get("librknnrt"), self.versions["rknn-toolkit2"]
        found = []
        if driver and _numbers(driver) < _numbers(OLDEST_DRIVER):
            found.append(f"the board's NPU driver is {driver}, and should be {OLDEST_DRIVER} or later")
        if library and _numbers(library)[:2] < _numbers(compiler)[:2]:
            found.append(
                f"the board's librknnrt.so is {library}, older than the compiler ({compiler}): update it"
            )
        return found

    @contextmanager
    def staged(self, files: ModelFiles, named: bool = True) -> Iterator[tuple[str, dict[str, str]]]:
        source, path = files.path or files.data, ""
        with tempfile.TemporaryDirectory(prefix="graphfit-") as scratch:
            result = Path(scratch, "model.rknn")
            options = {"compile_to": str(result)}
            placement = self._compiler.run(source, [], options=options, weights_folder=files.folder).placement
            if placement.loads:
                path = self._upload({result.name: result.read_bytes()})
        graph = load(source).graph
        compiled = {
            "placement": placement.to_dict(),
            "inputs": [tensor.name for tensor in graph.inputs if tensor.load is None],
            "outputs": [
                (each.name, each.shape if each.is_static else None, each.type_name) for each in graph.outputs
            ],
        }
        yield path, {"compiled": json.dumps(compiled)}

    def read_verdict(self, verdict: Mapping[str, Any], files: ModelFiles | None) -> Placement:
        """The runtime follows the compiler's placement, and has no fallback of its own."""
        if "error" in verdict:
            return super().read_verdict(verdict, files)
        names = {"API": "librknnrt", "DRV": "rknpu driver"}
        self.versions.update((names[key], version) for key, version in verdict["board"].items())
        return replace(Placement.from_dict(verdict["placement"]), log=verdict["log"])
