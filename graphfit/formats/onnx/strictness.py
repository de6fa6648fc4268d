"""Hold a model to ONNX's strict type and shape rules, which other tools apply and ONNX Runtime does not."""

from onnx import checker, shape_inference

from graphfit.errors import first_line
from graphfit.graph import Model


def strict_fault(model: Model) -> str | None:
    """Why the model, as it was read, breaks them."""
    try:
        shape_inference.infer_shapes(model.source, check_type=True, strict_mode=True)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError) as error:
        # The large tensors were left in the file, which is no fault of the model.
        return None if "external" in str(error) else first_line(error)
    return None
