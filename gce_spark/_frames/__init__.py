"""The one place that tells kinds of frame apart."""
