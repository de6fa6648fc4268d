"""The places where a model's contract is written down: one module for each form."""
