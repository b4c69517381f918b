"""Measure how soon each search reaches the final validation loss of plain random search, at k = 10.

    python benchmarks/accuracy/search_efficiency.py {mnist,fashion}

The classes are MNIST 3 v 5 and Fashion-MNIST 0 v 6. For one seed, all methods share their
validation samples, their training settings and, to within 1%, their number of steps. Steps are
counted at the end of the round that reaches the loss. The refit does not count towards them, and
its loss is reported separately.
"""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

DATASET_LOADERS = {
    "mnist": partial(sr.datasets.load_mnist, classes=(3, 5)),
    "fashion": partial(sr.datasets.load_fashion_mnist, classes=(0, 6)),
}
SEEDS = range(10)
NO_EARLY_DROPPING = {"early_dropping": False, "n_particles": 7, "n_iterations": 9}
METHOD_OPTIONS = {
    "plain random": {"method": "random", "rotation_bias": 1, **NO_EARLY_DROPPING},
    "random, early dropping": {"method": "random", "rotation_bias": 1},
    "random, early dropping, rotation bias": {"method": "random"},
    "swarm": {},
}


class SearchRun(NamedTuple):
    """The progress of one search."""

    steps: np.ndarray  # The cumulative number of training steps after each round.
    best_losses: np.ndarray  # The best validation loss after each round.
    refit_loss: float

    @property
    def final_loss(self):
        return self.best_losses[-1]


def run_search(X, y, seed, options):
    search = sr.QCNNSearch(10, n_finalists=1, progress=False, random_state=seed, **options)
    search.fit(X, y)
    total_steps = 0
    steps_by_round = {}
    best_loss_by_round = {}
    for record in search.history_:  # The last record of a round overwrites the earlier ones.
        total_steps += record["steps"]
        steps_by_round[record["round"]] = total_steps
        best_loss_by_round[record["round"]] = record["best_loss"]
    return SearchRun(
        steps=np.array(list(steps_by_round.values())),
        best_losses=np.array(list(best_loss_by_round.values())),
        refit_loss=search.leaderboard_[0]["loss"],
    )


def compute_step_fraction(run, baseline_run):
    """Return the fraction of the steps of `baseline_run` in which `run` reaches its final loss.

    It is infinite if `run` never does.
    """
    sufficient_steps = run.steps[run.best_losses <= baseline_run.final_loss]
    if len(sufficient_steps) == 0:
        return np.inf
    return sufficient_steps[0] / baseline_run.steps[-1]


def summarize_runs(runs, baseline_runs):
    run_pairs = zip(runs, baseline_runs, strict=True)
    step_fractions = np.array([compute_step_fraction(run, baseline) for run, baseline in run_pairs])
    return {
        "steps": int(runs[0].steps[-1]),
        "median share": float(np.median(step_fractions)),
        "seeds within half": int(np.sum(step_fractions <= 0.5)),
        "final loss": sr.stats.summarize([run.final_loss for run in runs]),
        "refitted": sr.stats.summarize([run.refit_loss for run in runs]),
    }


def main(dataset_name):
    X, y, _, _ = DATASET_LOADERS[dataset_name]()
    runs_by_method = {
        name: [run_search(X, y, seed, options) for seed in SEEDS]
        for name, options in METHOD_OPTIONS.items()
    }
    table = Table()
    for name, runs in runs_by_method.items():
        table.append({"method": name} | summarize_runs(runs, runs_by_method["plain random"]))
    print(table)

    swarm_runs = runs_by_method["swarm"]
    random_runs = runs_by_method["random, early dropping, rotation bias"]
    for stage, field in (("final", "final_loss"), ("refitted", "refit_loss")):
        swarm_losses = [getattr(run, field) for run in swarm_runs]
        random_losses = [getattr(run, field) for run in random_runs]
        difference = sr.stats.compare_paired(swarm_losses, random_losses)
        print(f"Swarm minus random search with all its other settings, {stage}: {difference:.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
