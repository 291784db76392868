"""Compare the values of validation.rule for PU labels, by the true error of the selected model.

Each fit records every rule's criterion, so the rules choose among the same models. The judged rows
come from the development tables and from the training splits of the digits and of MNIST.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pu_classifier import DEVELOPMENT_TABLES, add_preprocessing
from timing import create_parser, print_header, print_row

from werm.data.dataset import build_table_split, from_table
from werm.data.datasets.digits import load_digit_images
from werm.data.datasets.mnist import load_mnist
from werm.data.supervision import reveal
from werm.evaluation.folds import plan_folds
from werm.evaluation.problem import Problem
from werm.report.statistics import Estimate
from werm.risk.estimators.auto import build_auto_rewrite
from werm.training.cross_validation import CrossValidationModule, has_converged
from werm.training.inputs import Inputs
from werm.training.stack import build_seeded_model
from werm.training.trainer import train_to_completion
from werm.utils.config import bind_target, load_option

RULES = ("auc", "error", "log_loss")
# Overrides of fit=open_ended. The first is the default.
SETTINGS = [{}, {"weight_decay": 0.03}, {"weight_decay": 30}]
# The default spacing of the evaluations, with a lower maximum number of steps.
LENGTH = {"steps": 1000, "evaluations": 13}


class RecordingModule(CrossValidationModule):
    """Records each rule's criterion with the true errors, until every rule would have stopped."""

    def __init__(self, plan, build, validation, *arguments):
        super().__init__(plan, build, validation, *arguments)
        self.points = defaultdict(list)
        self.active_rules = RULES

    def record_evaluation(self):
        super().record_evaluation()
        result = self.plan.build_result(self._compute_held_out_scores(self.result_stack))
        with torch.no_grad():
            scores = self.result_stack(self.inputs.test[None]).mean(0).numpy()
        labels = self.inputs.test_labels.numpy()
        errors = [
            100 * np.mean(each.argmax(1) != labels) for each in (result.calibration(scores), scores)
        ]
        for rule in self.active_rules:
            self.points[rule].append((result.compute_criterion(rule), *errors))
        step = self._get_next_evaluation_step() if self.step < self.total_steps else self.step
        self.active_rules = [
            rule
            for rule in self.active_rules
            if not has_converged([point[0] for point in self.points[rule]], self._patience, step)
        ]

    def _should_stop_early(self):
        return not self.active_rules


def build_table_problem(table, seed):
    X, pu_labels, y, X_test, y_test = table.build_problem(seed)
    encode = add_preprocessing(lambda X, pu_labels, y, X_test: (X, X_test))
    X, X_test = encode(X, pu_labels, y, X_test)
    return X, np.flatnonzero(pu_labels), y, X_test, y_test


def build_image_problem(split, row_count, labelled_count, seed):
    """Even against odd digits. Images larger than 8×8 are halved, for speed."""
    rows = np.random.default_rng(seed).permutation(len(split.labels))[: 2 * row_count]
    images = torch.from_numpy(split.inputs[rows]) / 255
    images = torch.nn.functional.avg_pool2d(images, 2) if images.shape[-1] > 8 else images
    X, y = images.flatten(1).numpy(), split.labels[rows] % 2 == 0
    labelled = np.flatnonzero(y[:row_count])[:labelled_count]
    return X[:row_count], labelled, y[:row_count], X[row_count:], y[row_count:]


def fit_settings(X, labelled, y, X_test, y_test, is_balanced):
    """Yield for each setting {rule: (criterion, error, uncalibrated error)} at the rule's step."""

    def bind(group, option, **overrides):
        return bind_target(group, load_option(group, option, None) | overrides)

    X, X_test = X.astype(np.float32), X_test.astype(np.float32)
    splits = build_table_split(X, y), build_table_split(X_test, y_test)
    dataset = from_table(*splits, {"negative": 1 - y.mean(), "positive": y.mean()})
    observed = reveal(dataset, labelled, np.arange(len(X)))
    problem = Problem.from_estimator(observed, partial(build_auto_rewrite, prior=float(y.mean())))
    validation = bind("validation", "folds", balanced=is_balanced)()
    plan, loss = plan_folds(problem, validation.folds, X), bind("loss", "cross_entropy")()
    build = partial(build_seeded_model, partial(bind("model", "gated"), X.shape[1:], 2))
    inputs = Inputs.from_arrays(X, X_test, y_test, None, torch.device("cpu"), torch.float32)
    for overrides in SETTINGS:
        fit = bind("fit", "open_ended", **LENGTH, **overrides)()
        module = RecordingModule(plan, build, validation, inputs, loss, fit)
        train_to_completion(module)
        yield {rule: min(module.points[rule], key=lambda point: point[0]) for rule in RULES}


def evaluate_rules(problems, seeds, is_balanced):
    for seed in seeds:
        for name, build_problem in problems.items():
            fits = list(fit_settings(*build_problem(seed), is_balanced))
            for rule in RULES:
                _, error, uncalibrated = min((fit[rule] for fit in fits), key=lambda p: p[0])
                errors = {"step": fits[0][rule][1], "step and setting": error}
                errors |= {} if is_balanced else {"the same, uncalibrated": uncalibrated}
                for selected, value in errors.items():
                    yield name, seed, selected, rule, value


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--unbalanced", action="store_true", help="set validation.balanced=false")
    options = parser.parse_args()
    problems = {
        name: partial(build_table_problem, table) for name, table in DEVELOPMENT_TABLES.items()
    } | {
        "digits": partial(build_image_problem, load_digit_images(options.data_dir).train, 700, 60),
        "MNIST": partial(build_image_problem, load_mnist(options.data_dir).train, 4000, 200),
    }
    results = pd.DataFrame(
        evaluate_rules(problems, range(options.seeds), not options.unbalanced),
        columns=["data", "seed", "selected", "rule", "error"],
    )
    for selected, rows in results.groupby("selected", sort=False):
        means = rows.pivot_table("error", "data", "rule", sort=False)
        print_header([f"Error (%), selecting: {selected}"], RULES)
        for name, row in [*means.iterrows(), ("mean", means.mean())]:
            print_row(name, *(f"{value:.2f}" for value in row))
        differences = [Estimate.from_samples(means[rule] - means.auc) for rule in RULES]
        print_row("minus auc", *(f"{d.mean:+.2f} ± {d.half_width:.2f}" for d in differences))
        print()


if __name__ == "__main__":
    main()
