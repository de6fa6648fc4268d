"""Android's NNAPI, and LiteRT's GPU delegate."""
