"""An execution provider of ONNX Runtime, built in or plugged in."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import Any

from graphfit.building.script.bundle import NotAcceleratedError, require_placement
from graphfit.building.script.onnx_cpu import session_runner


def open_provider(path: str, manifest: dict[str, Any], options: dict[str, str]) -> Any:
    """`library`, or the package `plugin`, holds a provider that is not built in. It gets the rest."""
    import onnxruntime as ort

    provider, plugin, library = options.pop("provider"), options.pop("plugin", ""), options.pop("library", "")
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if not manifest["placement"]["cpu"]:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        if plugin and not library:
            with suppress(ImportError):
                library = import_module(plugin).get_library_path()
        if library and provider not in ort.get_available_providers():
            ort.register_execution_provider_library(provider, library)
        if provider not in ort.get_available_providers():
            raise RuntimeError(f"this ONNX Runtime has no {provider}; it needs {manifest['needs']}")
        if library:
            devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
            settings.add_provider_for_devices(devices, options)
        # With fallback on, a session that fails is made again on the CPU.
        providers = None if library else [(provider, options)]
        session = ort.InferenceSession(path, settings, providers, enable_fallback=False)
    except Exception as error:
        raise NotAcceleratedError(error) from error
    session.disable_fallback()
    if provider not in session.get_providers():
        raise NotAcceleratedError(f"{provider} did not start")
    if hasattr(session, "get_provider_graph_assignment_info"):
        groups = session.get_provider_graph_assignment_info()
        left = [node for group in groups if group.ep_name != provider for node in group.get_nodes()]
        require_placement(manifest, sum(group.ep_name == provider for group in groups), len(left))
    return session_runner(session, manifest)
