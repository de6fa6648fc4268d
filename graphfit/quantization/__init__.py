"""Quantise a model as its target wants, and judge the scheme of one that is."""
