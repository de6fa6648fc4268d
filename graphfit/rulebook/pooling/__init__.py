"""Pools, in forms that more targets take."""
