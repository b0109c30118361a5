"""The direct engine: executors write files with pyarrow, and Delta's transaction takes them."""
