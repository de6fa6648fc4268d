"""Convolutions, in forms that more targets take."""
