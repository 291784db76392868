# No regulariser.
_target_: werm.training.protocols.disable_component
