"""One function for each family of operators, which draws a valid node from a few named choices."""
