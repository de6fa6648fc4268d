"""The Neutron delegate's lines, for `inspect`."""

from graphfit.inspecting.accelerators import Accelerator, add_accelerators

add_accelerators(Accelerator("Neutron", "tflite", "imx95", ("neutron",), "Neutron"))
