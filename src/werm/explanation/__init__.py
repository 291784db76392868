"""Explanations of any model in terms of a table's original columns."""
