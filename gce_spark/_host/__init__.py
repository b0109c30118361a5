"""The process that the code runs in: what is installed, its memory, and its terminal."""
