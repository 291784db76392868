"""Building the `Observed` sample, which is all that an estimator sees of a data set.

To add a labelling mechanism, write a function of `dataset`, `rows` and `seed`. `rows` are the
indices into `dataset.train` that the selection bias kept. It may read the true labels, chooses the
rows whose labels are observed, and returns `reveal(...)`:

    def label_some_positives(
        dataset: Dataset, rows: np.ndarray, seed: int, *, frequency: float
    ) -> Observed:
        positives = rows[dataset.train.labels[rows] == 1]
        is_labelled = np.random.default_rng(seed).random(len(positives)) < frequency
        return reveal(dataset, labelled=positives[is_labelled], unlabelled=rows)

Name it in `supervision/some_positives.yaml`, in a directory that you pass as `--config-dir`:

    _target_: my_module.label_some_positives
    frequency: 0.2

The other keys become keyword arguments, and are validated against the annotations. All randomness
must come from `seed`, so that runs with equal seeds see the same sample. Set any other attribute of
`Observed` with `dataclasses.replace`. The built-in mechanisms are in
`werm.data.simulation.labelling`.
"""

from dataclasses import replace

import numpy as np

from werm.data.dataset import Dataset
from werm.errors import WermError
from werm.preprocessing.labels.meaning import (
    NEGATIVE,
    LabelMeaning,
    LabelType,
    infer_label_type,
)
from werm.risk.observed import Observed
from werm.stats.calibration import fit_label_scaling

_NO_ROWS = np.arange(0)


def reveal(
    dataset: Dataset, labelled: np.ndarray = _NO_ROWS, unlabelled: np.ndarray = _NO_ROWS
) -> Observed:
    """Build a sample that has the true labels of the `labelled` rows, and of no others.

    Args:
        dataset: supplies the labels, the strata and the target's proportions.
        labelled: integer indices into `dataset.train` of the rows whose labels are observed.
        unlabelled: indices of a sample of the whole population. It may include labelled rows, and
            for PU learning on a single sample it should: without them, its proportion of positives
            is below the class prior.

    Returns:
        The sample. Its rows are sorted, because their order could leak the hidden labels.
    """
    labelled, train, user_data = np.sort(labelled), dataset.train, dataset.user_data
    labels, label_type = train.labels[labelled], LabelType.CLASSES
    if user_data and not train.is_labelled[labelled].all():
        raise WermError("This supervision needs every row's label. Use supervision=given.")
    if len(unlabelled):
        labelled_fraction = np.isin(unlabelled, labelled).mean()
        label_type = infer_label_type(len(dataset.classes), NEGATIVE in labels, labelled_fraction)
    meaning = user_data.label_meaning if user_data else LabelMeaning()
    scaling = None
    if user_data and not dataset.classes:
        scaling = fit_label_scaling(
            labels, None if train.weights is None else train.weights[labelled]
        )
    return Observed(
        labelled=labelled,
        labels=labels,
        strata=train.strata[labelled],
        unlabelled=np.sort(unlabelled),
        class_names=dataset.classes,
        stratum_names=dataset.strata,
        class_shares=dataset.class_shares,
        stratum_shares=dataset.strata_shares,
        follow_up=train.follow_up.select(labelled) if train.follow_up else None,
        grouping=train.grouping,
        label_meaning=replace(meaning, label_type=label_type),
        row_weights=train.weights,
        population=train.population,
        label_scaling=scaling,
    )


def observe_given_labels(dataset: Dataset, rows: np.ndarray, seed: int) -> Observed:
    """`supervision=given`: observe the labels as the data has them, and simulate nothing.

    If some rows have no label, or there is a separate sample of positives, then the data set's
    population sample is the unlabelled sample.
    """
    labels, user_data = dataset.train.labels[rows], dataset.user_data
    is_labelled = dataset.train.is_labelled[rows]
    if not dataset.classes or dataset.train.follow_up:
        return reveal(dataset, rows[is_labelled])
    is_in_sample = rows < (user_data.sample_size if user_data else np.inf)
    if is_labelled.all() and is_in_sample.all():
        observed = reveal(dataset, rows)
        label_type = infer_label_type(len(dataset.classes), NEGATIVE in labels, labelled_fraction=1)
        meaning = replace(observed.label_meaning, label_type=label_type)
        return replace(observed, label_meaning=meaning)
    observed = reveal(dataset, rows[is_labelled], rows[is_in_sample])
    return replace(
        observed,
        unlabelled_strata=dataset.train.strata[observed.unlabelled],
        label_meaning=user_data.label_meaning if user_data else observed.label_meaning,
    )
