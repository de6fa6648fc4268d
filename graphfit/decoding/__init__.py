"""Models that make one token at a time, and keep the keys and values of earlier ones in a cache."""
