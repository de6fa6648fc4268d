"""Ways to deploy beside the CPU, the GPU and a vendor's SDK, added in a module called `benchmarking`."""

from collections.abc import Callable
from dataclasses import dataclass

from graphfit.registry import Registry
from graphfit.runtimes.targets import Runtime


@dataclass(frozen=True)
class Route:
    is_taken_by: Callable[[Runtime], bool]
    #: For whoever is recommended it.
    advice: str


ROUTES: Registry[Route] = Registry(__name__, "benchmarking")


def choice_of(route: str) -> str:
    return "vendor SDK" if route == "vendor" else route
