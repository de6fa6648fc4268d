"""Rewrites that change what the caller feeds or gets. Only a flag applies one, never the search.

A module here with a `RULE` name and a `FLAG` is listed among the rules, with its docstring as its manual.
"""
