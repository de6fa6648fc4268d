"""Rules on constants, no-ops, duplicates, branches and functions."""
