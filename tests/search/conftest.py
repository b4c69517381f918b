from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_digits

from pennylane_symreg import QCNNSearch


@pytest.fixture(scope="session")
def digits():
    """Threes and fives as 8x8 images, and their labels."""
    dataset = load_digits()
    is_selected = np.isin(dataset.target, (3, 5))
    return dataset.images[is_selected], dataset.target[is_selected]


@pytest.fixture(scope="session")
def create_search():
    """A factory of searches that take a few hundredths of a second."""
    return partial(
        QCNNSearch,
        n_gates=4,
        n_particles=4,
        n_iterations=2,
        steps=10,
        refit_steps=10,
        n_wires=4,
        progress=False,
        random_state=0,
    )


@pytest.fixture(scope="session")
def get_results():
    """A function that returns all results of a search, as a value that `==` compares exactly."""

    def get_results(search):
        model = search.best_estimator_
        parameters = [
            (*member.weights_, *np.ravel(member.scale_), *np.ravel(member.offset_))
            for member in getattr(model, "estimators_", [model])
        ]
        return search.history_, search.leaderboard_, search.best_block_, search.n_steps_, parameters

    return get_results


@pytest.fixture(scope="session")
def split_in_half():
    """A function that returns the arguments of `fit`, with every second sample for validation."""

    def split_in_half(X, y):
        return {"X": X[::2], "y": y[::2], "X_val": X[1::2], "y_val": y[1::2]}

    return split_in_half
