"""Loops, recurrent layers and sequences of a fixed length, as straight-line graphs."""
