"""The `report` group of a config: what to show, and which claims to check."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from werm.errors import WermError
from werm.report.settings import build_value_key, format_value, is_number
from werm.runs.store import Settings
from werm.utils.messages import format_suggestion

_RELATIONS = ("below", "above", "near")


def _validate_selector(selector: Any) -> Any:
    if not isinstance(selector, dict) or not selector:
        raise ValueError("Give the settings that select runs, such as {estimator: nnpu}")
    if "seed" in selector:
        raise ValueError("Leave out the seed: results are aggregated over all seeds")
    for key, bounds in selector.items():
        if isinstance(bounds, dict) and not (
            bounds and bounds.keys() <= {"min", "max"} and all(map(is_number, bounds.values()))
        ):
            raise ValueError(f"Give the range of {key} as numbers, such as {{min: 0, max: 1}}")
    return selector


def _validate_reference(reference: Any) -> Any:
    if isinstance(reference, dict):
        return _validate_selector(reference)
    if reference is not None and not is_number(reference):
        raise ValueError("Give a number, or settings such as {estimator: uniform}")
    return reference


def _normalize_label_keys(labels: Any) -> Any:
    """Write each value as `format_value` does, whether it comes from YAML or from a JSON key."""
    if not isinstance(labels, dict):
        return labels
    return {format_value(value).removesuffix(".0"): label for value, label in labels.items()}


# Selects runs. Each key maps to a value, a list of values, or an inclusive range {min, max}.
Selector = Annotated[dict[str, Any], BeforeValidator(_validate_selector)]
# A number or a selector.
_Reference = Annotated[Any, AfterValidator(_validate_reference)]
_StringList = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
_ValueLabels = Annotated[dict[str, str], BeforeValidator(_normalize_label_keys)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Finding(_StrictModel):
    """A claim that a metric of some runs is below, above or near a number or that of other runs.

    Attributes:
        claim: the claim as a sentence.
        of: selects the run groups that it is about.
        metric: by default the report's.
        since: use the metric's change from this fraction of training to the end.
        minus: another metric of the same run, to subtract.
        slope: use the slope of the log of the metric's mean against the log of this key.
        below, above, near: exactly one is given, as a number or as a selector.
        margin: the tolerance of `near`, in the metric's stored unit.
    """

    claim: str
    of: Selector
    metric: str | None = None
    since: float | None = Field(None, gt=0, lt=1)
    minus: str | None = None
    slope: str | None = None
    below: _Reference = None
    above: _Reference = None
    near: _Reference = None
    margin: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _validate_relation(self) -> Self:
        if sum(getattr(self, name) is not None for name in _RELATIONS) != 1:
            raise ValueError("Give exactly one of below, above and near")
        if (self.near is None) != (self.margin is None):
            raise ValueError("Give near and margin together")
        if self.slope and (self.since or self.minus or isinstance(self.reference, dict)):
            raise ValueError("Compare a slope with a number, and without since or minus")
        return self

    @property
    def relation(self) -> str:
        """Which of `below`, `above` and `near` is given."""
        return next(name for name in _RELATIONS if getattr(self, name) is not None)

    @property
    def reference(self) -> float | Selector:
        """What the metric is compared with."""
        return getattr(self, self.relation)


class PublishedResult(_StrictModel):
    """A result from the literature. `value` is text, in the unit of the report's tables."""

    of: Selector
    value: str
    source: str
    metric: str | None = None


class ReportConfig(_StrictModel):
    """The validated `report` group. configs/report/default.yaml documents each key."""

    name: str | None = None
    title: str | None = None
    notes: _StringList = []
    metric: str = "test_error"
    maximise: bool | None = None
    methods: _StringList = []
    conditions: _StringList = []
    labels: dict[str, str | _ValueLabels] = {}
    x: str | None = None
    log_y: bool = False
    beside: str | None = None
    baseline: _StringList = ["uniform", "pn", "upu"]
    columns: _StringList = [
        "test_error",
        "test_top5_error",
        "test_worst_stratum_error",
        "test_f1",
        "test_loss",
        "rows",
        "effective_sample_size",
        "largest_weight",
        "uncapped_effective_sample_size",
        "cap_bias",
        "rademacher_average",
        "excess_risk_bound",
    ]
    curves: _StringList | None = Field(None, max_length=4)
    findings: list[Finding] = []
    published: list[PublishedResult] = []

    @model_validator(mode="after")
    def _validate_roles(self) -> Self:
        if keys := sorted(set(self.methods) & set(self.conditions)):
            raise ValueError(f"List {keys[0]} in either methods or conditions, not in both")
        if "seed" in self.methods + self.conditions:
            raise ValueError("Leave the seed out of methods and conditions: seeds are averaged")
        return self


def validate_report_config(report: dict[str, Any]) -> ReportConfig:
    """Validate the `report` group, and raise a `WermError` that names each invalid key."""
    try:
        return ReportConfig.model_validate(report)
    except ValidationError as error:
        raise WermError(" ".join(map(_format_validation_error, error.errors()))) from None


def matches_selector(selector: Selector, settings: Settings) -> bool:
    """Return whether `settings` meet every condition of `selector`."""
    return all(
        key in settings and _meets_condition(condition, settings[key])
        for key, condition in selector.items()
    )


def format_selector(selector: Selector) -> str:
    """Format a selector, such as `estimator=class or strata, bias.gamma ≤ 0.6`."""
    return ", ".join(_format_condition(key, condition) for key, condition in selector.items())


def _meets_condition(condition: Any, value: Any) -> bool:
    if isinstance(condition, dict):
        low, high = condition.get("min", value), condition.get("max", value)
        return is_number(value) and low <= value <= high
    # A list is either a set of alternatives or itself the value.
    alternatives = [condition, *condition] if isinstance(condition, list) else [condition]
    return build_value_key(value) in map(build_value_key, alternatives)


def _format_condition(key: str, condition: Any) -> str:
    if isinstance(condition, dict):
        signs = {"min": "≥", "max": "≤"}
        return ", ".join(f"{key} {signs[end]} {format_value(x)}" for end, x in condition.items())
    alternatives = condition if isinstance(condition, list) else [condition]
    return f"{key}=" + " or ".join(map(format_value, alternatives))


def _format_validation_error(detail: Mapping[str, Any]) -> str:
    location = detail["loc"]
    key = "report" + "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location)
    if detail["type"] == "extra_forbidden":
        nested: dict[str, type[BaseModel]] = {"findings": Finding, "published": PublishedResult}
        model = nested.get(location[0], ReportConfig)
        return f"There is no key {key}. {format_suggestion(location[-1], model.model_fields)}"
    if detail["type"] == "missing":
        return f"{key} is missing."
    reason = detail["ctx"]["error"] if detail["type"] == "value_error" else detail["msg"]
    return f"{key}: {reason}."
