"""Label statistics: which groups to count, and what their sums say."""
