"""How new rows differ from those that a model has counted, beyond what chance would give."""
