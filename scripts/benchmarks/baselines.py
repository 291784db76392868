"""A sweep without werm, for training.py: baselines.py BASELINE DIRECTORY

DIRECTORY has the features as arrays, and each run's sample and initial model. Like `werm train`,
this evaluates during training, and saves the weights, a table and a plot. Each baseline imports
only what it needs. The last line of the output is the measurements, as JSON.
"""

import csv
import itertools
import json
import logging
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from stopwatch import Stopwatch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, TensorDataset

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Run:
    """One run's model, sample and objective. Under PU, y is 1 if positive and 0 if unlabelled."""

    def __init__(self, path, features, test_split, settings, stopwatch):
        # Unpickling is safe: the benchmark has just written this file.
        self.model, rows, self.y, self.prior, *terms = torch.load(path, weights_only=False)
        self.class_weights, self.offsets = (t if t is None else t.to(DEVICE) for t in terms)
        self.x = torch.from_numpy(features[rows])
        self.test_split, self.stopwatch = test_split, stopwatch
        self.step_count, self.batch_size = settings["steps"], settings["batch_size"]
        self.build_optimizer = partial(
            torch.optim.Adam, lr=settings["lr"], weight_decay=settings["weight_decay"]
        )
        count = settings["evaluations"]
        self.evaluation_steps = {self.step_count * (i + 1) // count for i in range(count)}
        self.curve = {}

    def compute_objective(self, scores, y):
        if self.prior is None:
            scores = scores if self.offsets is None else scores + self.offsets
            return F.cross_entropy(scores, y, self.class_weights, reduction="sum") / len(y)
        scores, p, u = scores[:, 0], y / y.sum().clamp(min=1), (1 - y) / (1 - y).sum()
        negative = (torch.sigmoid(scores) * (u - self.prior * p)).sum()
        return -negative if negative < 0 else self.prior * (torch.sigmoid(-scores) @ p) + negative

    @torch.no_grad()
    def evaluate_if_due(self, step):
        if step in self.evaluation_steps:
            with self.stopwatch.pause():
                (x, y), model = self.test_split, self.model.eval()
                scores = torch.cat([model(chunk) for chunk in x.split(1024)])
                predicted = scores.argmax(1) if self.prior is None else scores[:, 0] > 0
                self.curve[step] = (predicted != y).float().mean().item()
                model.train()


def train_plain_loop(run, tuned=False):
    """Train with the data on the device. `tuned` adds bf16, fused Adam and channels-last."""
    memory_format = torch.channels_last if tuned else torch.preserve_format
    model = run.model.to(DEVICE, memory_format=memory_format)
    optimizer = run.build_optimizer(model.parameters(), fused=tuned or None)
    autocast = torch.autocast(DEVICE.type, torch.bfloat16, enabled=tuned)
    x, y = run.x.to(DEVICE).float(), run.y.to(DEVICE)
    epochs = (
        torch.randperm(len(x), device=DEVICE).split(run.batch_size) for _ in itertools.count()
    )
    batches = (rows for epoch in epochs for rows in epoch if len(rows) == run.batch_size)
    for step, rows in enumerate(itertools.islice(batches, run.step_count), 1):
        optimizer.zero_grad()
        with autocast:
            scores = model(x[rows])
        run.compute_objective(scores.float(), y[rows]).backward()
        optimizer.step()
        with autocast:
            run.evaluate_if_due(step)


def train_lightning(run):
    import pytorch_lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = run.model

        def training_step(self, batch):
            return run.compute_objective(self.model(batch[0].float()), batch[1])

        def on_train_batch_end(self, *_):
            run.evaluate_if_due(self.global_step)

        def configure_optimizers(self):
            return run.build_optimizer(self.parameters())

    # On a CPU, loader workers would compete with the model for cores.
    gpu_options = {"num_workers": 8, "persistent_workers": True, "pin_memory": True}
    options = gpu_options if DEVICE.type == "cuda" else {}
    dataset = TensorDataset(run.x, run.y)
    loader = DataLoader(dataset, run.batch_size, shuffle=True, drop_last=True, **options)
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    trainer = pl.Trainer(
        accelerator=DEVICE.type, devices=1, max_steps=run.step_count, barebones=True
    )
    trainer.fit(Module(), loader)


def train_pu_toolbox(run):
    """It draws one batch from P and one from U, so their sizes are set to sum to werm's."""
    from pu_toolbox.estimators.risk.nnpu import NonNegativePUClassifier

    positives, unlabelled = (np.flatnonzero(run.y == group) for group in (1, 0))
    group_batch_size = run.batch_size - min(len(positives), run.batch_size // 2)
    max_steps = len(unlabelled) // group_batch_size
    steps_per_epoch = max(n for n in range(1, max_steps + 1) if run.step_count % n == 0)
    group_size = steps_per_epoch * group_batch_size
    rows = np.r_[positives[:group_size], unlabelled[:group_size]]
    classifier = NonNegativePUClassifier(
        nn.Sequential(nn.Unflatten(1, run.x.shape[1:]), run.model),
        class_prior=run.prior,
        optimizer=run.build_optimizer(run.model.parameters()),
        batch_size=group_batch_size,
        max_epochs=run.step_count // steps_per_epoch,
        random_state=torch.initial_seed(),
        device=DEVICE.type,
    )
    run.model = classifier.fit(run.x[rows].flatten(1).numpy(), run.y[rows].numpy()).model_[1]
    # It has no hook for evaluating during training.
    run.evaluate_if_due(run.step_count)


BASELINES = {
    "plain loop": train_plain_loop,
    "plain loop, bf16": partial(train_plain_loop, tuned=True),
    "Lightning": train_lightning,
    "pu-toolbox": train_pu_toolbox,
}


def run_sweep(baseline, directory, **overrides):
    """Return the measurements and each run's test error. `overrides` replace stored settings."""
    settings = json.loads((directory / "settings.json").read_text()) | overrides
    stopwatch = Stopwatch(settings["steps"], settings["cpu_time"])
    steps = itertools.cycle(range(1, settings["steps"] + 1))
    features = np.load(directory / "train.npy", mmap_mode="r")
    x = torch.from_numpy(np.load(directory / "test.npy")).to(DEVICE, torch.float32)
    y = torch.from_numpy(np.load(directory / "test_labels.npy")).to(DEVICE)
    axes = Figure().subplots()

    errors, end_times = [], []
    for seed in range(settings["run_count"]):
        torch.manual_seed(seed)
        run = Run(directory / f"run-{seed}.pt", features, (x, y), settings, stopwatch)
        with register_optimizer_step_post_hook(lambda *_: stopwatch.record_step(next(steps))):
            BASELINES[baseline](run)
        torch.save(run.model.state_dict(), directory / f"weights-{seed}.pt")
        axes.plot(run.curve.keys(), run.curve.values())
        errors.append(run.curve[run.step_count])
        del run
        end_times.append(stopwatch.read_time())

    axes.figure.savefig(directory / "curves.png")
    with (directory / "results.csv").open("w") as file:
        csv.writer(file).writerows([("seed", "test_error"), *enumerate(errors)])
    seconds_per_run = min(np.diff(end_times).tolist(), default=None)
    return stopwatch.get_summary() | {"errors": errors, "seconds_per_run": seconds_per_run}


if __name__ == "__main__":
    print(json.dumps(run_sweep(sys.argv[1], Path(sys.argv[2]))))
