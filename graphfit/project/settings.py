"""The configuration format. docs/configuration.md is its manual."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

SCHEMA = 1


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        defer_build=True,
        populate_by_name=True,
        protected_namespaces=(),
        alias_generator=lambda name: name.replace("_", "-"),
    )


class Budget(Table):
    max_partitions: int | None = Field(default=None, ge=1)
    min_node_share: float | None = Field(default=None, ge=0, le=1)
    min_mac_share: float | None = Field(default=None, ge=0, le=1)
    max_crossing_bytes: int | None = Field(default=None, ge=0)


class PreprocessingTable(Table):
    normalize: str | None = None
    mean: list[float] | float | str | None = None
    std: list[float] | float | str | None = None
    model_color: str | None = None
    input_color: str | None = None
    input_type: str | None = None
    image_input: str | None = None


class Settings(Table):
    """What applies to one model."""

    targets: list[str] = []
    shapes: dict[str, Any] = {}
    select: list[str] = []
    ignore: list[str] = []
    allow_cpu: list[str] = []
    rules: list[str] = []
    budget: Budget = Budget.model_construct()
    preprocessing: PreprocessingTable = PreprocessingTable.model_construct()

    @field_validator("targets", "select", "ignore", "allow_cpu", "rules", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class ConfigFile(Settings):
    schema_version: int = Field(default=SCHEMA, alias="schema")
    baseline: str | None = None
    exclude: list[str] = []
    models: dict[str, Settings] = {}
