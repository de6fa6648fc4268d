"""The LiteRT interpreter: built-in kernels, XNNPACK, or a delegate library."""

from __future__ import annotations

import ctypes
import json
from importlib import import_module
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np

from .base import Session, package_version
from .wire import SIGNATURE

OWN_OPTIONS = {"kernels", "path", "threads", "strict", "skip_verdict", "tensors"}
ALLOW_DYNAMIC_TENSORS = 1


class _Context(ctypes.Structure):
    """The start of TfLiteContext."""

    _fields_ = (
        ("tensors_size", ctypes.c_size_t),
        ("get_execution_plan", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)),
    )


_Prepare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Context), ctypes.c_void_p)


class _Delegate(ctypes.Structure):
    """TfLiteDelegate."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("prepare", _Prepare),
        ("buffer_hooks", ctypes.c_void_p * 3),
        ("flags", ctypes.c_int64),
        ("opaque_builder", ctypes.c_void_p),
    )


class PlanReader:
    """A delegate that takes no node. Only a delegate is shown the plan that the earlier ones left."""

    def __init__(self) -> None:
        self.plans: list[list[int]] = []
        self._delegate = _Delegate(prepare=_Prepare(self._prepare), flags=ALLOW_DYNAMIC_TENSORS)
        self.address = ctypes.addressof(self._delegate)

    def _prepare(self, context: Any, _delegate: Any) -> int:
        counted = ctypes.POINTER(ctypes.c_int)()
        status = context.contents.get_execution_plan(context, ctypes.byref(counted))
        if status == 0:
            self.plans.append([counted[1 + step] for step in range(counted[0])])
        return int(status)

    def main_plan(self) -> list[int]:
        if not self.plans:
            raise RuntimeError("the delegate was not applied")
        return self.plans[0]


def _interpreter_module() -> Any:
    try:
        return import_module("ai_edge_litert.interpreter")
    except ImportError:
        return import_module("tflite_runtime.interpreter")  # What most board images ship.


def in_order(feed: dict[str, Any], names: list[str]) -> list[Any]:
    """A feed's values for these inputs. TFLite names may be empty or repeated; then the order decides."""
    if len(set(names)) == len(names) and set(names) == set(feed):
        return [feed[name] for name in names]
    if len(feed) != len(names):
        raise ValueError(f"the model has {len(names)} inputs, and {len(feed)} were given")
    return list(feed.values())


def by_name(names: list[str], values: list[Any]) -> dict[str, Any]:
    return {
        f"{name}#{index}" if name in names[:index] else name: values[index]
        for index, name in enumerate(names)
    }


class InterpreterSession(Session):
    def __init__(self, model: Path, options: dict[str, str]) -> None:
        super().__init__(model, options)
        litert = _interpreter_module()
        self.kernels = options.get("kernels", "builtin")
        resolvers = litert.OpResolverType
        plain = (
            resolvers.BUILTIN_REF
            if self.kernels == "reference"
            else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        given = {key: value for key, value in options.items() if key not in OWN_OPTIONS}
        self.interpreter = litert.Interpreter(
            model_path=str(model),
            num_threads=int(options.get("threads", 0)) or None,
            experimental_op_resolver_type=resolvers.AUTO if self.kernels == "xnnpack" else plain,
            experimental_delegates=[litert.load_delegate(options["path"], given)]
            if "path" in options
            else None,
            experimental_preserve_all_tensors="tensors" in options,
        )
        # A reference run may first have to replace a placeholder shape.
        self.allocated = "skip_verdict" not in options
        if self.allocated:
            self.interpreter.allocate_tensors()

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        found = package_version("ai-edge-litert", "tflite-runtime")
        if "path" in options:
            try:
                ctypes.CDLL(options["path"])
            except OSError as error:
                raise ImportError(f"the delegate does not load: {error}") from error
        return found

    @classmethod
    def preload(cls) -> None:
        _interpreter_module()

    def verdict(self) -> dict[str, Any]:
        if "skip_verdict" in self.options or (self.kernels != "xnnpack" and "path" not in self.options):
            return {}
        reader = PlanReader()
        # The interpreter keeps the delegate's address, so it must keep the delegate too.
        self.interpreter._plan_reader = reader
        self.interpreter._interpreter.ModifyGraphWithDelegate(reader.address)
        return {"plan": reader.main_plan()}

    def _prepare(self, feed: dict[str, Any]) -> list[tuple[int, Any]]:
        """Give the inputs the feed's shapes, and pair each one's index with its value."""
        details = self.interpreter.get_input_details()
        values = in_order(feed, [detail["name"] for detail in details])
        for position, detail in enumerate(details):
            if tuple(detail["shape"]) != values[position].shape:
                self.interpreter.resize_tensor_input(detail["index"], list(values[position].shape))
                self.allocated = False
        if not self.allocated:
            self.interpreter.allocate_tensors()
            self.allocated = True
        return [(detail["index"], values[position]) for position, detail in enumerate(details)]

    def _run_signature(self, feed: dict[str, Any]) -> dict[str, Any]:
        key = feed[SIGNATURE]
        runner = self.interpreter.get_signature_runner(key)
        inputs = {alias: feed[detail["name"]] for alias, detail in runner.get_input_details().items()}
        return {f"{key}/{alias}": np.array(value) for alias, value in runner(**inputs).items()}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        if SIGNATURE in feed:
            return self._run_signature(feed)
        for index, value in self._prepare(feed):
            self.interpreter.set_tensor(index, value.astype(bytes) if value.dtype == object else value)
        self.interpreter.invoke()
        if "tensors" in self.options:
            wanted = set(json.loads(self.options["tensors"]))
            details = [detail for detail in self.interpreter.get_tensor_details() if detail["name"] in wanted]
        else:
            details = self.interpreter.get_output_details()
        values = [np.array(self.interpreter.get_tensor(detail["index"])) for detail in details]
        return by_name([detail["name"] for detail in details], values)

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        interpreter, inputs = self.interpreter, self._prepare(feed)
        outputs = [detail["index"] for detail in interpreter.get_output_details()]

        def call() -> Any:
            for index, value in inputs:
                interpreter.set_tensor(index, value)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in outputs]

        return call
