"""One store of sums by key, of any size. A family says what a row adds, and this adds it up."""
