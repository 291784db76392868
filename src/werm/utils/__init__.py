"""General-purpose helpers that depend on no other package of werm."""
