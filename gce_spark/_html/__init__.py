"""A model, for people to look at: as text, and as one self-contained page."""
