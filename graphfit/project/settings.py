"""The configuration format. docs/guides/ci.md is its manual."""

from typing import Annotated, Any

from graphfit.tables import Table

SCHEMA = 1
Share = Annotated[float | None, {"ge": 0, "le": 1}]
LISTS = ("targets", "select", "ignore", "allow-cpu", "rules", "exclude")


class ConfigTable(Table):
    @classmethod
    def key_of(cls, field: str) -> str:
        return "schema" if field == "schema_version" else field.replace("_", "-")

    @classmethod
    def spelled_out(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {
            key: [value] if key in LISTS and isinstance(value, str) else value for key, value in data.items()
        }


class Budget(ConfigTable):
    max_partitions: Annotated[int | None, {"ge": 1}] = None
    min_node_share: Share = None
    min_mac_share: Share = None
    max_crossing_bytes: Annotated[int | None, {"ge": 0}] = None


class PreprocessingTable(ConfigTable):
    normalize: str | None = None
    mean: list[float] | float | str | None = None
    std: list[float] | float | str | None = None
    model_color: str | None = None
    input_color: str | None = None
    input_type: str | None = None
    image_input: str | None = None


class Settings(ConfigTable):
    """What applies to one model."""

    targets: list[str] = []
    shapes: dict[str, Any] = {}
    dims: dict[str, Any] = {}
    select: list[str] = []
    ignore: list[str] = []
    allow_cpu: list[str] = []
    rules: list[str] = []
    budget: Budget = Budget()
    preprocessing: PreprocessingTable = PreprocessingTable()


class ConfigFile(Settings):
    schema_version: int = SCHEMA
    baseline: str | None = None
    exclude: list[str] = []
    models: dict[str, Settings] = {}
