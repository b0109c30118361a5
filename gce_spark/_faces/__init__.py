"""The public classes, each a face over a plain record."""
