"""Rank survey sites for 226 species from presence-only records (Elith et al. 2020).

Each species is fitted by `PUClassifier(case_control=True)`, with the environmental variables as
features. The score is the AUC on independent presence-absence surveys, which no fit sees.

The data are in the R package disdat (https://CRAN.R-project.org/package=disdat). Give a directory,
or an archive of one, with a subdirectory for each region: AWT, CAN, NSW, NZ, SA and SWI. Each has
train_po.csv from disPo, train_bg.csv from disBg, and for each surveyed group a file test*.csv with
the columns of both disEnv and disPa.

Each species' result is a file in --output-dir, so the same command resumes an interrupted run.
Delete that directory to measure changed code.
"""

import json
import shutil
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score
from timing import create_parser, print_header, print_row

import werm
from werm.errors import PriorWarning
from werm.utils.io import write_atomic

NON_FEATURE_COLUMNS = ["siteid", "spid", "x", "y", "occ", "group"]
# As in disdat's vignette "Modeling NCEAS data".
CATEGORICAL_COLUMNS = {"ontveg", "vegsys", "toxicats", "age", "calc"}


def select_features(sites, columns):
    return sites[columns].astype(dict.fromkeys(CATEGORICAL_COLUMNS & set(columns), "category"))


def iterate_species(data_directory, background_type):
    """Yield each species' region, name, training features and labels, and survey sites."""
    for path in sorted(data_directory.rglob("train_po.csv")):
        records, background = pd.read_csv(path), pd.read_csv(path.with_name("train_bg.csv"))
        surveys = [pd.read_csv(each) for each in sorted(path.parent.glob("test*.csv"))]
        columns = records.columns.drop(NON_FEATURE_COLUMNS)
        for (species, group), presences in records.groupby(["spid", "group"]):
            if background_type == "target-group":
                others = records[(records.group == group) & (records.spid != species)]
                background = others.drop_duplicates(["x", "y"]).assign(occ=0)
            sites = pd.concat([presences, background], ignore_index=True)
            [survey] = [survey for survey in surveys if species in survey]
            yield path.parent.name, species, select_features(sites, columns), sites.occ, survey


def evaluate_species(species, X, is_presence, survey):
    start = time.process_time()
    model = werm.PUClassifier(case_control=True).fit(X, is_presence)
    fit_seconds = time.process_time() - start
    scores = model.decision_function(select_features(survey, X.columns))
    return {
        "presence_count": int(is_presence.sum()),
        "is_prior_unknown": model.prior_ is None,
        "auc": roc_auc_score(survey[species], scores),
        "fit_seconds": fit_seconds,
    }


def evaluate_remaining_species(data_directory, background_type, output_directory):
    for region, species, *data in iterate_species(data_directory, background_type):
        if not (path := output_directory / f"{species}.json").exists():
            result = {"region": region} | evaluate_species(species, *data)
            write_atomic(path, json.dumps(result))


def print_results(output_directory):
    """Print each region's mean AUC, and that of all species, with t-intervals over species."""
    results = pd.DataFrame(json.loads(path.read_text()) for path in output_directory.glob("*.json"))
    if results.empty:
        raise SystemExit(f"{output_directory} has no results. Give data with train_po.csv files.")
    print_header(
        ["Region"], ["Species", "Prior unknown", "Mean AUC", "95% interval", "Fit (CPU s)"]
    )
    for name, rows in [*results.groupby("region"), ("All", results)]:
        low, high = stats.ttest_1samp(rows.auc, 0.5).confidence_interval()
        print_row(
            name,
            len(rows),
            rows.is_prior_unknown.sum(),
            f"{rows.auc.mean():.3f}",
            f"{low:.3f} to {high:.3f}",
            f"{rows.fit_seconds.mean():.1f}",
        )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="without it, print the stored results")
    parser.add_argument(
        "--background",
        choices=["random", "target-group"],
        default="random",
        help="the region's 10,000 random sites, or the sites of the group's other species",
    )
    parser.add_argument("--output-dir", type=Path, default=Path("outputs/species"))
    options = parser.parse_args()
    warnings.simplefilter("ignore", PriorWarning)
    output_directory = options.output_dir / options.background
    if data := options.data:
        with tempfile.TemporaryDirectory() as directory:
            if data.is_file():
                shutil.unpack_archive(data, directory)
                data = Path(directory)
            evaluate_remaining_species(data, options.background, output_directory)
    print_results(output_directory)


if __name__ == "__main__":
    main()
