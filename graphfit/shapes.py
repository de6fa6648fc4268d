"""Shapes as people type and read them."""

import re
from collections.abc import Mapping, Sequence

from graphfit.errors import InputError

ShapeArguments = Mapping[str, Sequence[int] | str]
DimArguments = Mapping[str, int | str]
LARGEST_SIZE = 2**31 - 1


class Dim(str):
    """A named size, as a key among shapes. It never equals an input of the same name."""

    is_required = True

    @property
    def name(self) -> str:
        return str(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.name == other.name

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class SharedDim(Dim):
    """One that is set for a whole project, and that a model need not have."""

    is_required = False


def parse_size(size: int | str, origin: str) -> int:
    text = str(size).strip()
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > LARGEST_SIZE:
        raise InputError(f"{origin}: a size is one whole number from 0 to {LARGEST_SIZE}")
    return int(text)


def parse_shapes(
    shapes: ShapeArguments | None, dims: DimArguments | None = None
) -> dict[str, tuple[int, ...]]:
    """Shapes and named sizes in one mapping, as `load` takes them."""
    parsed: dict[str, tuple[int, ...]] = {
        name: (int(shape[0]),) if isinstance(name, Dim) else parse_shape(shape, f"the shape of '{name}'")
        for name, shape in (shapes or {}).items()
    }
    for name, size in (dims or {}).items():
        parsed[Dim(name.strip())] = (parse_size(size, f"the size of '{name}'"),)
    return parsed


def parse_shape(shape: Sequence[int] | str, origin: str) -> tuple[int, ...]:
    """Read `1x3x8x8`, `1,3,8,8`, `[1, 3, 8, 8]` or a list of sizes. `[]` is a scalar."""
    text = shape.strip() if isinstance(shape, str) else f"[{','.join(map(str, shape))}]"
    if text in ("[]", "()"):
        return ()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
    sizes = re.split(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+", text)
    if not all(re.fullmatch(r"[0-9]{1,10}", size) and 0 < int(size) <= LARGEST_SIZE for size in sizes):
        raise InputError(f"{origin}: a shape is whole numbers from 1 to {LARGEST_SIZE}, such as 1x3x224x224")
    return tuple(map(int, sizes))


def format_shape(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown"
    return "x".join("?" if size is None else str(size) for size in shape) or "[]"


def shapes_from(
    arguments: Sequence[str] | None, dims: Sequence[str] | None = None
) -> dict[str, tuple[int, ...]]:
    """Read `--shape` and `--dim`. A shape without a name is stored under "", for a model's only input."""
    shapes: dict[str, tuple[int, ...]] = {}
    for argument in arguments or ():
        name, _, sizes = argument.rpartition("=")
        if ":" in sizes:
            name, _, sizes = argument.rpartition(":")
            raise InputError(f"--shape {argument}: put = before the sizes, as in --shape {name}={sizes}")
        shape = parse_shape(sizes, f"--shape {argument}")
        if shapes.setdefault(name.strip(), shape) != shape:
            raise InputError(f"--shape {argument}: that input already has another shape")
    for argument in (part for each in dims or () for part in re.split(r"(?<=[0-9])\s*[,;]\s*(?=.*=)", each)):
        name, _, text = argument.rpartition("=")
        if not name.strip():
            raise InputError(f"--dim {argument}: write NAME=SIZE, as in --dim batch_size=1")
        size = (parse_size(text, f"--dim {argument}"),)
        if shapes.setdefault(Dim(name.strip()), size) != size:
            raise InputError(f"--dim {argument}: that name already has another size")
    return shapes


def as_flags(shapes: Mapping[str, tuple[int, ...]]) -> str:
    flags = [
        f"--{'dim' if isinstance(name, Dim) else 'shape'} {name and name + '='}{format_shape(shape)}"
        for name, shape in shapes.items()
    ]
    return " ".join(flags[:6]) + " ..." * (len(flags) > 6)
