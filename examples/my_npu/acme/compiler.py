"""The made-up compiler: as a session for the adapter, and as a program for a profile's `command`."""

import json
import math
import sys
from itertools import groupby
from typing import Any

import onnx

from graphfit.extend import Session

TAKEN = ("Add", "Conv", "Mul", "Relu")
MOST_TAPS = 25


def compile_model(path: str) -> dict[str, Any]:
    graph = onnx.load(path).graph
    taps = {weights.name: math.prod(weights.dims[2:]) for weights in graph.initializer}

    def takes(node: onnx.NodeProto) -> bool:
        return node.op_type in TAKEN and (node.op_type != "Conv" or taps.get(node.input[1], 0) <= MOST_TAPS)

    nodes = [node for node in graph.node if node.op_type not in ("Constant", "Identity")]
    return {
        "ok": True,
        "error": None,
        "partitions": sum(is_taken for is_taken, _ in groupby(nodes, takes)),
        "cpu": [{"name": node.name, "op": node.op_type} for node in nodes if not takes(node)],
    }


class AcmeSession(Session):
    @classmethod
    def versions(cls, options: dict[str, str]) -> dict[str, str]:
        return {"acme": "1.0"}

    def verdict(self) -> dict[str, Any]:
        return {"report": compile_model(str(self.model))}


if __name__ == "__main__":
    print(json.dumps(compile_model(sys.argv[1])))
