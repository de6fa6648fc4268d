"""MediaTek's APU, through the Neuron delegate."""
