"""What a model's image input expects, and how camera frames become it. See docs/data.md."""
