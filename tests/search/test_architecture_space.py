"""Searches over the wiring and over a block for each layer, as under `preset="accurate"`."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pennylane as qp
import pytest
from sklearn.datasets import load_iris

import pennylane_symreg as sr

IRIS = load_iris(return_X_y=True)


@pytest.fixture
def create_accurate_search(create_search):
    return partial(create_search, preset="accurate")


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "accurate"},
        {"preset": "accurate", "symmetry": "reversal", "n_readout_wires": 3},
        {"preset": "accurate", "multi_class": "ovr", "n_readout_wires": 2},
        {"pooling": [qp.CZ], "share_weights": True},
    ],
)
def test_winner_matches_qnode_and_exported_script(create_search, split_in_half, settings):
    X, y = IRIS
    data = split_in_half(X, y)
    search = create_search(**settings).fit(**data)
    assert search.best_score_ == search.score(data["X_val"], data["y_val"])

    script = {}
    exec(search.export(), script)
    samples = X[::30]
    expected_decisions = search.decision_function(samples)
    np.testing.assert_allclose(script["decision_function"](samples), expected_decisions)

    model = search.best_estimator_
    weights = getattr(model, "estimators_", [model])[0].weights_
    inputs = model.prepare(samples)
    qnode_outputs = sr.qcnn_qnode(**search.best_params_)(inputs, weights)
    np.testing.assert_allclose(qnode_outputs, script["circuit"](inputs, weights), atol=1e-12)

    for plot_name in ("convergence", "particles", "front", "block", "circuit"):
        assert getattr(sr.plots, f"plot_{plot_name}")(search).has_data()
    plt.close("all")


def test_wiring_and_layer_blocks_vary(create_accurate_search, digits):
    history = create_accurate_search(n_particles=40, n_iterations=0, steps=1).fit(*digits).history_
    for name in ("pooling", "share_weights", "n_readout_wires"):
        assert len({row[name] for row in history}) > 1
    assert any(len(set(row["block"])) > 1 for row in history)


def test_candidates_respect_size_limits(create_accurate_search):
    X, y = IRIS
    search = create_accurate_search(max_parameters=30, max_two_wire_gates=6, n_particles=8)
    search.fit(X, y)
    assert max(row["n_parameters"] for row in search.history_) <= 30
    assert max(row["two_wire_gates"] for row in search.history_) <= 6

    model = search.best_estimator_
    best_row = search.leaderboard_[0]
    assert best_row["n_parameters"] == model.weights_.size + model.scale_.size
    sample = model.prepare(np.ones_like(X[:1]))[0]
    tape = qp.workflow.construct_tape(search.to_qnode(), level=0)(sample, model.weights_)
    gates = tape.operations[1:]  # Skips the encoding.
    assert best_row["two_wire_gates"] == sum(len(gate.wires) == 2 for gate in gates)

    with pytest.raises(ValueError, match="head and the pooling alone"):
        create_accurate_search(max_parameters=11).fit(X, y)


def test_pareto_front_uses_gate_and_parameter_counts(create_accurate_search, digits):
    def collect_points(table):
        return {(row["two_wire_gates"], row["n_parameters"], -row["score"]) for row in table}

    search = create_accurate_search(early_dropping=False, n_particles=10).fit(*digits)
    points = collect_points(search.leaderboard_)

    def is_dominated(point):
        return any(np.less_equal(other, point).all() for other in points - {point})

    expected = {point for point in points if not is_dominated(point)}
    assert collect_points(search.front_) == expected


def test_parallel_resume_matches_serial_run(create_accurate_search, get_results, tmp_path):
    options = {"gates": [qp.RZ, qp.SX, qp.CZ, qp.Rot], "scoring": "f1_macro"}
    create_accurate_search(n_iterations=1, checkpoint=tmp_path, **options).fit(*IRIS)
    resumed = create_accurate_search(checkpoint=tmp_path, n_jobs=2, **options).fit(*IRIS)
    expected = create_accurate_search(**options).fit(*IRIS)
    assert get_results(resumed) == get_results(expected)


def test_plan_bounds_executions(create_accurate_search):
    X, y = IRIS
    device = qp.device("symreg.qubit")
    search = create_accurate_search(
        n_gates=2,
        n_particles=2,
        n_iterations=0,
        steps=1,
        refit_steps=1,
        batch_size=1,
        device=device,
        shots=10,
    )
    plan = sr.plan(search.fit, X[::15], y[::15])
    with qp.Tracker(device) as tracker:
        search.fit(X[::15], y[::15])
    assert 0 < tracker.totals["executions"] <= plan.circuits


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_twirled_score_with_mixed_readouts(create_accurate_search, split_in_half, digits, task):
    data = split_in_half(*digits)
    search = create_accurate_search(
        symmetry="rotations", task=task, n_particles=16, pooling=[qp.CRY]
    )
    search.fit(**data)
    assert {row["n_readout_wires"] for row in search.leaderboard_} > {1, 4}
    assert search.best_score_ == pytest.approx(search.score(data["X_val"], data["y_val"]))
    assert "CRY(0,1)" in str(search.leaderboard_)
