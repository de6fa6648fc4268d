"""A format-neutral view of a model. Only formats and the rewrite engine's editor change it."""

from graphfit.graph.model import Dialect, Graph, Model
from graphfit.graph.node import Node
from graphfit.graph.tensor import Array, Quantization, Shape, Tensor, Unknown

__all__ = ["Array", "Dialect", "Graph", "Model", "Node", "Quantization", "Shape", "Tensor", "Unknown"]
