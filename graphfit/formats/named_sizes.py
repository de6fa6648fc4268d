"""The names that a file gives to dynamic sizes, and formulas over them such as `past_length + 1`."""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphfit.graph import Tensor
from graphfit.shapes import LARGEST_SIZE
from graphfit.wording import in_families

LONGEST_FORMULA = 200
OPERATIONS: dict[type | str, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "floor": math.floor,
    "ceiling": math.ceil,
    "Min": min,
    "Max": max,
}


def axis_names(tensor: Tensor) -> list[str]:
    """By axis, "" where it has none. Only ONNX names its sizes."""
    declared = getattr(getattr(tensor.source, "type", None), "tensor_type", None)
    names = [dim.dim_param for dim in declared.shape.dim] if declared else []
    return [name.strip() if isinstance(name, str) and name != "?" else "" for name in names]


def open_axes(tensor: Tensor) -> dict[int, str]:
    """The name or formula of each dynamic axis, or ""."""
    names = dict(enumerate(axis_names(tensor)))
    return {axis: names.get(axis, "") for axis, size in enumerate(tensor.shape or ()) if size is None}


def variables(formula: str) -> list[str]:
    """The names in a formula. Text that is no formula is itself a name."""
    tree = _parse(formula)
    names = [n.id for n in (ast.walk(tree) if tree else ()) if isinstance(n, ast.Name)]
    return [name for name in names if name not in OPERATIONS] or [formula]


def size_of(formula: str, sizes: Mapping[str, int]) -> int | None:
    """None if a name in it has no size, or the result can be no size."""
    if formula in sizes:
        return sizes[formula]
    tree = _parse(formula)
    try:
        value = _value(tree, sizes) if tree else None
    except (KeyError, TypeError, ZeroDivisionError):
        return None
    return int(value) if value is not None and 0 <= value <= LARGEST_SIZE and value % 1 == 0 else None


def open_names(inputs: Iterable[Tensor]) -> list[str]:
    """What `--dim` can set."""
    formulas = dict.fromkeys(name for tensor in inputs for name in open_axes(tensor).values() if name)
    return list(dict.fromkeys(name for formula in formulas for name in variables(formula)))


def how_to_size(inputs: Iterable[Tensor]) -> str:
    """The flags that would make these inputs static, with ? for what the user must choose."""
    dynamic = [tensor for tensor in inputs if not tensor.is_static]
    unnamed = [t for t in dynamic if t.shape is None or "" in open_axes(t).values()]
    flags = [f"--dim {_quoted(name)}=?" for name in open_names(t for t in dynamic if t not in unnamed)]
    by_shape: dict[str, list[str]] = {}
    for tensor in unnamed:
        sizes = "x".join("?" if size is None else str(size) for size in tensor.shape or [None])
        by_shape.setdefault(sizes, []).append(tensor.name)
    flags += [
        f"--shape {_quoted(n)}={sizes}" for sizes, names in by_shape.items() for n in in_families(names)
    ]
    return " ".join(flags)


def _quoted(name: str) -> str:
    import shlex

    return shlex.quote(name)


def _parse(formula: str) -> ast.expr | None:
    try:
        tree = ast.parse(formula, mode="eval").body if len(formula) <= LONGEST_FORMULA else None
    except (SyntaxError, ValueError):
        return None
    return tree if isinstance(tree, ast.BinOp | ast.Call) else None


def _value(node: ast.expr, sizes: Mapping[str, int]) -> Any:
    from fractions import Fraction  # Few files have formulas, and lint's start-up counts.

    match node:
        case ast.Name(id=name):
            return Fraction(sizes[name])
        case ast.Constant(value=int() as number):
            return Fraction(number)
        case ast.BinOp(left=left, op=op, right=right):
            return Fraction(OPERATIONS[type(op)](_value(left, sizes), _value(right, sizes)))
        case ast.UnaryOp(op=sign, operand=operand):
            return Fraction(OPERATIONS[type(sign)](_value(operand, sizes)))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return Fraction(OPERATIONS[name](*(_value(each, sizes) for each in arguments)))
    raise TypeError("not arithmetic")
