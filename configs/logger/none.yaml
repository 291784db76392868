# Writes only the files in output_dir.
_target_: werm.experiments.loggers.NullLogger
