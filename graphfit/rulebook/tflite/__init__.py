"""Rules for TFLite's own operators. They keep a dynamic batch size, and are bit-exact on integers."""
