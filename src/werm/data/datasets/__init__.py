"""The loaders that the options of the config group `dataset` name."""
