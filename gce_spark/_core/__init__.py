"""Keys, counts, the model and their storage, on numpy, pandas and pyarrow alone.

Executors import nothing else of this package.
"""
