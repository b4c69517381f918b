"""Measure the default classifiers on tabular data, and the effect of the default strength.

    python benchmarks/accuracy/classifier_accuracy.py [tables] [strength]

The defaults were tuned with seeds from 100 up. This script uses seeds from 0, so its folds, splits
and initial weights are new, although the tuning used the same three tabular data sets.
"""

import sys
from functools import partial

import numpy as np
from reporting import format_paired_difference, print_captioned_tables
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pennylane_symreg as sr
from pennylane_symreg.datasets import make_shifted_majority, make_xy_chain
from pennylane_symreg.stats import summarize

TABULAR_DATASETS = {
    "breast cancer": load_breast_cancer(return_X_y=True),
    "wine": load_wine(return_X_y=True),
    "iris": load_iris(return_X_y=True),
}
MODEL_BUILDERS = {
    "scaled logistic regression": lambda _: make_pipeline(StandardScaler(), LogisticRegression()),
    "`QNNClassifier()`": lambda seed: sr.QNNClassifier(random_state=seed, progress=False),
    "`QCNNClassifier()`": lambda seed: sr.QCNNClassifier(random_state=seed, progress=False),
    '`QCNNClassifier("hkp1")`': lambda seed: sr.QCNNClassifier("hkp1", random_state=seed),
}


def cross_validate_accuracy(model, X, y, seed):
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    return 100 * cross_val_score(model, X, y, cv=folds).mean()


def measure_tabular_accuracy(n_seeds=10):
    for model_name, build_model in MODEL_BUILDERS.items():
        row = {"model": model_name}
        for dataset_name, (X, y) in TABULAR_DATASETS.items():
            scores = [
                cross_validate_accuracy(build_model(seed), X, y, seed) for seed in range(n_seeds)
            ]
            row[dataset_name] = summarize(scores)
        yield row


def build_strength_tasks():
    """Return, for each data set, a function from `seed` to `(X, y)`, and its `preprocess`."""
    digits = load_digits()
    is_selected = np.isin(digits.target, [3, 5])
    digit_pair = (digits.images[is_selected], digits.target[is_selected])
    tasks = {}
    for name, dataset in (TABULAR_DATASETS | {"digits 3 v 5": digit_pair}).items():
        tasks[name] = (lambda seed, dataset=dataset: dataset, "auto")
    tasks["XY chain"] = (partial(make_xy_chain, 600), None)
    tasks["shifted majority"] = (partial(make_shifted_majority, 600), None)
    return tasks


def score_with_and_without_penalty(X, y, *, n_train, preprocess, seed):
    """Return the test accuracy of a QNN at the default strength, and at strength 0.

    Args:
        X: The samples to split.
        y: Their labels.
        n_train: The number of training samples. All others form the test set.
        preprocess: The estimator's parameter of that name.
        seed: The seed of the split and of both models.
    """
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=n_train, stratify=y, random_state=seed
    )
    default_model = sr.QNNClassifier(preprocess=preprocess, random_state=seed, progress=False)
    baseline_model = clone(default_model).set_params(strength=0)
    return [
        model.fit(X_train, y_train).score(X_test, y_test)
        for model in (default_model, baseline_model)
    ]


def measure_default_strength(n_seeds=30):
    for dataset_name, (make_dataset, preprocess) in build_strength_tasks().items():
        row = {"data": dataset_name}
        for n_train in (20, 100):
            score_pairs = []
            for seed in range(n_seeds):
                X, y = make_dataset(seed=seed)
                score_pair = score_with_and_without_penalty(
                    X, y, n_train=n_train, preprocess=preprocess, seed=seed
                )
                score_pairs.append(score_pair)
            default_scores, baseline_scores = 100 * np.transpose(score_pairs)
            row[f"{n_train} rows"] = baseline_scores.mean()
            change = format_paired_difference(default_scores, baseline_scores)
            row[f"change, {n_train} rows"] = change
        yield row


SECTIONS = {
    "tables": (
        measure_tabular_accuracy,
        "Percent correct in 5-fold cross-validation: mean and standard deviation over 10 shuffles.",
    ),
    "strength": (
        measure_default_strength,
        "Percent correct on test rows at strength 0, "
        "and the paired change at the default strength.",
    ),
}

if __name__ == "__main__":
    print_captioned_tables(SECTIONS, sys.argv[1:])
