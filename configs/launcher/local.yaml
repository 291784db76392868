# Trains on this machine. A single worker runs in the command's process.
_target_: werm.experiments.launchers.local.LocalLauncher
workers: null  # the number of processes; null is one per GPU, or one if fit.device is cpu or cuda:INDEX
