"""All the Spark plumbing, for classic and Connect sessions alike. No torch here."""
