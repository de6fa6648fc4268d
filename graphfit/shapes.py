"""Shapes as people type and read them."""

import re
from collections.abc import Mapping, Sequence

from graphfit.errors import InputError

ShapeArguments = Mapping[str, Sequence[int] | str]
LARGEST_SIZE = 2**31 - 1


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


def shapes_from(arguments: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    """Read `--shape` arguments. One without a name is stored under "", for a model's only input."""
    shapes: dict[str, tuple[int, ...]] = {}
    for argument in arguments or ():
        name, _, sizes = argument.rpartition("=")
        shape = parse_shape(sizes, f"--shape {argument}")
        if shapes.setdefault(name.strip(), shape) != shape:
            raise InputError(f"--shape {argument}: that input already has another shape")
    return shapes
