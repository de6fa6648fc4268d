"""One Python function per command. None prints, exits or changes its arguments."""
