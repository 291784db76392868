"""Train classifiers on biased or weakly labelled data by rewriting the risk."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from werm.errors import WermError

if TYPE_CHECKING:
    from werm import migrations as migrations
    from werm.classifiers.persistence import load_model as load_model
    from werm.classifiers.persistence import save_model as save_model
    from werm.classifiers.pu import PUClassifier as PUClassifier
    from werm.classifiers.regressor import ShiftRegressor as ShiftRegressor
    from werm.classifiers.scoring import pu_scorer as pu_scorer
    from werm.classifiers.shift import ShiftClassifier as ShiftClassifier
    from werm.risk import mixing as mixing
    from werm.risk.bounds import excess_risk_bound as excess_risk_bound
    from werm.risk.criteria import PUAUCLoss as PUAUCLoss
    from werm.risk.criteria import PULoss as PULoss
    from werm.risk.criteria import RewrittenLoss as RewrittenLoss
    from werm.risk.rewrite import Rewrite as Rewrite
    from werm.stats.balance import compute_balance as compute_balance
    from werm.stats.calibration import plug_in_weights as plug_in_weights
    from werm.stats.censoring import censoring_weights as censoring_weights
    from werm.stats.class_shares import estimate_class_shares as estimate_class_shares
    from werm.stats.density_ratio import density_ratio_weights as density_ratio_weights
    from werm.stats.margins import calibrate_weights as calibrate_weights
    from werm.stats.prior import estimate_prior as estimate_prior
    from werm.stats.reweighter import Reweighter as Reweighter
    from werm.stats.smi import pu_independence_test as pu_independence_test
    from werm.stats.smi import pu_smi as pu_smi
    from werm.stats.weights import cap_weights as cap_weights
    from werm.stats.weights import class_weights as class_weights
    from werm.stats.weights import effective_sample_size as effective_sample_size
    from werm.stats.weights import strata_weights as strata_weights
    from werm.training.projection import pu_smi_projection as pu_smi_projection
    from werm.training.solvers.linear import solve as solve

# Imported on first access, so that `import werm` is fast and the weight functions load no torch.
_NAMES_BY_MODULE = {
    "classifiers.persistence": ["load_model", "save_model"],
    "classifiers.pu": ["PUClassifier"],
    "classifiers.regressor": ["ShiftRegressor"],
    "classifiers.scoring": ["pu_scorer"],
    "classifiers.shift": ["ShiftClassifier"],
    "risk.bounds": ["excess_risk_bound"],
    "risk.criteria": ["PUAUCLoss", "PULoss", "RewrittenLoss"],
    "risk.rewrite": ["Rewrite"],
    "stats.balance": ["compute_balance"],
    "stats.calibration": ["plug_in_weights"],
    "stats.censoring": ["censoring_weights"],
    "stats.class_shares": ["estimate_class_shares"],
    "stats.density_ratio": ["density_ratio_weights"],
    "stats.margins": ["calibrate_weights"],
    "stats.prior": ["estimate_prior"],
    "stats.reweighter": ["Reweighter"],
    "stats.smi": ["pu_independence_test", "pu_smi"],
    "stats.weights": ["effective_sample_size", "cap_weights", "class_weights", "strata_weights"],
    "training.projection": ["pu_smi_projection"],
    "training.solvers.linear": ["solve"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBMODULES = {"migrations": "werm.migrations", "mixing": "werm.risk.mixing"}
__all__ = ["WermError", "mixing", *_MODULE_BY_NAME]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(_SUBMODULES[name])
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'werm' has no attribute {name!r}")
    return getattr(import_module(f"werm.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
