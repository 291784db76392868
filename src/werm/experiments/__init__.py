"""Sweeps: expand configs into runs, validate them, group them into stacks and train them."""
