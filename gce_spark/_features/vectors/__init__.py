"""Vectors: an embedding of each value, by one of the methods in `_learn`."""
