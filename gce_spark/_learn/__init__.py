"""The methods that turn counts, or a sample of rows, into a Model. No Spark here."""
