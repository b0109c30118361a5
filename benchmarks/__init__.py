"""The programs behind every figure in docs/. Run them as `python -m benchmarks.NAME`."""
