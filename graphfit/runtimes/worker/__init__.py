"""The side of a toolchain that runs in the child process.

These files, and the one that holds a vendor's backend, are sent as source to another interpreter, perhaps
on a board. They import nothing else from graphfit, need only numpy and the runtime, and keep to Python 3.8.
"""
