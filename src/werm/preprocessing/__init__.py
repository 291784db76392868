"""Input validation, type inference, the label parser and the column encoder."""
