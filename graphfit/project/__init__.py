"""What a repository of models brings with it: its files, its configuration and its baseline."""
