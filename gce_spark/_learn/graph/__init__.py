"""Methods that learn from the graph of pair counts."""
