"""What one run of `fix` is asked to do to one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphfit.profiles import Profile
from graphfit.rewrite.rule import Rule

if TYPE_CHECKING:
    from graphfit.preprocessing.feeds import DataSource
    from graphfit.preprocessing.frame_settings import FrameSettings
    from graphfit.preprocessing.settings import Preprocessing

DEFAULT_MAX_ERROR = 0.05
DEFAULT_PROVE_SECONDS = 600.0


@dataclass(frozen=True)
class Interface:
    preprocessing: Preprocessing | None = None
    pins: Mapping[str, Any] = field(default_factory=dict)
    int32_inputs: bool = False
    input_layout: str | None = None
    output_layout: str | None = None
    split_tail: bool = False


@dataclass(frozen=True)
class Proving:
    seconds: float = DEFAULT_PROVE_SECONDS  # From the first compile on.
    device: str | None = None


@dataclass(frozen=True)
class Request:
    profiles: Sequence[Profile]
    rules: Sequence[Rule]
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    interface: Interface = Interface()
    may_convert_opset: bool = True
    max_error: float = DEFAULT_MAX_ERROR
    data: DataSource | None = None
    frames: FrameSettings | None = None
    allow_unverified: bool = False
    tokens: Sequence[int] | None = None
    checks_generation: bool = True
    # Judge on `data` alone. Noise in a decoder's cache makes rounding grow until it looks like a fault.
    skips_noise: bool = False
    proving: Proving | None = None
