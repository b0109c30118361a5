"""What a model is: vocabularies, and blocks that turn their nodes into floats."""
