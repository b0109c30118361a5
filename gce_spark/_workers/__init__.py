"""What executors run: functions from Arrow batches to Arrow batches."""
