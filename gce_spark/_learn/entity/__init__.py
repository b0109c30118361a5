"""Supervised entity embeddings."""

# Pickles of release 0.1.0 look for these here.
from gce_spark._learn.entity.training import Entity, Scaler

__all__ = ["Entity", "Scaler"]
