"""The session, what is shipped to it, its progress and its failures."""
