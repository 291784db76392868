"""The peers that cannot be installed beside werm, as functions of arrays.

This file runs in `.venv-peers`. It reads pickled (name, arguments) pairs from standard input, and
answers each with the result, the elapsed seconds and the CPU seconds. `timing.call_peer` starts it.
"""

import logging
import pickle
import sys
import time
import warnings

import numpy as np
import skada
from pulearn import NNPUClassifier
from pulearn.priors import HistogramMatchPriorEstimator, ScarEMPriorEstimator
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import ipc_weights
from sksurv.util import Surv

_prepared = {}


def compute_skada_weights(adapter_name, arguments, source, target):
    adapter = getattr(skada, f"{adapter_name}ReweightAdapter")(**arguments)
    rows, domain = np.vstack([source, target]), np.repeat([1, -1], [len(source), len(target)])
    adapter.fit(rows, sample_domain=domain)
    return adapter.compute_weights(rows, sample_domain=domain)[: len(source)]


def estimate_pulearn_prior(method, X, pu_labels):
    estimator = {"histogram": HistogramMatchPriorEstimator, "EM": ScarEMPriorEstimator}[method]
    return estimator().estimate(X, pu_labels).pi


def predict_pulearn(prior, X, pu_labels, X_test):
    """Fit nnPU, and return the probability that each test row is positive."""
    model = NNPUClassifier(prior, random_state=0).fit(X, 2 * pu_labels - 1)
    return model.predict_proba(X_test)[:, 1]


def compute_kaplan_meier_weights(times, events):
    return ipc_weights(events, times)


def compute_cox_weights(times, events, X):
    model = CoxPHSurvivalAnalysis().fit(X, Surv.from_arrays(~events, times))
    return events / model.baseline_survival_(times) ** np.exp(model.predict(X))


def compute_balance_weights(method, sample, target):
    """Return the weights of one of balance's methods, with its defaults."""
    from balance import Sample

    logging.disable(logging.WARNING)
    sample, target = (Sample.from_frame(f.reset_index(names="id")) for f in (sample, target))
    return sample.set_target(target).adjust(method=method).weight_series.to_numpy()


def prepare_raking(library, sample, margins):
    """Convert the inputs to the library's own types, so that `run_raking` times only raking."""
    if library == "svy":
        import polars
        import svy

        rows = polars.from_pandas(sample.assign(base=1.0))
        design = svy.Sample(rows, svy.Design(wgt="base"))
        _prepared["call"] = lambda: design.weighting.rake(shares=margins).data["rk_wgt"].to_numpy()
        return

    import pandas as pd
    from balance.weighting_methods.rake import prepare_marginal_dist_for_raking, rake

    logging.disable(logging.WARNING)
    target = prepare_marginal_dist_for_raking(margins).drop(columns="id")
    weights = [pd.Series(1.0, frame.index) for frame in (sample, target)]
    _prepared["call"] = lambda: rake(sample, weights[0], target, weights[1], transformations=None)[
        "weight"
    ].to_numpy()


def run_raking():
    return _prepared["call"]()


def serve_requests():
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    warnings.simplefilter("ignore")
    while requests.peek(1):
        name, arguments = pickle.load(requests)
        start, cpu_start = time.perf_counter(), time.process_time()
        result = globals()[name](*arguments)
        pickle.dump((result, time.perf_counter() - start, time.process_time() - cpu_start), replies)
        replies.flush()


if __name__ == "__main__":
    serve_requests()
