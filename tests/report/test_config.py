from importlib.resources import files

import pytest
import yaml

from werm.errors import WermError
from werm.experiments.sweep import expand_sweep
from werm.report.config import ReportConfig, matches_selector, validate_report_config

CONFIGS = files("werm.configs")
REPORTED = [
    path.name.removesuffix(".yaml")
    for path in (CONFIGS / "experiment").iterdir()
    if (CONFIGS / "report" / path.name).is_file()
]


def test_default_yaml_matches_the_model_defaults():
    default = yaml.safe_load((CONFIGS / "report" / "default.yaml").read_text(encoding="utf-8"))
    assert default == ReportConfig().model_dump(exclude={"name"})


def flatten_config(config):
    groups = {key: node for key, node in config.items() if isinstance(node, dict)}
    return {
        group if key == "name" else f"{group}.{key}": value
        for group, node in groups.items()
        for key, value in node.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(REPORTED))
def test_every_report_selector_matches_a_run_of_its_experiment(name):
    configs = expand_sweep([f"experiment={name}", "seed=0"]).configs
    report = validate_report_config(configs[0]["report"])
    assert report.name == name
    selectors = [each.of for each in [*report.findings, *report.published]]
    selectors += [each.reference for each in report.findings if isinstance(each.reference, dict)]
    assert [
        s
        for s in selectors
        if not any(matches_selector(s, flatten_config(config)) for config in configs)
    ] == []


@pytest.mark.parametrize(
    ("finding", "message"),
    [
        ({"belwo": 0}, r"no key report.findings\[0\].belwo. Did you mean below"),
        ({}, "exactly one of below, above and near"),
        ({"below": 0, "above": 1}, "exactly one"),
        ({"near": 0}, "near and margin together"),
        ({"below": "uniform"}, r"findings\[0\].below: Give a number, or settings"),
        ({"below": 0, "since": 10}, "since: .* less than 1"),
        ({"below": 0, "of": {"seed": 0}}, "Leave out the seed"),
        ({"below": 0, "of": {"bias.gamma": {"under": 1}}}, "range of bias.gamma"),
    ],
)
def test_invalid_finding_error_names_the_cause(finding, message):
    with pytest.raises(WermError, match=message):
        validate_report_config(
            {"findings": [{"claim": "A claim.", "of": {"estimator": "upu"}} | finding]}
        )


@pytest.mark.parametrize(
    ("condition", "value", "expected"),
    [
        (1, 1.0, True),
        (1, True, False),
        (["a", "b"], "b", True),
        ([0, 2], [0, 2], True),
        ({"min": 0.5}, 0.5, True),
        ({"max": 0.5}, 0.6, False),
        ({"max": 0.5}, None, False),
    ],
)
def test_selector_conditions(condition, value, expected):
    assert matches_selector({"key": condition}, {"key": value}) is expected
