import ast
import runpy

import numpy as np
import pennylane as qp
import pytest
from sklearn.datasets import load_iris, load_wine

import pennylane_symreg as sr
from pennylane_symreg.errors import BudgetExceededError

SMALL_DEVICE_SETTINGS = {
    "n_wires": 2,
    "encoding": "angle",
    "n_gates": 2,
    "steps": 5,
    "batch_size": 1,
    "shots": 10,
}


@pytest.fixture(scope="module")
def iris_subset():
    """Twenty samples of two Iris classes."""
    X, y = load_iris(return_X_y=True)
    return X[50::5], y[50::5]


def run_exported_script(search, tmp_path):
    """Export `search`, check the imports of the script, and return its globals."""
    script = search.export(tmp_path / "winner.py")
    imports = [
        node
        for node in ast.walk(ast.parse(script))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert [alias.name for node in imports for alias in node.names] == ["numpy", "pennylane"]
    return runpy.run_path(tmp_path / "winner.py")


@pytest.mark.parametrize("encoding", ["amplitude", "angle", "dense_angle", "tree"])
@pytest.mark.parametrize("data_kind", ["colour images", "table"])
def test_exported_script_matches_search(create_search, tmp_path, encoding, data_kind):
    X, y = load_wine(return_X_y=True)
    if data_kind == "colour images":
        X = np.random.default_rng(0).integers(256, size=(20, 7, 19, 3))
        y = np.arange(20) % 2
    search = create_search(encoding=encoding, n_wires=5, n_iterations=0).fit(X, y)
    script = run_exported_script(search, tmp_path)
    samples = X[:: len(X) // 4]
    np.testing.assert_allclose(
        script["decision_function"](samples), search.decision_function(samples), atol=1e-9
    )
    np.testing.assert_array_equal(script["predict"](samples), search.predict(samples))


def test_exported_labels_escaped(create_search, tmp_path):
    labels = np.array(['"""); raise SystemExit #', "{scale}\n'é' " * 20], dtype=object)
    X = np.random.default_rng(0).random((20, 16))
    search = create_search(preset="paper", preprocess=None).fit(X, labels[np.arange(20) % 2])
    assert (
        run_exported_script(search, tmp_path)["predict"](X).tolist() == search.predict(X).tolist()
    )


def test_rerank_on_exact_device_matches_validation_scores(create_search, iris_subset):
    X, y = iris_subset
    search = create_search(encoding="angle", early_dropping=False).fit(X + 0.1, y, X_val=X, y_val=y)
    table = search.rerank(X, y, device="default.qubit", n_finalists=3)
    expected = {row["block"]: row["accuracy"] for row in search.leaderboard_[:3] + search.front_}
    assert {row["block"]: row["accuracy"] for row in table} == expected
    assert search.best_score_ == max(expected.values()) == search.score(X, y)


def test_rerank_with_gate_noise_selects_fewer_two_wire_gates(create_search, iris_subset):
    X, y = iris_subset
    search = create_search(
        encoding="angle", method="random", n_iterations=7, early_dropping=False, steps=40
    )
    search.fit(X + 0.1, y, X_val=X, y_val=y)
    noiseless_best_row = search.leaderboard_[0]
    is_two_wire = qp.BooleanFn(lambda op: op.name in ("CNOT", "CY", "CZ", "CRX", "CRY", "CRZ"))

    def damp_target_wire(op, **_):
        return qp.AmplitudeDamping(0.1, op.wires[1])

    noise = qp.NoiseModel({is_two_wire: damp_target_wire})
    device = qp.add_noise(qp.device("default.mixed", wires=4), noise)
    table = search.rerank(X, y, device=device)
    assert table[0]["two_wire_gates"] < noiseless_best_row["two_wire_gates"]
    assert search.best_block_ == table[0]["block"]
    assert search.best_estimator_.device is device
    assert search.score(X, y) == table[0]["accuracy"] == max(row["accuracy"] for row in table)


def test_set_params_updates_best_estimator_device(create_search, iris_subset):
    X, y = iris_subset
    device = qp.device("default.qubit", seed=0)
    search = create_search(encoding="angle").fit(X, y).set_params(device=device, shots=10)
    with qp.Tracker(device) as tracker:
        search.predict(X)
    assert tracker.totals["shots"] == 10 * len(X)


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_plan_bounds_search_without_submitting(create_search, iris_subset, preset):
    device = qp.device("default.qubit", seed=0)
    search = create_search(
        preset=preset, device=device, n_iterations=1, refit_steps=1, **SMALL_DEVICE_SETTINGS
    )
    with qp.Tracker(device) as tracker:
        plan = sr.plan(search.fit, *iris_subset)
        assert not tracker.totals
        assert not hasattr(search, "best_estimator_")
        search.fit(*iris_subset)
    assert plan.upper_bound
    assert plan.circuits / 4 < tracker.totals["executions"] <= plan.circuits
    assert tracker.totals["shots"] <= plan.shots
    assert tracker.totals["batches"] <= plan.submissions


def test_plan_matches_rerank_executions(create_search, iris_subset):
    device = qp.device("default.qubit", seed=0)
    search = create_search(encoding="angle").fit(*iris_subset)
    plan = sr.plan(search.rerank, *iris_subset, device=device, shots=10)
    assert search.best_estimator_.device is None
    with qp.Tracker(device) as tracker:
        search.rerank(*iris_subset, device=device, shots=10)
    assert plan.circuits == tracker.totals["executions"]


def test_budget_stops_search_and_rejects_workers(create_search, iris_subset):
    with pytest.raises(BudgetExceededError), sr.budget(circuits=30):
        create_search(device="default.qubit", **SMALL_DEVICE_SETTINGS).fit(*iris_subset)
    with pytest.raises(RuntimeError, match="n_jobs=1"), sr.budget(circuits=10**6):
        create_search(device="default.qubit", n_jobs=2, **SMALL_DEVICE_SETTINGS).fit(*iris_subset)


def test_sampled_decisions_return_standard_errors(create_search, digits):
    X, y = digits
    search = create_search().fit(X, y)
    exact_values = search.decision_function(X[:5])
    values, errors = search.set_params(shots=400).decision_function(X[:5], return_std=True)
    assert (np.abs(values - exact_values) < 5 * errors).all()
    assert (errors < 1.01 * abs(search.best_estimator_.scale_) / 20).all()


@pytest.mark.parametrize("settings", [{}, {"pooling": "none"}, {"n_readout_wires": 2}])
def test_tables_count_gates_of_whole_circuit(create_search, iris_subset, settings):
    search = create_search(n_wires=5, encoding="angle", **settings).fit(*iris_subset)
    table = search.rerank(*iris_subset, device="symreg.qubit")
    for row in [*search.history_, *search.leaderboard_, *search.front_, *table]:
        qcnn_arguments = search.best_params_ | {"block": row["block"]}
        qnode = sr.qcnn_qnode(**qcnn_arguments, encoding="angle", device="default.qubit")
        model = sr.QCNNClassifier(row["block"], n_wires=5, encoding="angle", **settings)
        weights = model.set_params(steps=0).fit(*iris_subset).weights_
        tape = qp.workflow.construct_tape(qnode)(np.zeros(5), weights)
        assert row["two_wire_gates"] == sum(len(op.wires) == 2 for op in tape.operations)


def test_search_delegates_to_best_estimator(create_search, iris_subset):
    X, _ = iris_subset
    search = create_search(task="regression", encoding="angle").fit(X, X[:, 0])
    model = search.best_estimator_
    outputs = search.to_qnode("default.qubit")(search.prepare(X), search.weights_)
    values, errors = search.predict(X, return_std=True)
    np.testing.assert_allclose(values, np.dot(outputs, model.scale_) + model.offset_)
    np.testing.assert_array_equal(errors, np.zeros(len(X)))
    np.testing.assert_array_equal(search.qasm_inputs(X), model.qasm_inputs(X))
