"""Recognise a model that a vendor's compiler has already built for one chip and SDK."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from graphfit.graph import Model, Node
from graphfit.registry import Registry


@dataclass(frozen=True)
class Build:
    #: The adapter options that it was built with, as far as the file tells.
    options: dict[str, str] = field(default_factory=dict)
    #: The versions of the packages and SDKs that built it.
    versions: dict[str, str] = field(default_factory=dict)


BuildReader = Callable[[Model, Node], Build]
#: By the operator that stands for a compiled partition. A vendor adds its own in a module called `compiled`.
BUILD_READERS: Registry[BuildReader] = Registry(__name__, "compiled")


def compiled_nodes(model: Model) -> list[Node]:
    operators = BUILD_READERS.entries()
    return [node for node in model.walk() if node.op in operators]


def read_build(model: Model) -> Build | None:
    nodes = compiled_nodes(model)
    return BUILD_READERS.entries()[nodes[0].op](model, nodes[0]) if nodes else None


def build_warnings(model: Model, options: Mapping[str, str], versions: Mapping[str, str]) -> list[str]:
    build = read_build(model)
    if build is None:
        return []
    warnings = [
        f"{model.name} was compiled for {key} {value}, and the target has {options[key]}"
        for key, value in build.options.items()
        if options.get(key, value).casefold() != value.casefold()
    ]
    return warnings + [
        f"{model.name} was compiled with SDK {version}, and the target has {versions[package]}"
        for package, version in build.versions.items()
        if versions.get(package, version) != version
    ]
