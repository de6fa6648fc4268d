"""Conv, ConvTranspose, Gemm and MatMul with constant weights, behind one face."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from graphfit.graph import Array, Node, Tensor
from graphfit.rewrite import Builder, Skip
from graphfit.rewrite.axes import along, is_plain_constant
from graphfit.rulebook.affine._shared import (
    Affine,
    narrowed,
    narrowed_channels,
    shift_response,
    spread_over_groups,
)

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# A fold copies the weights. Beside a layer this large, the step that it would save takes no time.
LARGEST_WEIGHT_BYTES = 2**24


def has_plain_weights(node: Node) -> bool:
    if node.op not in LAYERS or not node.output.is_float or node.inputs[0].made_by("DequantizeLinear"):
        return False
    constants = [tensor for tensor in node.inputs[1:] if tensor]
    if not all(map(is_plain_constant, constants)) or constants[0].nbytes > LARGEST_WEIGHT_BYTES:
        return False
    return node.op != "MatMul" or constants[0].rank == 2


def input_axis(node: Node) -> int:
    if node.op == "MatMul":
        return node.inputs[0].rank - 1
    return 0 if node.attrs.get("transA") else 1


def output_axis(node: Node) -> int:
    return node.output.rank - 1 if node.op == "MatMul" else 1


@dataclass(frozen=True)
class Layer:
    node: Node
    weights: Array  # (out, in / groups, ...); for ConvTranspose (in, out / groups, ...).
    bias: Array

    @classmethod
    def of(cls, node: Node) -> Self:
        weights = node.inputs[1].array().astype(np.float64) * node.attrs.get("alpha", 1.0)
        if node.op in ("Gemm", "MatMul") and not node.attrs.get("transB"):
            weights = weights.T
        stored = node.input(2)
        bias = np.zeros(node.output.dim(output_axis(node)))
        if stored is not None:
            bias = bias + stored.array().astype(np.float64) * node.attrs.get("beta", 1.0)
        return cls(node, weights, bias)

    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1))

    def followed_by(self, affine: Affine) -> Self:
        weights = self._scaled(affine.scale, on_rows=self.node.op != "ConvTranspose")
        return replace(self, weights=weights, bias=self.bias * affine.scale + affine.shift)

    def with_input_scaled(self, scale: Array) -> Self:
        return replace(self, weights=self._scaled(scale, on_rows=self.node.op == "ConvTranspose"))

    def with_input_shifted_by(self, affine: Affine) -> Self:
        """Right only where every weight always meets an input value, and never padding."""
        if not affine.shifts:
            return self
        return replace(self, bias=self.bias + shift_response(self.weights, affine.shift, self.groups))

    def applied(self, build: Builder, data: Tensor, **changes: Any) -> Tensor | Skip:
        node, dtype = self.node, self.node.output.dtype
        weights, bias = narrowed_channels(self.weights, dtype, 0), narrowed(self.bias, dtype)
        if weights is None or bias is None or narrowed_channels(self.weights, dtype, 1) is None:
            return Skip(f"the folded weights of {node.name} do not fit in {node.output.type_name}")
        if node.op in ("Gemm", "MatMul") and not node.attrs.get("transB"):
            weights = np.ascontiguousarray(weights.T)
        if node.op == "MatMul":
            product = build.op("MatMul", data, weights)
            return build.op("Add", product, bias) if bias.any() else product
        if node.op == "Gemm":
            changes |= {"alpha": 1.0, "beta": 1.0}
        biases = [bias] if node.input(2) or bias.any() else []
        return build.again(node, data, weights, *biases, **changes)

    def _scaled(self, scale: Array, *, on_rows: bool) -> Array:
        weights = self.weights
        laid = along(scale, 0, weights.ndim) if on_rows else spread_over_groups(scale, weights, self.groups)
        with np.errstate(all="ignore"):
            scaled: Array = weights * laid
        return scaled
