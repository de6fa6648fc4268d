"""VeriSilicon's NPU in the i.MX 8M Plus and the A311D, through the VX delegate."""
