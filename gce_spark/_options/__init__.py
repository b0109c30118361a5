"""Every option, described once. Keywords, flags and YAML keys all come from here."""
