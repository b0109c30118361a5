"""How executors reach Spark's files with pyarrow, for direct counting and direct writing."""
