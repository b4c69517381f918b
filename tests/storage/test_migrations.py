"""Migrations that the fixtures of `released.py` do not reach.

Release 0.2.0 wrote the fixtures, by running this file with the output directory as its argument.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-2-migrations"
X = np.random.default_rng(0).normal(size=(12, 2))
LABELS = X[:, 0] > 0


def circuit(x, w):
    qp.AngleEmbedding(x, range(2), "Y")
    qp.BasicEntanglerLayers(w, range(2))
    return qp.expval(qp.Z(0))


def create_angle_model():
    return sr.QNNClassifier(
        circuit=circuit, weight_shapes=(1, 2), encoding="angle", steps=2, random_state=0
    )


def create_device_search(checkpoint):
    return sr.QCNNSearch(
        2,
        batch_size=1,
        optimizer="spsa",
        n_particles=2,
        n_iterations=1,
        steps=20,
        refit_steps=4,
        n_finalists=1,
        device="default.qubit",
        shots=20,
        checkpoint=checkpoint,
        random_state=0,
    )


def count_resumed_circuits(directory, checkpoint):
    shutil.copytree(directory / "interrupted-search", checkpoint)
    with sr.budget(circuits=10**6) as budget:
        create_device_search(checkpoint).fit(X, LABELS)
    return budget.circuits


def test_loading_drops_angle_encoding_of_user_circuit():
    model = sr.load(FIXTURE_DIRECTORY / "angle-model.npz", circuit=circuit)
    assert model.encoding is None
    model.set_params(warm_start=True).fit(X, LABELS)
    assert len(model.history_["loss"]) == 4


def test_angle_encoding_with_user_circuit_raises():
    with pytest.raises(ValueError, match="`encoding` would have no effect"):
        create_angle_model().fit(X, LABELS)


def test_interrupted_device_search_repeats_no_stored_job(tmp_path):
    expected = int(np.load(FIXTURE_DIRECTORY / "resumed-circuit-count.npy"))
    assert count_resumed_circuits(FIXTURE_DIRECTORY, tmp_path / "checkpoint") == expected


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    create_angle_model().fit(X, LABELS).save(output_directory / "angle-model.npz")
    with suppress(sr.errors.BudgetExceededError), sr.budget(circuits=90):
        create_device_search(output_directory / "interrupted-search").fit(X, LABELS)
    circuit_count = count_resumed_circuits(output_directory, output_directory / "resumed")
    np.save(output_directory / "resumed-circuit-count.npy", circuit_count)
    shutil.rmtree(output_directory / "resumed")
