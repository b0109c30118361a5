"""Models and counts as folders, on any file system."""
