"""Supervised entity embeddings."""

# Pickles of format 1 look for these here.
from gce_spark._learn.entity.training import Entity, Scaler

__all__ = ["Entity", "Scaler"]
