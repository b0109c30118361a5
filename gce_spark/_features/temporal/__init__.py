"""Temporal features: rates, counts and recency from earlier periods alone, with half-lives."""
