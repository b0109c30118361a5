"""A module for each command. The docstring of its `execute` is its help."""
