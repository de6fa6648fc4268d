"""A bundle's model, whichever runtime runs it."""

from __future__ import annotations

import argparse
import hashlib
import json
import sys
import zipfile
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np

from graphfit.building.script.pictures import preprocess

HERE = Path(__file__).resolve().parent


class NotAcceleratedError(RuntimeError):
    """The accelerator is missing, or took less of the model than when the bundle was built."""


def require_placement(manifest: dict[str, Any], partitions: int, on_cpu: int) -> None:
    expected = manifest["placement"]
    if not partitions or on_cpu > len(expected["cpu"]):
        raise NotAcceleratedError(
            f"it runs {partitions} partitions and leaves {on_cpu} nodes on the CPU; "
            f"expected were {expected['partitions']} and {len(expected['cpu'])}"
        )


def quantized(values: Any, spec: dict[str, Any]) -> Any:
    """Floats become the steps of an integer input."""
    values, dtype = np.asarray(values), np.dtype(spec["dtype"])
    if values.dtype.kind == "f" and dtype.kind in "iu":
        steps = np.floor(values / (spec["scale"] or 1) + 0.5) + (spec["zero_point"] or 0)
        values = np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(values, dtype, order="C")


def dequantized(values: Any, spec: dict[str, Any]) -> Any:
    return (values.astype(np.float32) - spec["zero_point"]) * spec["scale"] if spec["scale"] else values


class Bundle:
    """Call it with one array for each input, or by name with a dict. It returns real values by name."""

    def __init__(self, open_model: Callable[..., Any], open_tail: Any, options: dict[str, str]) -> None:
        self.manifest = manifest = json.loads((HERE / "manifest.json").read_text("utf-8"))
        self.run = open_model(str(HERE / manifest["model"]), manifest, {**manifest["run_options"], **options})
        self.tail = manifest["tail"]
        self.run_tail = self.tail and open_tail(str(HERE / self.tail["model"]), self.tail)

    def __call__(self, *given: Any) -> dict[str, Any]:
        specs = self.manifest["inputs"]
        if len(given) == 1 and isinstance(given[0], dict):
            given = tuple(given[0][spec["name"]] for spec in specs if spec["name"] in given[0])
        if len(given) != len(specs):
            raise ValueError(f"the model's inputs are {[spec['name'] for spec in specs]!a}")
        inputs = [self.prepare(np.asarray(given[index]), spec) for index, spec in enumerate(specs)]
        outputs, specs = self.run(inputs), self.manifest["outputs"]
        if self.tail:
            outputs, specs = self.finish(inputs, outputs), self.tail["outputs"]
        return {spec["name"]: dequantized(outputs[index], spec) for index, spec in enumerate(specs)}

    def prepare(self, array: Any, spec: dict[str, Any]) -> Any:
        if spec["preprocessing"] and array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3:
            array = preprocess(array, spec)
        wanted = spec["shape"] if spec["shape"] is not None else array.shape
        if array.ndim != len(wanted) or any(n not in (None, array.shape[i]) for i, n in enumerate(wanted)):
            raise ValueError(f"input {spec['name']!a} has the shape {wanted}, not {list(array.shape)}")
        return quantized(array, spec)

    def finish(self, inputs: list[Any], outputs: list[Any]) -> Any:
        """Run the tail that was split off, on the CPU."""
        values, specs = inputs + outputs, self.manifest["inputs"] + self.manifest["outputs"]
        known = {spec["name"]: values[index] for index, spec in enumerate(specs)}
        return self.run_tail([known[spec["name"]] for spec in self.tail["inputs"]])

    def check(self) -> bool:
        """Compare the outputs for the stored input with the stored answers."""
        with np.load(HERE / self.manifest["check"]["file"]) as stored:
            inputs = [stored[f"input{index}"] for index in range(len(self.manifest["inputs"]))]
            passed = compare(self.run(inputs), self.manifest["outputs"], stored, "output")
            if self.tail:
                # From the stored outputs, since a rounding may rightly change what a tail selects.
                answers = [stored[f"output{index}"] for index in range(len(self.manifest["outputs"]))]
                passed &= compare(self.finish(inputs, answers), self.tail["outputs"], stored, "tail")
        return passed


def compare(outputs: list[Any], specs: list[dict[str, Any]], stored: Any, key: str) -> bool:
    passed = True
    for index, spec in enumerate(specs):
        want, got = (dequantized(each, spec) for each in (stored[f"{key}{index}"], outputs[index]))
        if want.shape != got.shape:
            wrong, found = 1.0, f"has the shape {got.shape}, not {want.shape}"
        else:
            near = np.isclose(got, want, 0, stored[f"{key}{index}_tolerance"], equal_nan=True)
            wrong = float(1 - near.mean()) if near.size else 0.0
            found = f"has {near.size - near.sum()} of {near.size} values out of tolerance"
        is_right = bool(wrong <= stored[f"{key}{index}_outliers"])
        print(f"{'ok' if is_right else 'WRONG'}: {spec['name']!a} {found}")
        passed &= is_right
    return passed


def read_input(path: str) -> Any:
    if path.lower().endswith((".npy", ".npz")):
        loaded = np.load(path)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    from PIL import Image, ImageOps  # Needed only for picture files.

    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


def save(outputs: dict[str, Any], path: Path, inputs: list[Any]) -> None:
    if path.suffix != ".npz" or (path.exists() and any(map(path.samefile, inputs))):
        raise ValueError(f"{path}: the outputs need an .npz file that is no input")
    with zipfile.ZipFile(path, "w") as archive:  # Unlike np.savez, this takes any name.
        for name, values in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values)


def check_files() -> None:
    for name, digest in json.loads((HERE / "manifest.json").read_text("utf-8"))["files"].items():
        if name != "run.py" and hashlib.sha256((HERE / name).read_bytes()).hexdigest() != digest:
            raise ValueError(f"{name!a} is not the file that was built; copy the folder again")


def main(load: Callable[..., Bundle]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("inputs", nargs="*", help="a .npy or picture for each input, or one .npz by name")
    parser.add_argument("--check", action="store_true", help="compare a stored input's outputs")
    parser.add_argument("-o", "--output", help="an .npz file for the outputs")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="for the runtime")
    arguments = parser.parse_args()
    if arguments.check == bool(arguments.inputs) or not all("=" in each for each in arguments.option):
        parser.error("give either inputs or --check, and options as KEY=VALUE")
    try:
        if arguments.check:
            check_files()
        model = load(**dict(each.split("=", 1) for each in arguments.option))
        if arguments.check:
            passed = model.check()
            print("PASS" if passed else "FAIL: the outputs are wrong; suspect the driver or the runtime")
            sys.exit(0 if passed else 1)
        outputs = model(*map(read_input, arguments.inputs))
        for name, values in outputs.items():
            print(f"{name!a}: {values.dtype} {list(values.shape)}")
        if arguments.output:
            save(outputs, Path(arguments.output), [*arguments.inputs, HERE / model.manifest["check"]["file"]])
    except NotAcceleratedError as error:
        sys.exit(f"FAIL: the accelerator was not used: {error}")
    except Exception as error:  # The runtimes' errors share no narrower class.
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
