"""What a log tells of each key: its activity, and profiles of what it had to do with."""
