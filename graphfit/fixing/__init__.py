"""The work behind `fix`: search, check the result against the original, and write it whole."""
