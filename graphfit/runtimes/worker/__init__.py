"""The side of a toolchain that runs in the child process.

These files are sent as source to another interpreter, perhaps on a board. They import nothing from
graphfit, need only numpy and the runtime, and keep to what Python 3.8 can run.
"""
