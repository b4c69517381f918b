import os
from itertools import groupby, product

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import pennylane_symreg as sr
from pennylane_symreg.circuits import build_qcnn_circuit
from pennylane_symreg.circuits.blocks import describe_block
from pennylane_symreg.circuits.qcnn import build_qcnn_layout
from pennylane_symreg.search import GateSpace, candidates
from pennylane_symreg.search.equivalence import compute_circuit_key
from pennylane_symreg.training.circuits import BuiltinTrainable


def group_history_by_round(search):
    return [list(rows) for _, rows in groupby(search.history_, lambda row: row["round"])]


def test_paper_preset_trains_all_particles_in_all_rounds(create_search, digits):
    search = create_search(preset="paper", refit_steps=None, n_particles=6, n_iterations=5).fit(
        *digits
    )
    history = search.history_
    assert [(row["status"], row["steps"]) for row in history] == [("trained", 10)] * 36
    for row in history:
        assert row["block"] == tuple(np.rint(row["position"]))
        assert 1 <= min(row["position"]) <= max(row["position"]) <= 13
        assert row["fitness"] == 1 - row["accuracy"]
    best_row = min(history, key=lambda row: (row["fitness"], row["loss"], row["two_wire_gates"]))
    assert search.best_block_ == best_row["block"]
    assert search.best_score_ == best_row["accuracy"]
    assert search.best_estimator_.scale_ == 1
    assert search.best_estimator_.offset_ == 0
    assert search.n_steps_ == 360


def test_paper_preset_matches_gradient_descent():
    X = np.random.default_rng(0).random((12, 4))
    y = np.arange(12) % 2
    search = sr.QCNNSearch(3, preset="paper", n_particles=1, n_iterations=0, random_state=1)

    def train_weights(steps):
        return search.set_params(steps=steps).fit(X[:8], y[:8], X_val=X[8:], y_val=y[8:]).weights_

    first_weights = train_weights(steps=1)
    second_weights = train_weights(steps=2)
    qnode = sr.qcnn_qnode(search.best_block_, n_wires=2, device="default.qubit")

    def compute_cross_entropy(weights):
        signs = 2 * y[:8] - 1
        label_probabilities = (1 + signs * qnode(X[:8], weights)) / 2
        return -qp.math.mean(qp.math.log(label_probabilities))

    optimizer = qp.GradientDescentOptimizer(1.0)
    expected = optimizer.step(compute_cross_entropy, qp.numpy.array(first_weights))
    assert np.abs(second_weights - first_weights).max() > 1e-3
    np.testing.assert_allclose(second_weights, expected, atol=1e-12)


@pytest.mark.skipif("SYMREG_DATA" not in os.environ, reason="needs the image sets in SYMREG_DATA")
def test_default_search_reaches_94_percent_on_fashion_mnist():
    X, y, X_test, y_test = sr.datasets.load_fashion_mnist(classes=(0, 1))
    search = sr.QCNNSearch(6, n_iterations=2, n_finalists=1, progress=False, random_state=0)
    assert search.fit(X, y).score(X_test, y_test) >= 0.94


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_lightning_history_matches_builtin_simulator(create_search, digits, preset):
    options = {"preset": preset, "steps": 5, "refit_steps": 0, "batch_size": 3, "n_iterations": 1}
    X, y = (array[:30] for array in digits)
    device = qp.device("lightning.qubit", wires=4)
    with qp.Tracker(device) as tracker:
        lightning_search = create_search(device=device, **options).fit(X, y)
    builtin_search = create_search(**options).fit(X, y)
    assert tracker.totals["executions"] >= 3 * builtin_search.n_steps_
    assert lightning_search.history_ == builtin_search.history_
    assert lightning_search.best_block_ == builtin_search.best_block_


@pytest.mark.parametrize("n_classes", [2, 3])
def test_reported_scores_match_validation_scores(create_search, n_classes):
    X, y = (array[: 50 * n_classes] for array in load_iris(return_X_y=True))
    search = create_search(multi_class="ovr").fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    decisions = np.atleast_2d(search.decision_function(X[1::2]).T)
    positive_classes = range(n_classes)[-len(decisions) :]
    losses = []
    for positive_class, class_decisions in zip(positive_classes, decisions, strict=True):
        probabilities = 1 / (1 + np.exp(-class_decisions))
        losses.append(log_loss(y[1::2] == positive_class, probabilities))
    assert search.leaderboard_[0]["loss"] == pytest.approx(np.mean(losses), abs=1e-7)
    assert search.best_score_ == search.score(X[1::2], y[1::2])


def test_validation_samples_excluded_from_fitting(create_search):
    X, y = (array[50:] for array in load_iris(return_X_y=True))
    search = create_search(n_particles=1, n_iterations=0, refit_steps=0, strength=0.1)
    search.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    expected = search.decision_function(X)
    search.fit(X[::2], y[::2], X_val=-3 * X[1::2], y_val=y[1::2])
    np.testing.assert_array_equal(search.decision_function(X), expected)


def test_distinct_circuits_trained_once(create_search, digits):
    search = create_search(n_gates=1, n_particles=8, n_iterations=5).fit(*digits)
    trained_keys = [compute_circuit_key(row["block"]) for row in search.history_ if row["steps"]]
    assert len(trained_keys) == len(set(trained_keys)) == len(search.leaderboard_) <= 24
    assert {row["status"] for row in search.history_ if not row["steps"]} == {"repeated"}


def test_early_dropping_fully_trains_one_quarter(create_search, digits):
    search = create_search(n_particles=8, steps=20, n_init=2, n_finalists=3).fit(*digits)
    for rows in group_history_by_round(search):
        statuses_and_steps = sorted((row["status"], row["steps"]) for row in rows)
        assert statuses_and_steps == [("dropped", 2 * 4)] * 6 + [("trained", 2 * 4 + 16)] * 2
    assert search.n_steps_ == sum(row["steps"] for row in search.history_) + 3 * 10


def test_survivor_loss_matches_run_without_dropping(create_search, digits):
    search = create_search(method="random", early_dropping=True).fit(*digits)
    reference = create_search(method="random", early_dropping=False).fit(*digits)
    row_pairs = zip(search.history_, reference.history_, strict=True)
    survivor_pairs = [(row, expected) for row, expected in row_pairs if row["status"] == "trained"]
    assert len(survivor_pairs) == 3
    for row, expected in survivor_pairs:
        assert row["loss"] == expected["loss"]


def test_inherited_weights_preserve_parent_output():
    parent_block = ((6, 0), (4, 0), (8, 1), (11, 0))
    child_block = ((6, 0), (5, 1), (8, 1), (11, 0))
    rng = np.random.default_rng(0)
    parent_weights = rng.normal(size=8)
    x = rng.random(16)
    child_weights = candidates.inherit_weights(
        build_qcnn_layout(child_block, 4), build_qcnn_layout(parent_block, 4), parent_weights, rng
    )
    new_weight_indices = [1, 4]
    assert np.abs(child_weights[new_weight_indices]).max() < 0.5

    child_weights[new_weight_indices] = 0
    child_output = sr.qcnn_qnode(child_block, n_wires=4)(x, child_weights)
    parent_output = sr.qcnn_qnode(parent_block, n_wires=4)(x, parent_weights)
    assert child_output == pytest.approx(parent_output, abs=1e-12)


def test_exhaustive_search_tries_distinct_circuits_once(create_search, digits):
    search = create_search(n_gates=2, method="exhaustive", place_wires=False, n_particles=40).fit(
        *digits
    )
    space = GateSpace(2, place_wires=False)
    all_choices = product(range(1, 14), repeat=2)
    expected_keys = {compute_circuit_key(space.decode(choices)) for choices in all_choices}
    keys = [compute_circuit_key(space.decode(row["block"])) for row in search.history_]
    assert sorted(keys) == sorted(expected_keys)
    assert search.stop_reason_ == "exhausted"


def test_gate_cost_enters_fitness_and_removes_two_wire_gates(create_search, digits):
    search = create_search(gate_cost=1.0, n_particles=8, n_iterations=4).fit(*digits)
    for row in search.leaderboard_:
        assert row["block_two_wire_gates"] == sum(index >= 8 for index, _ in row["block"])
        assert row["fitness"] == row["loss"] + row["block_two_wire_gates"]
    assert search.leaderboard_[0]["block_two_wire_gates"] == 0


def test_pareto_front_matches_non_dominated_points(create_search, digits):
    search = create_search(method="random", early_dropping=False, n_iterations=9).fit(*digits)
    points = {(row["two_wire_gates"], row["accuracy"]) for row in search.leaderboard_}

    def is_dominated(point):
        gate_count, accuracy = point
        return any(
            other_gate_count <= gate_count and other_accuracy >= accuracy
            for other_gate_count, other_accuracy in points - {point}
        )

    expected = sorted(point for point in points if not is_dominated(point))
    assert [(row["two_wire_gates"], row["accuracy"]) for row in search.front_] == expected
    assert len(expected) > 1


def test_penalty_reduces_commutator_norm(create_search, digits):
    S = qp.matrix(qp.Z(2), wire_order=range(4))

    def compute_commutator_norm(strength):
        search = create_search(strength=strength, symmetry=S, steps=50, refit_steps=0).fit(*digits)
        ansatz = build_qcnn_circuit(search.best_block_, n_wires=4).ansatz
        W = qp.matrix(ansatz.queue, wire_order=range(4))(search.best_estimator_.weights_)
        return np.linalg.norm(S @ W - W @ S)

    assert compute_commutator_norm(2.0) < compute_commutator_norm(0.0) / 2


@pytest.mark.parametrize("n_wires", [5, 12])
def test_qnode_matches_decisions_at_other_widths(create_search, digits, n_wires):
    X, y = digits
    search = create_search(n_wires=n_wires, n_iterations=0, n_particles=2, batch_size=4)
    model = search.fit(X[:20], y[:20]).best_estimator_
    outputs = search.to_qnode()(model.prepare(X[:2]), model.weights_)
    expected = search.decision_function(X[:2])
    np.testing.assert_allclose(model.scale_ * outputs + model.offset_, expected, atol=1e-9)


def test_dataframe_and_string_labels_match_arrays(create_search, get_results):
    X, y = load_iris(return_X_y=True)
    frame = pd.DataFrame(X, columns=list("abcd"))
    labels = np.array(["x", "y", "z"])
    array_search = create_search().fit(X, y)
    frame_search = create_search().fit(frame, pd.Series(labels[y]))
    assert get_results(frame_search) == get_results(array_search)
    np.testing.assert_array_equal(frame_search.predict(frame), labels[array_search.predict(X)])
    assert len(pd.DataFrame(frame_search.history_)) == 12


def test_cross_validation(create_search, digits):
    assert cross_val_score(create_search(steps=50), *digits, cv=2).min() > 0.7


@pytest.fixture
def inject_nan(monkeypatch):
    """A function that makes the simulator return NaN if a predicate on the gate names holds."""

    def patch_simulator(should_fail):
        original_create_model = BuiltinTrainable.create_model

        def create_model(circuit, execution):
            model = original_create_model(circuit, execution)
            if should_fail({gate.name for gate in circuit.description.ansatz.gates}):
                model.diagonals = model.diagonals * np.nan
            return model

        monkeypatch.setattr(BuiltinTrainable, "create_model", create_model)

    return patch_simulator


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_failed_candidates_recorded_and_search_continues(create_search, digits, inject_nan, preset):
    inject_nan(lambda gate_names: "RY" in gate_names)
    with pytest.warns(FitFailedWarning, match="NaN"):
        search = create_search(preset=preset, n_particles=8).fit(*digits)
    for row in search.history_:
        has_ry = "RY" in describe_block(row["block"]).replace("CRY", "")
        reports_nan = row["reason"] is not None and "NaN" in row["reason"]
        assert (row["fitness"] is None) == has_ry
        assert reports_nan == has_ry
    assert len(search.history_) == 24


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_search_without_valid_candidate_raises(create_search, digits, inject_nan, preset):
    inject_nan(lambda gate_names: True)
    search = create_search(preset=preset)
    with pytest.raises(ValueError, match=r"No candidate was valid.*NaN"):
        search.fit(*digits)
    with pytest.raises(NotFittedError):
        search.predict(digits[0])


@pytest.mark.parametrize(
    "setting",
    [
        {"n_gates": 0},
        {"n_gates": 10**6},
        {"rotation_bias": 0},
        {"method": "genetic"},
        {"preset": "best"},
        {"n_particles": 0},
        {"n_iterations": -1},
        {"steps": 2.5},
        {"scoring": "f1"},
        {"gate_cost": -1},
        {"validation_fraction": 1},
        {"time_limit": "soon"},
        {"early_dropping": "no"},
        {"n_wires": 1},
        {"encoding": "basis"},
        {"strength": np.nan},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_invalid_setting_raises_with_name(create_search, digits, setting):
    with pytest.raises(ValueError, match=f"`{next(iter(setting))}`"):
        create_search(**setting).fit(*digits)


def test_invalid_data_raises(create_search, digits):
    X, y = digits
    with pytest.raises(ValueError, match="class 7 has 1 sample"):
        create_search().fit(X, [7, *y[1:]])
    with pytest.raises(ValueError, match="labels hold 6"):
        create_search().fit(X, y, X_val=X, y_val=np.where(y == 5, 6, 3))
    with pytest.raises(ValueError, match="Pass both"):
        create_search().fit(X, y, X_val=X)
    X = X.copy()
    X[17] = 0
    with pytest.raises(ValueError, match="row 17"):
        create_search().fit(X, y)


def test_progress_bar_shows_best_score(create_search, digits, capsys):
    search = create_search(progress=True).fit(*digits)
    assert f"best score={search.history_[-1]['best_accuracy']:.3g}" in capsys.readouterr().err
