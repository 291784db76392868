"""The exceptions and warnings that werm raises."""

# Ends the error for a finished run that lacks a file: `werm train` skips it while it exists.
RESTORE_RUN_HINT = "Copy the run's directory again, or delete it and train again."
# Accompanies a PU fit whose prior was not given and could not be estimated.
UNKNOWN_PRIOR_MESSAGE = (
    "Without the prior, the model only ranks rows. For class probabilities and predictions, the "
    "error, the precision and the expected finds, give estimator.prior (prior in Python)."
)


class WermError(ValueError):
    """Invalid input. The message names the cause and the fix, so commands print no traceback."""


class MissingDataError(WermError):
    """A data set or a pretrained model is unavailable. The message says how to obtain it."""


class NoUnlabelledError(WermError):
    """An estimator needs unlabelled rows, but every row has a label."""


class PriorWarning(UserWarning):
    """The sample does not identify the class prior."""


class SelectionBiasWarning(UserWarning):
    """The labelled positives are not a random sample of all positives, or the prior is too high."""
