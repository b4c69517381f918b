"""Placeholder results, and results from another backend, are never used as those of a real run."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import joblib
import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, cross_val_score

import pennylane_symreg as sr
from pennylane_symreg.errors import CheckpointError
from pennylane_symreg.papers import reproduce
from pennylane_symreg.papers.runner import Reproduction
from tests.guarantees.common import (
    FAST_FIT_PARAMS,
    X,
    assert_close,
    build_classifier_circuit,
    create_small_search,
    create_user_circuit_model,
    y,
)


def test_plan_writes_no_file(tmp_path):
    model = sr.QNNClassifier(device="default.qubit", checkpoint=tmp_path / "run", **FAST_FIT_PARAMS)

    def run_script():
        model.fit(X, y).save(tmp_path / "model")
        model.symmetry_[0].save(tmp_path / "S")
        create_small_search(device="default.qubit").fit(X, y).export(tmp_path / "new" / "winner.py")

    assert sr.plan(run_script).circuits > 0
    with pytest.raises(RuntimeError, match="writes no file"):
        sr.plan(reproduce, "qgan", out=tmp_path / "paper", quick=True)
    assert not list(tmp_path.iterdir())


def call_in_thread(function):
    """Return the result of `function` in a new thread, or the `RuntimeError` that it raises."""
    outcomes = []

    def store_outcome():
        try:
            outcomes.append(function())
        except RuntimeError as error:
            outcomes.append(error)

    thread = threading.Thread(target=store_outcome)
    thread.start()
    thread.join()
    return outcomes[0]


def test_concurrent_threads_never_read_placeholders(tmp_path):
    planned_model = sr.QNNClassifier(device="default.qubit", **FAST_FIT_PARAMS)
    other_model = sr.QNNClassifier(**FAST_FIT_PARAMS)
    node = qp.QNode(lambda: qp.expval(qp.Z(0)), qp.device("default.qubit"))
    outcomes = []

    def run_script():
        planned_model.fit(X, y)
        outcomes.append(call_in_thread(node))
        outcomes.append(call_in_thread(lambda: planned_model.weights_))
        call_in_thread(lambda: other_model.fit(X, y).save(tmp_path / "other"))

    sr.plan(run_script)
    assert [type(outcome) for outcome in outcomes] == [RuntimeError] * 2
    expected_weights = clone(other_model).fit(X, y).weights_
    for model in other_model, sr.load(tmp_path / "other"):
        assert_close(model.weights_, expected_weights, 0)


def submit_to_process_pool():
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(abs, -1).result()


@pytest.mark.parametrize(
    "start_worker",
    [
        submit_to_process_pool,
        lambda: multiprocessing.Process(target=print).start(),
        lambda: multiprocessing.Pool(1).close(),
    ],
)
def test_worker_processes_raise(start_worker):
    with pytest.raises(RuntimeError, match="worker processes"):
        sr.plan(start_worker)
    assert not multiprocessing.current_process().daemon


def run_new_circuit():
    return qp.QNode(lambda: qp.expval(qp.Z(0)), qp.device("default.qubit"))()


def test_joblib_calls_counted_in_process():
    calls = [joblib.delayed(run_new_circuit)() for _ in range(3)]
    assert sr.plan(lambda: joblib.Parallel(2)(calls)).circuits == 3


def test_running_pool_rejects_counted_model():
    model = sr.QNNClassifier(device="default.qubit", **FAST_FIT_PARAMS)
    with ProcessPoolExecutor(1) as pool:
        assert pool.submit(abs, -1).result() == 1
        with pytest.raises(RuntimeError, match="worker processes"):
            sr.plan(lambda: pool.submit(model.fit, X, y).result())


def test_plan_preserves_penalty_state():
    def create_penalty():
        return sr.symmetry_penalty(
            lambda w: qp.CRX(w, [1, 0]),
            weights={"w": 1.0},
            method="measured",
            n_states=2,
            symmetry="ZI",
        )

    planned_penalty = create_penalty()
    reference_penalty = create_penalty()
    sr.plan(planned_penalty, 1.0)
    assert np.isnan(planned_penalty.standard_error)
    assert [planned_penalty(1.0) for _ in range(5)] == [reference_penalty(1.0) for _ in range(5)]


def test_grid_search_plan_refits_costliest_candidate():
    device = qp.device("default.qubit")
    model = sr.QNNClassifier(device=device, shots=10, batch_size=2, **FAST_FIT_PARAMS)
    grid = GridSearchCV(model, {"depth": [1, 3, 2]}, cv=2)
    cost = sr.plan(grid.fit, X, y)
    folds_cost = sr.plan(clone(grid).set_params(refit=False).fit, X, y)
    deepest_fit_cost = sr.plan(clone(model).set_params(depth=3).fit, X, y)
    assert (cost.upper_bound, folds_cost.adaptive) == (True, ())
    assert cost.circuits == folds_cost.circuits + deepest_fit_cost.circuits

    assert "GridSearchCV" in sr.plan(cross_val_score, grid, X, y, cv=2).adaptive[0]

    unseeded_search = RandomizedSearchCV(model, {"depth": [1, 3]}, n_iter=1, cv=2)
    unseeded_cost = sr.plan(unseeded_search.fit, X, y)
    assert unseeded_cost.adaptive
    assert not unseeded_cost.upper_bound


def create_bit_flip_device(probability):
    return qp.noise.insert(qp.device("default.mixed", wires=3), qp.BitFlip, probability)


MODELS = [
    sr.QNNClassifier(batch_size=1, **FAST_FIT_PARAMS),
    create_small_search(n_wires=2, batch_size=1),
    sr.PatchQGAN(n_wires=3, depth=1, batch_size=1, **FAST_FIT_PARAMS),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_checkpoint_rejects_other_backend(model, tmp_path):
    model = (
        clone(model).set_params(checkpoint=tmp_path, device=create_bit_flip_device(0.1)).fit(X, y)
    )
    model.set_params(device=create_bit_flip_device(0.1)).fit(X, y)
    readout_error_device = qp.device("default.mixed", wires=3, readout_prob=0.1)
    for device in create_bit_flip_device(0.2), "default.mixed", readout_error_device:
        with pytest.raises(CheckpointError, match="backend"):
            model.set_params(device=device).fit(X, y)


def test_checkpoint_rejects_other_qnode_shots(tmp_path):
    node = qp.QNode(build_classifier_circuit(), qp.device("default.qubit"))
    create_user_circuit_model(node, checkpoint=tmp_path).fit(X, y)
    with pytest.raises(CheckpointError, match="backend"):
        create_user_circuit_model(qp.set_shots(node, 10), checkpoint=tmp_path).fit(X, y)


def test_reproduction_rejects_other_data(tmp_path):
    reproduction = Reproduction(output_directory=tmp_path)
    reproduction.verify_dataset("digits", X)
    reproduction.verify_dataset("digits", X.copy())
    with pytest.raises(CheckpointError, match="other digits files"):
        reproduction.verify_dataset("digits", X[1:])
