"""The parts of a bundle's run.py.

They are joined as text, never imported by graphfit. So they take only whole names from each other, need only
NumPy and a runtime, and keep to Python 3.8. All that is known of the model reaches them through the manifest.
"""
