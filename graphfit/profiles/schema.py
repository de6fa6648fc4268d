"""The profile format. docs/profiles.md is its manual."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator, model_validator

SCHEMA = 1
Format = Literal["onnx", "tflite"]
Effect = Literal["cpu", "fail"]
Use = Literal["float", "quantized"]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, populate_by_name=True, defer_build=True)


class Evidence(Table):
    kind: Literal["measured", "source", "docs", "assumed"]
    tool: str = ""
    link: str = ""
    accepted: list[Any] = []
    refused: list[Any] = []

    def __str__(self) -> str:
        return ", ".join(part for part in (self.kind, self.tool) if part)


class Bounds(Table):
    min: float | None = None
    max: float | None = None
    allowed: list[Any] | None = None
    refused: list[Any] | None = None
    multiple_of: int | None = Field(default=None, gt=0)
    same_as: str | None = None

    @property
    def is_open(self) -> bool:
        return all(getattr(self, key) is None for key in Bounds.model_fields)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self


class Limit(Bounds):
    """Where all of `when` holds, each of `facts` must be within the bounds. With no facts, `when` refuses."""

    id: str = ""
    facts: list[str] = Field(default=[], validation_alias=AliasChoices("facts", "attributes"))
    when: dict[str, Bounds] = {}
    use: Use | None = None
    effect: Literal["cpu", "fail", "reject", "wrong"] = "cpu"
    note: str = ""
    evidence: Evidence | None = None

    @field_validator("when", mode="before")
    @classmethod
    def _spell_out(cls, when: Any) -> Any:
        if not isinstance(when, dict):
            return when
        return {
            fact: value
            if isinstance(value, dict | Bounds)
            else {"allowed": value if isinstance(value, list) else [value]}
            for fact, value in when.items()
        }

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.facts and self.is_open:
            raise ValueError("a limit needs one of min, max, allowed, refused, multiple_of or same_as")
        if not self.facts and not (self.is_open and (self.when or self.use)):
            raise ValueError("a limit needs 'facts', or else only 'when' or 'use'")
        return self


class SharedLimit(Limit):
    """A limit on several operators: those in `ops`, or else all but those in `except`."""

    ops: list[str] = []
    except_ops: list[str] = Field(default=[], alias="except")


class Operator(Table):
    supported: bool = True
    effect: Effect = "cpu"  # Of an operator that is not supported.
    inherit: bool = True
    limits: list[Limit] = []
    note: str = ""
    evidence: Evidence | None = None


class Opsets(Table):
    min: int = 1
    max: int | None = None
    effect: Effect = "fail"


class Runtime(Table):
    name: str = ""
    folds: bool | list[str] = False
    never_folds: list[str] = []
    inlines: bool = False
    expands: dict[str, int] = {}
    lowerings: list[str] = []
    layout_sensitive: list[str] = []
    enters_subgraphs: bool = False


class Device(Table):
    """One of several devices behind a runtime. It takes what the profile takes, less what is listed here."""

    name: str
    cost: float = 1.0
    quantized_cost: float | None = None
    precision: str | None = None
    unsupported: list[str] = []
    limits: list[SharedLimit] = []


class Partitioning(Table):
    policy: str = "waves"
    max_partitions: int | None = Field(default=None, gt=0)
    keep: Literal["largest", "first"] = "largest"
    min_nodes: int = 1
    trivial_ops: list[str] = []
    stop_ops: list[str] = []
    joins_rounds: bool = False
    whole_graph: bool = False
    checks: list[str] = []
    devices: list[Device] = []
    options: dict[str, Any] = {}


class Cost(Table):
    """Round figures for the latency estimate. None of them decides where a node runs."""

    crossing_us: float = Field(default=200, ge=0)
    crossing_gb_per_s: float = Field(default=2, gt=0)
    launch_us: float = Field(default=5, ge=0)
    accelerator_gmacs: float = Field(default=1000, gt=0)
    accelerator_gb_per_s: float = Field(default=20, gt=0)
    cpu_gmacs: float = Field(default=20, gt=0)
    cpu_gb_per_s: float = Field(default=5, gt=0)


class QuantizationScheme(Table):
    """The first entry of each list is what `quantize` uses."""

    integer_only: bool = False
    forms: list[Literal["qdq", "qoperator", "dynamic"]] = ["qdq"]
    activations: list[str] = []
    weights: list[str] = []
    per_channel: bool = True
    symmetric_activations: bool = False
    symmetric_weights: bool = True
    matching_scales: list[str] = []
    evidence: Evidence | None = None


class ImagePath(Table):
    """The 2-D engine that prepares camera frames for the accelerator."""

    engine: str = ""
    normalizes: bool = True
    layouts: list[str] = []
    pixel_formats: list[str] = []
    resize_filters: list[str] = []
    evidence: Evidence | None = None


class Toolchain(Table):
    adapter: str
    version: str = ""
    options: dict[str, Any] = {}


class Profile(Table):
    """A device and a runtime version. `load_profile` gives one with everything inherited filled in."""

    schema_version: int = Field(default=SCHEMA, alias="schema")
    name: str = ""
    format: Format = "onnx"
    description: str = ""
    extends: list[str] = []
    drop: list[str] = []
    evidence: Evidence | None = None
    device: str = "NPU"
    opset: Opsets = Opsets()
    layout: Literal["NCHW", "NHWC", "NC1HWC2"] | None = None
    precision: Literal["float16", "bfloat16", "float32"] | None = None
    exhaustive: bool = False
    supported: list[str] = []
    unsupported: list[str] = []
    ops: dict[str, Operator] = {}
    limits: list[SharedLimit] = []
    runtime: Runtime = Runtime()
    partitioning: Partitioning = Partitioning()
    cost: Cost = Cost()
    quantization: QuantizationScheme = QuantizationScheme()
    image: ImagePath | None = None
    toolchain: Toolchain | None = None
    _path: Path | None = None

    @property
    def path(self) -> Path | None:
        return self._path

    @field_validator("extends", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value
