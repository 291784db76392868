# Also writes TensorBoard's event files to output_dir/tensorboard.
_target_: werm.experiments.loggers.TensorBoardLogger
