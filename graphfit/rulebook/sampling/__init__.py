"""Operators that read or write an image at computed places."""
