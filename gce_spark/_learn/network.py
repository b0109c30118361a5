"""Pickles of release 0.1.0 look for the network here."""

from gce_spark._learn.entity.network import EntityNetwork

__all__ = ["EntityNetwork"]
