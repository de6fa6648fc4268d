"""Cures for values that float16 cannot hold.

The search never tries these rules, which have no root: they gain no time. `fix` applies them where
graphfit.simulate.hazards finds a fault.
"""
