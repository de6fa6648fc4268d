"""Join the parts of run.py. Nothing of the model's goes into it, so no name can become code."""

import ast
from importlib.util import find_spec
from pathlib import Path

from graphfit.errors import ToolchainError

BUNDLE = "graphfit.building.script.bundle"
TAILS = {"onnx": "graphfit.building.script.onnx_cpu", "tflite": "graphfit.building.script.tflite_cpu"}
OPENING = '''#!/usr/bin/env python3
"""Run the model of this folder on its accelerator. manifest.json says what it takes and needs.

    python3 run.py --check
    python3 run.py picture.npy -o outputs.npz

or, in a program: outputs = run.load()(picture), with RGB bytes of any height x width x 3.
"""'''
CLOSING = """def load(**options: str) -> Bundle:
    return Bundle({opener}, open_tail, options)


if __name__ == "__main__":
    main(load)
"""


def assemble(script: str, format: str) -> str:
    imports: dict[str, None] = {}
    bodies: dict[str, str] = {}
    own, _, opener = script.partition(":")
    for module in (BUNDLE, TAILS[format], own):
        _gather(module, imports, bodies)
    ordered = sorted(imports, key=lambda line: ("__future__" not in line, line.startswith("from"), line))
    head = "\n".join([OPENING, "", *ordered])
    return "\n\n\n".join([head, *bodies.values(), CLOSING.format(opener=opener)])


def _gather(module: str, imports: dict[str, None], bodies: dict[str, str]) -> None:
    """Add a part, after the parts that it imports."""
    if module in bodies:
        return
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ToolchainError(f"the script {module} is in no module that is installed")
    source, start = Path(spec.origin).read_text("utf-8"), 0
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("graphfit."):
            _gather(str(statement.module), imports, bodies)
        elif isinstance(statement, ast.ImportFrom):
            imports |= {
                f"from {statement.module} import {ast.unparse(name)}": None for name in statement.names
            }
        elif isinstance(statement, ast.Import):
            imports[ast.unparse(statement)] = None
        elif not isinstance(statement, ast.Expr):
            break
        start = statement.end_lineno or 0
    bodies[module] = "\n".join(source.splitlines()[start:]).strip()
