"""Compare embeddings with the usual encodings, and with random vectors, on one table."""
