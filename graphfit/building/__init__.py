"""Make the folder that goes on a board: the compiled model, its manifest, and a script that runs it."""
