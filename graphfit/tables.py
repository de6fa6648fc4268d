"""Typed tables of a TOML file.

pydantic checks what users write, but importing it and defining its models takes a third of a lint. So
tables are plain classes, and their pydantic models are derived only when there is a file to check.
"""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    Union,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
)


@dataclass_transform(kw_only_default=True)
class Table:
    """Annotate fields as in a dataclass. `Annotated[int, {"gt": 0}]` bounds one. Defaults are shared."""

    KEYS: ClassVar[dict[str, str]] = {}  # For fields whose key in the file differs from their name.

    def __init__(self, **values: Any) -> None:
        self.__dict__.update(values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    @classmethod
    def key_of(cls, field: str) -> str:
        return cls.KEYS.get(field, field)

    @classmethod
    def fields(cls) -> dict[str, Any]:
        """The annotation of each."""
        return _fields(cast("Any", cls))

    @classmethod
    def spelled_out(cls, data: dict[str, Any]) -> dict[str, Any]:
        """The data without its shorthands."""
        return data

    def check(self) -> None:
        """Raise `ValueError` if the values do not go together."""

    @classmethod
    def trusted(cls, data: dict[str, Any]) -> Self:
        """From data that is known to be valid. Only an unknown key is noticed, as a `KeyError`."""
        readers = _readers(cast("Any", cls))
        values = {}
        for key, value in cls.spelled_out(data).items():
            field, read = readers[key]
            values[field] = value if read is None or value is None else read(value)
        return cls(**values)

    @classmethod
    def checked(cls, data: Any) -> Self:
        """Raises pydantic's `ValidationError`."""
        _pydantic_model(cast("Any", cls)).model_validate(data)
        return cls.trusted(data)

    def to_dict(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.fields()}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


def with_keywords_respelled(data: Any, annotation: Any) -> Any:
    """The data of a table, with each keyword in the letter case that its field lists."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal and isinstance(data, str):
        return next((word for word in arguments if word.casefold() == data.strip().casefold()), data)
    if origin in (Union, UnionType):
        return reduce(with_keywords_respelled, arguments, data)
    if origin is list and isinstance(data, list):
        return [with_keywords_respelled(item, arguments[0]) for item in data]
    if origin is dict and isinstance(data, dict):
        return {key: with_keywords_respelled(item, arguments[1]) for key, item in data.items()}
    if origin is None and (table := inner_table(annotation)) and isinstance(data, dict):
        hints = {table.key_of(field): hint for field, hint in table.fields().items()}
        return {key: with_keywords_respelled(item, hints.get(key)) for key, item in data.items()}
    return data


def inner_table(annotation: Any) -> type[Table] | None:
    """The kind of table that a field holds: by itself, or in a list or a dict."""
    kinds = (each for each in (*get_args(annotation), annotation) if isinstance(each, type))
    return next((kind for kind in kinds if issubclass(kind, Table)), None)


@cache
def _fields(table: type[Table]) -> dict[str, Any]:
    owners = [owner for owner in reversed(table.__mro__) if issubclass(owner, Table) and owner is not Table]
    annotations = {name: hint for owner in owners for name, hint in owner.__annotations__.items()}
    return {name: hint for name, hint in annotations.items() if get_origin(hint) is not ClassVar}


@cache
def _readers(table: type[Table]) -> dict[str, tuple[str, Callable[[Any], Any] | None]]:
    return {table.key_of(field): (field, _reader(hint)) for field, hint in table.fields().items()}


def _reader(annotation: Any) -> Callable[[Any], Any] | None:
    table, origin = inner_table(annotation), get_origin(annotation)
    if table is None:
        return float if annotation in (float, float | None) else None
    if origin is list:
        return lambda items: [table.trusted(item) for item in items]
    if origin is dict:
        return lambda items: {key: table.trusted(item) for key, item in items.items()}
    return table.trusted


@cache
def _pydantic_model(table: type[Table]) -> Any:
    from pydantic import ConfigDict, Field, create_model, model_validator

    def translated(hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if isinstance(hint, type) and issubclass(hint, Table):
            inner: Any = hint
            return _pydantic_model(inner)
        if origin is Annotated:
            return Annotated[arguments[0], Field(**arguments[1])]
        if origin in (Union, UnionType):
            return reduce(or_, (None if each is NoneType else translated(each) for each in arguments))
        return origin[tuple(map(translated, arguments))] if origin in (list, dict) else hint

    def before(data: Any) -> Any:
        return table.spelled_out(data) if isinstance(data, dict) else data

    def after(model: Any) -> Any:
        table(**{field: getattr(model, field) for field in model.model_fields_set}).check()
        return model

    fields: dict[str, Any] = {
        field: (translated(hint), Field(None if hasattr(table, field) else ..., alias=table.key_of(field)))
        for field, hint in table.fields().items()
    }
    validators: dict[str, Any] = {
        "before": model_validator(mode="before")(staticmethod(before)),
        "after": model_validator(mode="after")(after),
    }
    config = ConfigDict(extra="forbid", strict=True, protected_namespaces=())
    return create_model(table.__name__, __config__=config, __validators__=validators, **fields)
