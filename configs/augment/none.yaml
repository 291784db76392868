# No augmentation.
_target_: werm.training.protocols.disable_component
