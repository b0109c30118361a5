"""Cells, their keys, and the vocabulary that numbers them."""
