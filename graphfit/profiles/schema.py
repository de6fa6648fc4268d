"""The profile format. docs/profiles.md is its manual."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from graphfit.profiles.cost import Cost, OptionalRate
from graphfit.tables import Table

SCHEMA = 1
Format = Literal["onnx", "tflite"]
Effect = Literal["cpu", "fail"]
Use = Literal["float", "quantized"]
Count = Annotated[int | None, {"gt": 0}]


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
    multiple_of: Count = None
    same_as: str | None = None

    @property
    def is_open(self) -> bool:
        return all(getattr(self, key) is None for key in Bounds.fields())

    def check(self) -> None:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")


class Limit(Bounds):
    """Where all of `when` holds, each of `facts` must be within the bounds. With no facts, `when` refuses."""

    id: str = ""
    facts: list[str] = []
    when: dict[str, Bounds] = {}
    use: Use | None = None
    effect: Literal["cpu", "fail", "reject", "wrong"] = "cpu"
    note: str = ""
    evidence: Evidence | None = None

    @classmethod
    def spelled_out(cls, data: dict[str, Any]) -> dict[str, Any]:
        if "attributes" in data and "facts" not in data:
            data = {"facts" if key == "attributes" else key: value for key, value in data.items()}
        if not isinstance(data.get("when"), dict):
            return data
        when = {
            fact: value
            if isinstance(value, dict)
            else {"allowed": value if isinstance(value, list) else [value]}
            for fact, value in data["when"].items()
        }
        return data | {"when": when}

    def check(self) -> None:
        super().check()
        if self.facts and self.is_open:
            raise ValueError("a limit needs one of min, max, allowed, refused, multiple_of or same_as")
        if not self.facts and not (self.is_open and (self.when or self.use)):
            raise ValueError("a limit needs 'facts', or else only 'when' or 'use'")


class SharedLimit(Limit):
    """A limit on several operators: those in `ops`, or else all but those in `except`."""

    KEYS: ClassVar[dict[str, str]] = {"except_ops": "except"}

    ops: list[str] = []
    except_ops: list[str] = []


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
    own_definitions: list[str] = []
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


class Engine(Table):
    """One of the units within an accelerator. A node runs on the first that takes it, or else the last."""

    name: str
    ops: list[str] = []
    limits: list[SharedLimit] = []
    slow: bool = False  # Work that an earlier engine's limits leave to this one is reported, and moved.
    #: Its own rates, for arithmetic and for moving data, in place of those of [cost].
    gmacs: OptionalRate = None
    gb_per_s: OptionalRate = None
    evidence: Evidence | None = None


class Partitioning(Table):
    policy: str = "waves"
    max_partitions: Count = None
    keep: Literal["largest", "first"] = "largest"
    min_nodes: int = 1
    trivial_ops: list[str] = []
    stop_ops: list[str] = []
    joins_rounds: bool = False
    whole_graph: bool = False
    checks: list[str] = []
    devices: list[Device] = []
    options: dict[str, Any] = {}


class Domain(Table):
    """The values of one input for which operators are computed rightly. Beyond them the result is `gives`."""

    ops: list[str]
    input: int = 0
    min: float | None = None
    max: float | None = None
    gives: float = 0
    evidence: Evidence | None = None


class FloatArithmetic(Table):
    """How a device whose `precision` is float16 computes."""

    overflow: Literal["infinity", "saturates"] = "infinity"
    fill: float | None = None  # What the compiler puts, with their sign, for constants beyond 3e38.
    domains: list[Domain] = []
    coarse: list[str] = []  # Operators that it only approximates.
    evidence: Evidence | None = None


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
    narrow_operands: dict[str, int] = {}  # By operator: the computed input that stays in 8 bits beside 16.
    least_ranges: dict[str, float] = {}  # By operator: the narrowest range that a 16-bit result may have.
    norm_scales: str | None = None  # The type of a normalisation's scale, if not that of the weights.
    evidence: Evidence | None = None


class ImagePath(Table):
    """The 2-D engine that prepares camera frames for the accelerator."""

    engine: str = ""
    normalizes: bool = True
    layouts: list[str] = []
    pixel_formats: list[str] = []
    resize_filters: list[str] = []
    note: str = ""  # What to know before building the normalisation into a model.
    evidence: Evidence | None = None


class Toolchain(Table):
    adapter: str = ""  # A variant may leave it to its base.
    version: str = ""
    options: dict[str, Any] = {}
    command: list[str] = []  # For the adapter `command`: the program and its arguments.
    folder: str = "."  # Where that runs, from the profile's folder.

    def check(self) -> None:
        if self.command and not any("{model}" in word for word in self.command[1:]):
            raise ValueError('an argument of the command must hold "{model}", which stands for the file')


class Profile(Table):
    """A device and a runtime version. `load_profile` gives one with everything inherited filled in."""

    KEYS: ClassVar[dict[str, str]] = {"schema_version": "schema"}

    schema_version: int = SCHEMA
    name: str = ""
    format: Format = "onnx"
    description: str = ""
    chip: str = ""  # The one that its facts were measured for, where they differ between chips.
    extends: list[str] = []
    drop: list[str] = []
    evidence: Evidence | None = None
    device: str = "NPU"
    opset: Opsets = Opsets()
    layout: Literal["NCHW", "NHWC", "NC1HWC2"] | None = None
    precision: Literal["float16", "bfloat16", "float32"] | None = None
    arithmetic: FloatArithmetic = FloatArithmetic()
    exhaustive: bool = False
    supported: list[str] = []
    unsupported: list[str] = []
    ops: dict[str, Operator] = {}
    limits: list[SharedLimit] = []
    runtime: Runtime = Runtime()
    partitioning: Partitioning = Partitioning()
    engines: list[Engine] = []
    cost: Cost = Cost()
    quantization: QuantizationScheme = QuantizationScheme()
    image: ImagePath | None = None
    toolchain: Toolchain | None = None

    @property
    def path(self) -> Path | None:
        """The file that it was read from. That is no key of the file, and so no field."""
        return vars(self).get("origin")

    def at(self, key: str) -> str:
        """Where a key stands, for a message."""
        return f"{self.path or self.name}: {key}"

    @classmethod
    def spelled_out(cls, data: dict[str, Any]) -> dict[str, Any]:
        return data | {"extends": [data["extends"]]} if isinstance(data.get("extends"), str) else data
