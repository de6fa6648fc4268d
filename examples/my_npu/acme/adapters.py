"""How `validate` and `probe` reach the compiler."""

from graphfit.extend import Adapter, add_adapters

add_adapters(Adapter("acme", "onnx", "acme.compiler:AcmeSession", "pip install acme", runs=False))
