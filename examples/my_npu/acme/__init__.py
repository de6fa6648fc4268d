"""A made-up vendor. graphfit imports `facts`, `lowerings` and `adapters` when it needs them."""
