"""Normalisations to and from their primitives, and in terms of one another."""
