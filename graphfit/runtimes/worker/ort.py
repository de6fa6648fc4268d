"""ONNX Runtime, with its CPU provider, a built-in provider or a plug-in one."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any, Callable  # noqa: UP035

import numpy as np

from .base import Session, aligned_copy, package_version

CPU = "CPUExecutionProvider"
LEVELS = {"off": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
# Every other option is the provider's.
OWN_OPTIONS = {
    *("provider", "library", "optimization", "threads", "strict", "verbose"),
    *("weights_folder", "compile_to", "keep_warm", "profile_to", "skip_verdict", "offline"),
}
VERBOSE, ERRORS_ONLY = 0, 3

_registered: set[str] = set()
# A provider unloads its libraries with its last session, and loading them costs more than a small compile.
_warm: list[Any] = []


class OrtSession(Session):
    #: The package that holds the provider, for a build that lacks it.
    plugin: str | None = None

    def __init__(self, model: Path, options: dict[str, str]) -> None:
        import onnxruntime as ort

        super().__init__(model, options)
        self.provider = options.get("provider", CPU)
        settings = self._settings(ort)
        providers = self._choose_provider(ort, settings)
        source: str | bytes = str(model)
        if "weights_folder" in options:
            key = "session.model_external_initializers_file_folder_path"
            settings.add_session_config_entry(key, options["weights_folder"])
            source = model.read_bytes()
        # With fallback on, a failed compile is tried again on the CPU and passes for a success.
        self.session = ort.InferenceSession(source, settings, providers, enable_fallback=False)
        self.session.disable_fallback()
        if options.get("keep_warm") == "1":
            _warm[:] = [self.session]
        self.names = [output.name for output in self.session.get_outputs()]
        self.latest: list[Any] = []
        self.quiet = ort.RunOptions()
        self.quiet.log_severity_level = ERRORS_ONLY + 1

    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        import onnxruntime as ort

        found = {"onnxruntime": ort.__version__}
        provider = options.get("provider", CPU)
        if "library" in options:
            if not Path(options["library"]).is_file():
                raise ImportError(f"there is no provider library at {options['library']}")
        elif provider not in ort.get_available_providers() or provider in _registered:
            if cls.plugin is None:
                raise ImportError(f"it has no {provider}, only {', '.join(ort.get_available_providers())}")
            found.update(cls.plugin_versions(cls.plugin))
        return found

    @classmethod
    def plugin_versions(cls, plugin: str) -> dict[str, str]:
        return package_version(plugin.replace("_", "-"))

    def provider_options(self, given: dict[str, str], plugin: Any) -> dict[str, str]:
        """`plugin` is the imported package, or None for a built-in provider."""
        return given

    @classmethod
    def preload(cls) -> None:
        import_module("onnxruntime")

    def _settings(self, ort: Any) -> Any:
        settings = ort.SessionOptions()
        level = LEVELS[self.options.get("optimization", "all")]
        settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        settings.intra_op_num_threads = int(self.options.get("threads", 1))
        # Only the verbose log has the reasons for a refusal and, in older releases, the placement.
        records = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
        verbose = self.options.get("verbose") == "1" or not (records or "skip_verdict" in self.options)
        settings.log_severity_level = VERBOSE if verbose else ERRORS_ONLY
        if "skip_verdict" not in self.options:
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self.options.get("strict") == "1" and self.provider != CPU:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if "compile_to" in self.options and self.provider == CPU:
            settings.optimized_model_filepath = self.options["compile_to"]
        elif "compile_to" in self.options:
            settings.add_session_config_entry("ep.context_enable", "1")
            settings.add_session_config_entry("ep.context_embed_mode", "1")
            settings.add_session_config_entry("ep.context_file_path", self.options["compile_to"])
        if "profile_to" in self.options:
            settings.enable_profiling = True
            settings.profile_file_prefix = self.options["profile_to"]
        return settings

    def _choose_provider(self, ort: Any, settings: Any) -> list[Any] | None:
        """The `providers` argument of the session; a plug-in goes into the settings instead."""
        given = {key: value for key, value in self.options.items() if key not in OWN_OPTIONS}
        name, library = self.provider, self.options.get("library")
        if name == CPU:
            return [CPU]
        if library is None and name not in _registered and name in ort.get_available_providers():
            return [(name, self.provider_options(given, None))]
        if library is None:
            plugin = import_module(str(self.plugin))
            library, given = plugin.get_library_path(), self.provider_options(given, plugin)
        if name not in _registered:
            ort.register_execution_provider_library(name, library)
            _registered.add(name)
        devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
        if not devices:
            raise RuntimeError(f"{name} found no device: its driver is missing or did not load")
        settings.add_provider_for_devices(devices, given)
        return None

    def verdict(self) -> dict[str, Any]:
        verdict: dict[str, Any] = {"provider": self.provider, "active": self.session.get_providers()}
        if "skip_verdict" not in self.options and hasattr(self.session, "get_provider_graph_assignment_info"):
            verdict["groups"] = [
                [group.ep_name, [[node.name, node.op_type] for node in group.get_nodes()]]
                for group in self.session.get_provider_graph_assignment_info()
            ]
        return verdict

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        values = self.latest = self.session.run(self.names, feed, self.quiet)
        return {name: values[index] for index, name in enumerate(self.names)}

    def bind(self, feed: dict[str, Any]) -> Callable[[], Any]:
        run, names, quiet = self.session.run, self.names, self.quiet
        first = self.latest or run(names, feed, quiet)
        numeric = all(
            isinstance(value, np.ndarray) and value.dtype.kind in "biuf" for value in [*feed.values(), *first]
        )
        sizes = [size for output in self.session.get_outputs() for size in output.shape or ()]
        # An output whose size depends on the data cannot have a fixed buffer.
        if not numeric or not all(isinstance(size, int) for size in sizes) or len(set(names)) < len(names):
            return lambda: run(names, feed, quiet)
        binding, outputs = self.session.io_binding(), [aligned_copy(value) for value in first]
        for name, array in feed.items():
            binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        for index, array in enumerate(outputs):
            binding.bind_output(names[index], "cpu", 0, array.dtype, array.shape, array.ctypes.data)

        def call() -> Any:
            self.session.run_with_iobinding(binding)  # Given run options, this call is 0.1 ms slower.
            return outputs

        return call
