"""Statistics: target and count encoding of columns and their crosses, out of fold."""
