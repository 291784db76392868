"""Stored runs: their files, checkpoints and provenance, and the selection of one for prediction."""
