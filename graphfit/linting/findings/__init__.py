"""The detectors. GF1xx: nodes on the CPU. GF2xx: the whole graph. GF3xx: speed. GF4xx: precision."""
