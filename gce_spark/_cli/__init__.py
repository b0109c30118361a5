"""The `gce-spark` command: flags and YAML in, the public functions, a summary out."""
