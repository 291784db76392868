# No held-out rows. The last step is evaluated on the test split.
_target_: werm.training.protocols.disable_component
