"""Affinity features: how one value responded to values that are like the other in its row."""
