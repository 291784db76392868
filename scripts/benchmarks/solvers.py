"""Report the final objective and the CPU time of each run of experiment=solvers_mnist."""

import time

import pandas as pd
import torch
from timing import create_parser

from werm.experiments.pipeline import Pipeline
from werm.experiments.sweep import expand_sweep
from werm.risk.rewrite import compute_partial_risks
from werm.training.module import BaseStackModule
from werm.training.snapshot import get_member_weights
from werm.training.trainer import train_module


@torch.no_grad()
def compute_objective(module: BaseStackModule) -> float:
    """Return the risk on the whole sample, plus the penalty on the last layer."""
    [member], [scores] = module.members, module.compute_sample_scores()
    targets, factors = map(torch.tensor, member.sampler.rewrite.compute_row_terms())
    risk = compute_partial_risks(module.loss, scores, targets, factors).sum()
    member.model.load_state_dict(get_member_weights(module, 0))
    *_, last_layer = member.model.modules()
    return float(risk + module.fit.weight_decay / 2 * last_layer.weight.square().sum())


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    overrides = ["experiment=solvers_mnist", "seed=0", *parser.parse_args().overrides]
    pipeline, rows = Pipeline(), []
    for config in expand_sweep(overrides).configs:
        module = pipeline.build_module([config])
        start_time = time.process_time()
        train_module(module)
        seconds = time.process_time() - start_time
        names = {group: config[group]["name"] for group in ("model", "loss", "fit")}
        rows.append(names | {"objective": compute_objective(module), "seconds": seconds})
    print(pd.DataFrame(rows).groupby(["model", "loss", "fit"], sort=False).mean().round(6))


if __name__ == "__main__":
    main()
