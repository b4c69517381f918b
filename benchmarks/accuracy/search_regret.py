"""Measure the regret of the swarm and of random search at k = 3, against an exhaustive search.

    python benchmarks/accuracy/search_regret.py {mnist,fashion}

Regret is a search's validation loss after the refit, minus that of the exhaustive search on the
same validation samples. A loss depends on the training run as well as the circuit, so the regret
can be negative.
"""

import sys

from search_efficiency import DATASET_LOADERS

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

N_VALIDATION = 2400
SEEDS = range(5)


def fit_search(X, y, method, seed):
    search = sr.QCNNSearch(3, method=method, progress=False, random_state=seed)
    return search.fit(
        X[N_VALIDATION:], y[N_VALIDATION:], X_val=X[:N_VALIDATION], y_val=y[:N_VALIDATION]
    )


def get_best_loss(search):
    return search.leaderboard_[0]["loss"]


def main(dataset_name):
    X, y, _, _ = DATASET_LOADERS[dataset_name]()
    exhaustive_search = fit_search(X, y, "exhaustive", seed=0)
    searches_by_method = {"exhaustive": [exhaustive_search]}
    for method in ("pso", "random"):
        searches_by_method[method] = [fit_search(X, y, method, seed) for seed in SEEDS]

    exhaustive_loss = get_best_loss(exhaustive_search)
    table = Table()
    for method, searches in searches_by_method.items():
        losses = [get_best_loss(search) for search in searches]
        row = {
            "method": method,
            "circuits": len(searches[0].leaderboard_),
            "steps": searches[0].n_steps_,
            "loss": sum(losses) / len(losses),
        }
        if method != "exhaustive":
            row["regret"] = sr.stats.summarize([loss - exhaustive_loss for loss in losses])
        table.append(row)
    print(table)


if __name__ == "__main__":
    main(sys.argv[1])
