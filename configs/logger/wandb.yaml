# Also logs each run to Weights & Biases.
_target_: werm.experiments.loggers.WandbLogger
project: null  # the project; null uses WANDB_PROJECT, or werm
entity: null  # the user or team; null uses WANDB_ENTITY, or the login's default
mode: auto  # auto or offline; auto follows WANDB_MODE, or else is online if you are logged in
