"""The built-in rules: every `Rule` in a module below this package. A leading underscore marks shared code."""
