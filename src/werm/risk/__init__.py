"""Risk rewriting: losses, mixing matrices, the partial-risk sum and its correction."""
