"""One folder for each vendor. The core finds them through their entry points, and imports none by name."""
