"""Normalisation: constant scales and shifts, merged and folded into weights."""
