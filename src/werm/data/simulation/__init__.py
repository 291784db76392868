"""Simulated selection bias and weak supervision, on data sets whose true labels are known."""
