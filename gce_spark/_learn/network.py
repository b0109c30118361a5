"""Pickles of format 1 look for the network here."""

from gce_spark._learn.entity.network import EntityNetwork

__all__ = ["EntityNetwork"]
