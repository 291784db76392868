"""The base class of the estimators that weight their rows to a `target` population."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from werm.classifiers.base import BaseCrossFitEstimator
from werm.classifiers.inputs import EncodedSample, densify_table
from werm.errors import WermError
from werm.evaluation.balance import measure_training_balance
from werm.evaluation.problem import Problem
from werm.preprocessing.labels.classes import match_values
from werm.preprocessing.normalization import require_unambiguous_case
from werm.preprocessing.screening import ColumnIssue
from werm.preprocessing.validation import read_data_frame
from werm.risk.estimators.auto import build_auto_rewrite
from werm.risk.observed import Observed
from werm.stats.margins import match_margins
from werm.stats.population import Bounds, MarginPopulation, Population, SampledPopulation
from werm.stats.target_sample import validate_target_sample
from werm.stats.weights import factorize_column, strata_weights


class BaseShiftEstimator(BaseCrossFitEstimator):
    """An estimator whose `target` is a sample, margins, or the proportions of strata or classes."""

    target: Any
    bounds: Bounds
    _has_strata: bool

    def _has_population(self, table: Any, strata: Any, classes: Collection[Any] | None) -> bool:
        """Return whether `target` is a sample or margins. `classes` is None in regression."""
        target = self.target
        if isinstance(target, pd.DataFrame | np.ndarray) and target.ndim == 2:
            has_population = True
        elif not isinstance(target, Mapping):
            has_population = False
        elif any(hasattr(value, "items") for value in target.values()):
            has_population = True
        else:
            columns = set(getattr(table, "columns", ())) - set(() if classes is None else classes)
            has_means = classes is None or (bool(target) and columns.issuperset(target))
            has_population = strata is None and has_means
        if has_population and strata is not None:
            raise WermError(
                "strata is given, and target holds margins or rows. Omit strata, or give the "
                "proportion of each stratum as target."
            )
        if self.bounds is not None and not has_population:
            raise WermError("bounds needs margins or a sample of the population as target.")
        return has_population

    def _match_population(self, table: Any, sample_weight: Any = None) -> Population:
        table = densify_table(table)
        if isinstance(self.target, Mapping):
            return MarginPopulation(match_margins(table, self.target), self.bounds)
        frame, target = read_data_frame(table, "X"), read_data_frame(self.target, "target")
        if isinstance(table, pd.DataFrame) and isinstance(self.target, pd.DataFrame):
            assert self.preprocessor_ is not None
            dropped = self.preprocessor_.dropped
            weight_columns = [
                name for name in dropped if dropped[name] == ColumnIssue.DESIGN_WEIGHTS
            ]
            weight_columns.append(getattr(sample_weight, "name", None))
            validate_target_sample(target, frame.columns, weight_columns, "target")
            # As in `werm train`, identifiers, free text and the group key are not weighted on.
            types = self.preprocessor_.columns
            if not (names := [name for name in types if name in target and types[name] != "text"]):
                raise WermError(
                    "target has none of the feature columns of X, other than free text. Use the "
                    "same names."
                )
            frame, target = frame[names], target[names]
        return SampledPopulation(frame, target, self.bounds)

    def _add_strata(self, observed: Observed, strata: np.ndarray) -> Observed:
        """Return the sample with the labelled rows' `strata`, from `_read_strata`."""
        weights = strata_weights(strata, self.target)
        indices, names = factorize_column(strata, "stratum")
        return replace(
            observed,
            strata=indices,
            stratum_names=tuple(map(str, names)),
            stratum_shares=np.bincount(indices, weights) / len(weights),
        )

    def _fit_observed(self, observed: Observed, sample: EncodedSample) -> None:
        """Cross-fit, and set `weights_` and `balance_`."""
        problem = Problem.from_estimator(observed, build_auto_rewrite)
        evaluation_set = problem.evaluation_set
        self.weights_ = np.zeros(len(sample.features))
        self.weights_[evaluation_set.rows] = evaluation_set.weights / evaluation_set.weights.mean()
        balance = measure_training_balance(problem)
        self.balance_ = None if balance is None else balance.to_frame()
        self._cross_fit(problem, sample)

    def _weight_to_population(
        self, X: Any, is_labelled: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Calibrate the `weights` of the labelled rows of `X`, for `score`."""
        population, rows = (
            self._match_population(self._validate_table(X, reset=False)),
            np.flatnonzero(is_labelled),
        )
        return population.compute_weights(rows, weights)[rows]

    def _read_strata(self, strata: Any, is_labelled: np.ndarray) -> np.ndarray | None:
        """Return the strata of the labelled rows, spelled as in `target`."""
        if strata is None:
            return None
        if self.target is None:
            raise WermError(
                "strata is given, but target is None. Give the proportion of each stratum, as in "
                f"{type(self).__name__}({{'a': 3, 'b': 7}})."
            )
        indices, names = factorize_column(strata, "stratum")
        if len(indices) != len(is_labelled):
            raise WermError(
                f"strata has {len(indices):,} values, and X has {len(is_labelled):,} rows."
            )
        matched = match_values(names.to_numpy(), self._list_target_names(), self.case_sensitive)
        if self.case_sensitive is None:
            # Spellings that `target` lists separately stay distinct.
            is_merged = pd.Series(matched).duplicated(keep=False).to_numpy()
            counts = zip(map(str, names[is_merged]), np.bincount(indices)[is_merged], strict=True)
            require_unambiguous_case(dict(counts), "strata", "case_sensitive")
        return matched[indices[is_labelled]]

    def _list_target_names(self) -> list[Any]:
        """Return the keys of `target`. If it is not a mapping, the weight functions raise later."""
        return list(getattr(self.target, "keys", list)())
