"""The label parser. `parser.parse_labels` is the entry point."""
