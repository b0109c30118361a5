"""The methods that turn counts, or a sample of rows, into a ModelRecord. No Spark here."""
