"""Resize, in other modes and as other operators."""
