"""A write in three steps: plan, check, commit."""
