"""The Neuron delegate's lines, for `inspect`."""

from graphfit.inspecting.accelerators import Accelerator, add_accelerators

add_accelerators(
    Accelerator("Neuron", "tflite", "mtk-neuron", ("neuron",), "Neuron returned", "Neuron returned error .*")
)
