"""Measure the default regressors, and the classifiers on the ground states of a spin chain.

    python benchmarks/accuracy/other_tasks.py [regression] [phases]

The defaults were tuned with other seeds, but on the same diabetes data set.
"""

import sys
from functools import partial

import numpy as np
from reporting import print_captioned_tables
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import pennylane_symreg as sr
from pennylane_symreg.datasets import make_ising_chain
from pennylane_symreg.stats import summarize


def build_estimator(estimator_class, seed, **params):
    return estimator_class(random_state=seed, progress=False, **params)


def cross_validate_r2(model, X, y, seed):
    folds = KFold(5, shuffle=True, random_state=seed)
    return cross_val_score(model, X, y, cv=folds).mean()


def measure_regression():
    datasets = {
        "diabetes": load_diabetes(return_X_y=True),
        "Friedman 1": make_friedman1(500, 5, noise=1, random_state=1),
    }
    model_builders = {
        "scaled ridge": lambda _: make_pipeline(StandardScaler(), RidgeCV()),
        "`QNNRegressor()`": partial(build_estimator, sr.QNNRegressor),
        "`QCNNRegressor()`": partial(build_estimator, sr.QCNNRegressor),
    }
    for model_name, build_model in model_builders.items():
        row = {"model": model_name}
        for dataset_name, (X, y) in datasets.items():
            scores = [cross_validate_r2(build_model(seed), X, y, seed) for seed in range(5)]
            row[dataset_name] = f"{summarize(scores):.3f}"
        yield row


def measure_phase_classification():
    test_sets = {
        "0 < h < 2": make_ising_chain(500, seed=1000),
        "0.8 < h < 1.2": make_ising_chain(500, field_range=(0.8, 1.2), seed=1001),
    }
    model_builders = {
        "`QCNNClassifier()`": partial(build_estimator, sr.QCNNClassifier),
        "`QNNClassifier(strength=0)`": partial(build_estimator, sr.QNNClassifier, strength=0),
        "scaled logistic regression on the amplitudes": lambda _: make_pipeline(
            FunctionTransformer(np.real), StandardScaler(), LogisticRegression()
        ),
    }
    for model_name, build_model in model_builders.items():
        models = []
        for seed in range(20):
            X_train, y_train = make_ising_chain(20, seed=seed)
            models.append(build_model(seed).fit(X_train, y_train))
        row = {"model": model_name}
        for field_range, (X_test, y_test) in test_sets.items():
            row[field_range] = summarize([100 * model.score(X_test, y_test) for model in models])
        yield row


SECTIONS = {
    "regression": (
        measure_regression,
        "R^2 in 5-fold cross-validation: mean and standard deviation over 5 shuffles.",
    ),
    "phases": (
        measure_phase_classification,
        "Percent correct on 8 spins with 20 labels: mean and standard deviation over 20 draws.",
    ),
}

if __name__ == "__main__":
    print_captioned_tables(SECTIONS, sys.argv[1:])
