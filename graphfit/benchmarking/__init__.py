"""Time the whole camera loop on a device, and compare the ways of running a model."""
