"""Models, for people to look at and compare."""
