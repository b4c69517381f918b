"""Training on devices, warm_start starts, and resuming from checkpoints."""

import subprocess
import sys

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import pennylane_symreg as sr
from pennylane_symreg import QCNNClassifier, QNNClassifier
from pennylane_symreg.errors import BudgetExceededError, CheckpointError

X = np.random.default_rng(0).normal(size=(12, 2))
y = (X[:, 0] > 0).astype(int)
MULTICLASS_LABELS = np.arange(12) % 3
SMALL_MODEL_PARAMS = {"depth": 1, "batch_size": 2, "random_state": 0}


class FailingDevice(qp.devices.DefaultQubit):
    """A device that raises `error_type` on call number `failing_call` of `execute`."""

    def __init__(self, failing_call, error_type=RuntimeError):
        super().__init__()
        self.call_count = 0
        self.failing_call = failing_call
        self.error_type = error_type

    def execute(self, *args, **kwargs):
        self.call_count += 1
        if self.call_count == self.failing_call:
            raise self.error_type
        return super().execute(*args, **kwargs)


@pytest.mark.parametrize(
    "model", [QNNClassifier(strength=0.3), QCNNClassifier("hkp5", n_wires=3, strength=0.3)]
)
def test_lightning_adjoint_matches_simulator(model):
    model = clone(model).set_params(steps=20, batch_size=3, random_state=0)
    device = qp.device("lightning.qubit", wires=3)
    with qp.Tracker(device) as tracker:
        lightning_model = clone(model).set_params(device=device).fit(X, y)
    np.testing.assert_allclose(lightning_model.weights_, model.fit(X, y).weights_, atol=1e-6)
    assert tracker.totals["executions"] == 20 * 3


def test_parameter_shift_matches_simulator():
    model = QNNClassifier(steps=4, **SMALL_MODEL_PARAMS)
    shift_model = clone(model).set_params(diff_method="parameter-shift").fit(X, y)
    np.testing.assert_allclose(shift_model.weights_, model.fit(X, y).weights_, atol=1e-6)


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_standard_errors_match_sampled_decisions(multi_class):
    model = QNNClassifier(steps=20, multi_class=multi_class, random_state=0)
    model.fit(X, MULTICLASS_LABELS)
    exact_decisions, exact_errors = model.decision_function(X[:1], return_std=True)
    assert not exact_errors.any()

    repeat_count = 100
    model.set_params(device=qp.device("default.qubit", wires=["a", "b"], seed=0), shots=200)
    decisions, errors = model.decision_function(X[:1].repeat(repeat_count, axis=0), return_std=True)
    mean_errors = errors.mean(axis=0)
    np.testing.assert_allclose(decisions.std(axis=0), mean_errors, rtol=0.25)
    bias = np.abs(decisions.mean(axis=0) - exact_decisions)
    assert np.all(bias < 4 * mean_errors / repeat_count**0.5)
    if multi_class == "ovr":
        assert model.estimators_[0].device is model.device


def test_clones_share_device():
    device = qp.device("default.qubit")
    model = QNNClassifier(steps=2, optimizer="spsa", device=device, shots=10, **SMALL_MODEL_PARAMS)
    with qp.Tracker(device) as tracker:
        cross_val_score(model, X, y, cv=2)
    assert tracker.totals["executions"] == 2 * (2 * 2 * 2 + 6)


@pytest.mark.parametrize("labels", [y, MULTICLASS_LABELS])
def test_warm_start_matches_uninterrupted_fit(labels):
    reference = QNNClassifier(steps=10, **SMALL_MODEL_PARAMS).fit(X, labels)
    model = QNNClassifier(steps=5, warm_start=True, **SMALL_MODEL_PARAMS)
    model.fit(X, labels)
    model.fit(X, labels)
    np.testing.assert_array_equal(model.decision_function(X), reference.decision_function(X))


def test_warm_start_with_spsa_and_shots_preserves_fitted_state():
    model = QNNClassifier(steps=50, random_state=0).fit(X, y)
    original_weights = model.weights_
    original_features = model.prepare(X)
    original_symmetry = model.symmetry_[0].matrix()
    model.set_params(warm_start=True, optimizer="spsa", shots=500, steps=3).fit(X[:8], y[:8])
    assert 0 < np.abs(model.weights_ - original_weights).max() < 0.3
    assert len(model.history_["loss"]) == 53
    np.testing.assert_array_equal(model.prepare(X), original_features)
    np.testing.assert_array_equal(model.symmetry_[0].matrix(), original_symmetry)


@pytest.mark.parametrize(
    ("params", "labels", "message"), [({"depth": 3}, y, "another circuit"), ({}, y + 1, "classes")]
)
def test_warm_start_rejects_changed_circuit_or_classes(params, labels, message):
    model = QNNClassifier(steps=1, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X, labels)


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("warm_start", [False, True])
def test_failed_fit_preserves_last_step_and_resumes(tmp_path, error_type, warm_start):
    def create_model(steps, **params):
        model = QNNClassifier(steps=2, optimizer="spsa", **SMALL_MODEL_PARAMS)
        if warm_start:
            model.fit(X, y)
        return model.set_params(steps=steps, warm_start=warm_start, **params)

    device = FailingDevice(failing_call=8, error_type=error_type)  # SPSA submits twice per step.
    model = create_model(steps=6, device=device, checkpoint=tmp_path)
    with pytest.raises(error_type):
        model.fit(X, y)
    three_step_model = create_model(steps=3).fit(X, y)
    np.testing.assert_allclose(model.weights_, three_step_model.weights_, atol=1e-12)

    model.fit(X, y)
    six_step_model = create_model(steps=6).fit(X, y)
    np.testing.assert_allclose(model.weights_, six_step_model.weights_, atol=1e-12)
    assert device.call_count == 8 + 3 * 2 - 1  # The first job of the failed step was cached.


def test_failure_before_first_step_leaves_model_unfitted():
    model = QNNClassifier(device=FailingDevice(failing_call=1))
    with pytest.raises(RuntimeError):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_budget_stops_fit_after_complete_step():
    device = qp.device("default.qubit")
    model = QNNClassifier(optimizer="spsa", device=device, shots=10, **SMALL_MODEL_PARAMS)
    with pytest.raises(BudgetExceededError), sr.budget(device, circuits=15):
        model.fit(X, y)
    assert len(model.history_["loss"]) == 3


def test_plan_counts_fit_without_side_effects(tmp_path):
    device = qp.device("default.qubit")
    model = QNNClassifier(
        steps=2, device=device, shots=10, checkpoint=tmp_path / "run", **SMALL_MODEL_PARAMS
    )
    cost = sr.plan(model.fit, X, MULTICLASS_LABELS)
    assert not hasattr(model, "classes_")
    assert not (tmp_path / "run").exists()
    with qp.Tracker(device) as tracker:
        model.fit(X, MULTICLASS_LABELS)
    assert cost.circuits == tracker.totals["executions"]


@pytest.mark.parametrize(("multi_class", "run_count"), [("auto", 2), ("ovr", 6)])
def test_multiclass_checkpoint_with_n_init_resumes_for_more_steps(tmp_path, multi_class, run_count):
    reference = QNNClassifier(multi_class=multi_class, n_init=2, steps=9, **SMALL_MODEL_PARAMS)
    clone(reference).set_params(steps=4, checkpoint=tmp_path).fit(X, MULTICLASS_LABELS)
    executed_steps = []
    resumed_model = clone(reference).set_params(
        checkpoint=tmp_path, callbacks=lambda _, step: executed_steps.append(step)
    )
    expected = reference.fit(X, MULTICLASS_LABELS).decision_function(X)
    resumed_model.fit(X, MULTICLASS_LABELS)
    np.testing.assert_array_equal(resumed_model.decision_function(X), expected)
    assert executed_steps == [5, 6, 7, 8, 9] * run_count


def test_warm_start_continues_finished_checkpoint(tmp_path):
    model = QNNClassifier(steps=3, warm_start=True, checkpoint=tmp_path, **SMALL_MODEL_PARAMS)
    expected = QNNClassifier(steps=6, **SMALL_MODEL_PARAMS).fit(X, y).weights_
    np.testing.assert_array_equal(model.fit(X, y).fit(X, y).weights_, expected)


@pytest.mark.parametrize(
    ("params", "samples", "message"),
    [
        ({"strength": 0.5}, X, "`strength`"),
        ({"depth": 2}, X, "`circuit`"),
        ({"shots": 10}, X, "`shots`"),
        ({"preprocess": None}, X, "`preprocess`"),
        ({"random_state": 1}, X, "`random_state`"),
        ({"steps": 2}, X, "already at step 3"),
        ({}, X[::-1], "other data"),
    ],
)
def test_checkpoint_rejects_changed_params_or_data(tmp_path, params, samples, message):
    model = QNNClassifier(steps=3, checkpoint=tmp_path, **SMALL_MODEL_PARAMS).fit(X, y)
    with pytest.raises(CheckpointError, match=message):
        model.set_params(**params).fit(samples, y)


def test_checkpoint_rejects_other_initial_weights(tmp_path):
    model = QNNClassifier(steps=3).fit(X, y)
    other_model = QNNClassifier(steps=3).fit(X, y)
    model.set_params(warm_start=True, checkpoint=tmp_path).fit(X, y)
    for warm_start in (True, False):
        with pytest.raises(CheckpointError, match="other weights"):
            other_model.set_params(warm_start=warm_start, checkpoint=tmp_path).fit(X, y)


def test_killed_fit_resumes_to_same_weights(tmp_path):
    script = f"""
import numpy as np, pennylane_symreg as sr
from pennylane_symreg.training import loop
loop._SAVE_SECONDS = loop._BAR_SECONDS = -1
def wait_at_step_5(model, step):
    if step == 5:
        input("ready\\n")
model = sr.QNNClassifier(steps=9, callbacks=wait_at_step_5, **{SMALL_MODEL_PARAMS!r})
model.set_params(checkpoint={str(tmp_path)!r})
model.fit(np.array({X.tolist()}), {y.tolist()})
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.kill()
    executed_steps = []
    reference = QNNClassifier(steps=9, **SMALL_MODEL_PARAMS)
    resumed_model = clone(reference).set_params(
        checkpoint=tmp_path, callbacks=lambda _, step: executed_steps.append(step)
    )
    np.testing.assert_array_equal(resumed_model.fit(X, y).weights_, reference.fit(X, y).weights_)
    assert executed_steps == [5, 6, 7, 8, 9]


def test_checkpoint_tolerates_preprocessing_rounding_error(tmp_path, monkeypatch):
    expected = QNNClassifier(steps=6, **SMALL_MODEL_PARAMS).fit(X, y).weights_
    QNNClassifier(steps=3, checkpoint=tmp_path, **SMALL_MODEL_PARAMS).fit(X, y)
    original_tanh = np.tanh
    monkeypatch.setattr(np, "tanh", lambda values: original_tanh(values) + 1e-15)

    resumed_model = QNNClassifier(steps=6, checkpoint=tmp_path, **SMALL_MODEL_PARAMS).fit(X, y)

    np.testing.assert_allclose(resumed_model.weights_, expected, atol=1e-6)


def test_warm_start_draws_new_shot_noise():
    # The weights are constant and every batch has all samples, so only shot noise changes the loss.
    model = QNNClassifier(1, steps=1, optimizer="gd", learning_rate=1e-12, random_state=0)
    model.set_params(shots=50, warm_start=True)
    for _ in range(3):
        model.fit(X, y)

    assert np.abs(np.diff(model.history_["loss"])).min() > 1e-6


def test_shots_accept_numpy_integer():
    samples = [[0.0], [0.2], [2.0], [2.2]]
    labels = [0, 0, 1, 1]
    reference = QNNClassifier(steps=2, shots=50, random_state=0).fit(samples, labels)
    model = QNNClassifier(steps=2, shots=np.int64(50), random_state=0).fit(samples, labels)
    np.testing.assert_array_equal(
        model.decision_function(samples), reference.decision_function(samples)
    )
