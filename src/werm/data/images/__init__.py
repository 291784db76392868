"""Image files: indexing directories and tar archives, decoding, and feature extraction."""
