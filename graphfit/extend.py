"""What a vendor's package is written with. See docs/guides/own-device.md."""

from graphfit.profiles.facts import fact
from graphfit.runtimes.adapters import Adapter, add_adapters
from graphfit.runtimes.worker.base import Session
from graphfit.simulate.lowerings import Context, Lowered, like, lowering
from graphfit.simulate.policies import policy

__all__ = ["Adapter", "Context", "Lowered", "Session", "add_adapters", "fact", "like", "lowering", "policy"]
