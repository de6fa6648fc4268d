"""Rules that absorb built-in preprocessing into the first layer or into the input."""
