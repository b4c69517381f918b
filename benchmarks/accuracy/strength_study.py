"""Measure how often `choose_strength` claims a gain: when there is none, and when there is one.

    python benchmarks/accuracy/strength_study.py [--trials 40] [--out results/strength-study]

This accuracy study takes several minutes, and resumes if it is interrupted. Whether a gain is
claimed does not depend on the controls, so they are omitted.

Each trial is stored under a fingerprint of its keyword arguments. Renaming a parameter of a
`run_*_trial` function, such as `n_rows`, therefore discards the stored trials.
"""

import argparse
from pathlib import Path

import numpy as np
import pennylane as qp
from scipy.stats import binomtest
from sklearn.base import clone

import pennylane_symreg as sr
from pennylane_symreg.papers.runner import Reproduction

N_TEST = 2000
# The label of the shifted majority task is invariant under every permutation of its features.
MAJORITY_MODEL = sr.QNNClassifier(
    6,
    preset="paper",
    symmetry=[qp.SWAP([0, 1]), qp.Permute([1, 2, 3, 4, 0], range(5))],
    readout="mean",
    loss="squared_error",
    normalize=True,
    preprocess=None,
    progress=False,
)


def run_study(model, X, y, seed):
    _, class_counts = np.unique(y, return_counts=True)
    n_folds = int(min(5, class_counts.min()))
    return sr.choose_strength(model, X, y, n_folds=n_folds, seed=seed, controls=(), progress=False)


def run_shuffled_trial(task, n_rows, seed):
    """Run a study on shuffled labels, where any claimed gain is false.

    Args:
        task: `"shifted majority"` or `"XY chain"`.
        n_rows: The number of samples.
        seed: The seed of the data, the shuffle and the study.
    """
    if task == "shifted majority":
        model = MAJORITY_MODEL
        X, y = sr.datasets.make_shifted_majority(n_rows, seed=seed)
    else:
        model = sr.QNNClassifier()
        X, y = sr.datasets.make_xy_chain(n_rows, seed=seed)
    shuffled_y = np.random.default_rng([seed, 1]).permutation(y)
    return {"claimed": run_study(model, X, shuffled_y, seed).best_strength > 0}


def run_power_trial(n_rows, seed):
    """Run a study on `n_rows` true labels, and measure the test accuracy at four strengths."""
    X, y = sr.datasets.make_shifted_majority(n_rows + N_TEST, seed=seed)
    X_train, X_test = np.split(X, [n_rows])
    y_train, y_test = np.split(y, [n_rows])
    study = run_study(MAJORITY_MODEL, X_train, y_train, seed)
    top_index = np.argmax([gain.difference for gain in study.gains()])
    accuracies = []
    for strength in (0.0, 0.5, study.best_strength, study.strengths[top_index]):
        model = clone(MAJORITY_MODEL).set_params(strength=strength, random_state=seed)
        accuracies.append(model.fit(X_train, y_train).score(X_test, y_test))
    return {"claimed": study.best_strength > 0, "accuracy": accuracies}


def format_claim_rate(results):
    n_claims = sum(result["claimed"] for result in results)
    low, high = binomtest(n_claims, len(results)).proportion_ci()
    return f"{n_claims} of {len(results)} ({low:.0%} to {high:.0%})"


def measure_false_claims(reproduction, seeds):
    rows = []
    for task_name, n_samples in [("shifted majority", 20), ("XY chain", 100)]:
        trials = [{"task": task_name, "n_rows": n_samples, "seed": seed} for seed in seeds]
        results = reproduction.run_tasks("shuffled", run_shuffled_trial, trials)
        claim_rate = format_claim_rate(results)
        rows.append({"task": task_name, "rows": n_samples, "claims a gain": claim_rate})
    return reproduction.write_table(
        "false-claims", rows, "Shuffled labels, with exact 95% intervals."
    )


def measure_power(reproduction, seeds):
    sample_counts = (20, 50, 100)
    trials = [{"n_rows": n_samples, "seed": seed} for seed in seeds for n_samples in sample_counts]
    all_results = reproduction.run_tasks("power", run_power_trial, trials)
    rows = []
    for index, n_samples in enumerate(sample_counts):
        results = all_results[index :: len(sample_counts)]
        accuracies = np.transpose([result["accuracy"] for result in results])
        at_zero, at_half, at_best_strength, at_top_score = accuracies
        rows.append(
            {
                "rows": n_samples,
                "finds the gain": format_claim_rate(results),
                "test accuracy at 0": sr.stats.summarize(at_zero),
                "gain at 0.5": sr.stats.compare_paired(at_half, at_zero),
                "gain at best_strength": sr.stats.compare_paired(at_best_strength, at_zero),
                "gain at the top score": sr.stats.compare_paired(at_top_score, at_zero),
            }
        )
    caption = "True labels. Gains are in accuracy on 2,000 fresh rows."
    return reproduction.write_table("power", rows, caption)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--out", type=Path, default="results/strength-study")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    reproduction = Reproduction(
        output_directory=arguments.out, n_jobs=arguments.jobs, progress=True
    )
    seeds = range(arguments.trials)
    print(measure_false_claims(reproduction, seeds), end="\n\n", flush=True)
    print(measure_power(reproduction, seeds), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
