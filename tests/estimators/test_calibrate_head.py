"""`calibrate_head`, against the closed form of read-out noise and the simulator's moments."""

import copy
import pickle

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.estimators.common import compute_decisions

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 4))
X_NEW = RNG.normal(size=(6, 4))
BINARY_LABELS = X[:, 0] > 0
LABELS = np.arange(24) % 3
SETTINGS = {"n_wires": 2, "steps": 20, "random_state": 0, "progress": False}
HARDWARE_SETTINGS = SETTINGS | {"preset": "hardware"}


def create_damped_device(damping=0.3):
    """Return a device on which each <Z> becomes `(1 - damping) * <Z> + damping`."""
    return qp.noise.insert(qp.device("default.mixed"), qp.AmplitudeDamping, damping, position="end")


class BiasedDevice(qp.devices.DefaultQubit):
    """Distorts each expectation value. Unlike a transformed device, it can be pickled."""

    def execute(self, circuits, execution_config=None):
        return tuple(0.5 * value + 0.1 for value in super().execute(circuits, execution_config))


@qp.qnode(qp.device("default.qubit"))
def user_circuit(x, w):
    qp.AngleEmbedding(x[..., :2], range(2), "Y")
    qp.BasicEntanglerLayers(w, range(2), qp.RY)
    return qp.expval(qp.Z(0))


def create_user_model(circuit=user_circuit):
    options = {"weight_shapes": {"w": (1, 2)}, "strength": 0, "steps": 5, "random_state": 0}
    return sr.QNNClassifier(circuit=circuit, **options)


@pytest.fixture
def model():
    return sr.QNNClassifier(**SETTINGS).fit(X, BINARY_LABELS)


@pytest.mark.parametrize("labels", [BINARY_LABELS, LABELS], ids=["binary", "ovr"])
@pytest.mark.parametrize(
    "estimator",
    [sr.QNNClassifier(multi_class="ovr", **SETTINGS), create_user_model()],
    ids=["builtin", "user"],
)
def test_affine_noise_is_inverted_on_new_samples(estimator, labels):
    expected = estimator.set_params(device=None).fit(X, labels).decision_function(X_NEW)
    estimator.set_params(device=create_damped_device())
    assert np.abs(estimator.decision_function(X_NEW) - expected).max() > 0.1

    assert estimator.calibrate_head(X) is estimator

    np.testing.assert_allclose(estimator.decision_function(X_NEW), expected, atol=1e-9)
    for member in getattr(estimator, "estimators_", [estimator]):
        np.testing.assert_allclose(member.head_calibration_.gain, 1 / 0.7)


@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (sr.QNNClassifier(**HARDWARE_SETTINGS), LABELS),
        (sr.QCNNClassifier(symmetry="reversal", **HARDWARE_SETTINGS), BINARY_LABELS),
        (sr.QNNRegressor(**HARDWARE_SETTINGS), 100 * X[:, :2] + 5),
        (sr.QCNNRegressor(**HARDWARE_SETTINGS), X[:, 0]),
        (sr.QCNNSearch(n_particles=2, n_iterations=0, refit_steps=0, **HARDWARE_SETTINGS), LABELS),
    ],
)
def test_decisions_get_simulated_mean_and_variance(estimator, targets):
    expected = compute_decisions(estimator.fit(X, targets), X)

    assert estimator.set_params(device=create_damped_device()).calibrate_head(X) is estimator

    decisions = compute_decisions(estimator, X)
    assert decisions.shape == expected.shape
    np.testing.assert_allclose(decisions.mean(axis=0), expected.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(decisions.std(axis=0), expected.std(axis=0), atol=1e-9)


def test_calibration_applies_only_to_its_device(model):
    exact = model.decision_function(X_NEW)
    device = create_damped_device()
    other_device = create_damped_device(0.1)
    uncalibrated = model.set_params(device=other_device).decision_function(X_NEW)
    model.set_params(device=device).calibrate_head(X)

    for current_device, expected in [(other_device, uncalibrated), (None, exact), (device, exact)]:
        model.set_params(device=current_device)
        np.testing.assert_allclose(model.decision_function(X_NEW), expected, atol=1e-9)


def test_shot_noise_calibration_leaves_exact_simulator_unchanged(model):
    expected = model.decision_function(X_NEW)

    model.set_params(shots=3).calibrate_head(X).set_params(shots=None)

    np.testing.assert_array_equal(model.decision_function(X_NEW), expected)


def test_standard_errors_are_scaled_with_other_shots(model):
    model.set_params(device=create_damped_device(), shots=100_000)
    _, uncalibrated_errors = model.decision_function(X_NEW, return_std=True)

    model.set_params(shots=None).calibrate_head(X).set_params(shots=100_000)

    _, errors = model.decision_function(X_NEW, return_std=True)
    np.testing.assert_allclose(errors, uncalibrated_errors / 0.7, rtol=0.1)


def test_second_calibration_replaces_first(model):
    model.set_params(device=create_damped_device()).calibrate_head(X).calibrate_head(X_NEW)

    np.testing.assert_allclose(model.head_calibration_.gain, 1 / 0.7)


def test_label_flipping_symmetry_is_preserved():
    group = sr.FeatureGroup([[3, 2, 1, 0]], flips_label=[True])
    model = sr.QNNClassifier(symmetry=group, **HARDWARE_SETTINGS).fit(X, X[:, 0] > X[:, 3])

    model.set_params(device=create_damped_device()).calibrate_head(X)

    decisions = model.decision_function(X_NEW)
    np.testing.assert_allclose(model.decision_function(X_NEW[:, ::-1]), -decisions, atol=1e-9)


@pytest.mark.parametrize("method_name", ["fit", "partial_fit"])
def test_training_discards_calibration(model, method_name):
    device = create_damped_device()
    model.set_params(device=device).calibrate_head(X)

    getattr(model.set_params(device=None, warm_start=True), method_name)(X, BINARY_LABELS)

    expectations = (model.decision_function(X_NEW) - model.offset_) / model.scale_
    expected = (0.7 * expectations + 0.3) * model.scale_ + model.offset_
    np.testing.assert_allclose(model.set_params(device=device).decision_function(X_NEW), expected)


def test_copies_keep_calibration_and_files_omit_it(model, tmp_path):
    expected = model.decision_function(X_NEW)
    script = model.export()
    model.set_params(device=BiasedDevice()).calibrate_head(X)
    model.save(tmp_path / "model.npz")

    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(duplicate.decision_function(X_NEW), expected, atol=1e-9)
    assert not hasattr(sr.load(tmp_path / "model.npz"), "head_calibration_")
    assert model.export() == script
    assert b"BiasedDevice" not in pickle.dumps(model.set_params(device=None))


@pytest.mark.parametrize(
    "estimator", [sr.QNNClassifier(**SETTINGS), create_user_model()], ids=["builtin", "user"]
)
def test_plan_and_budget_count_only_device_circuits(estimator):
    estimator.fit(X, BINARY_LABELS).set_params(device=qp.device("default.qubit"), shots=50)

    cost = sr.plan(estimator.calibrate_head, X)
    with pytest.raises(sr.errors.BudgetExceededError), sr.budget(circuits=len(X) - 1):
        estimator.calibrate_head(X)
    assert not hasattr(estimator, "head_calibration_")
    with sr.budget(circuits=len(X)) as spent:
        estimator.calibrate_head(X)

    assert (cost.circuits, cost.shots) == (spent.circuits, spent.shots) == (len(X), 50 * len(X))


def test_device_of_user_qnode_is_calibrated():
    model = create_user_model(user_circuit.update(device=create_damped_device())).fit(
        X, BINARY_LABELS
    )

    decisions = model.calibrate_head(X).decision_function(X_NEW)

    expected = user_circuit(X_NEW, model.weights_) * model.scale_ + model.offset_
    np.testing.assert_allclose(decisions, expected, atol=1e-9)


@pytest.mark.parametrize("samples", [X[:1], X[[0, 0, 0]]])
def test_constant_samples_are_refused_before_submission(model, samples):
    model.set_params(device=create_damped_device())

    with sr.budget(circuits=0), pytest.raises(ValueError, match="without any variation"):
        model.calibrate_head(samples)


def test_constant_device_output_is_refused(model):
    with pytest.raises(ValueError, match="cannot be calibrated"):
        model.set_params(device=create_damped_device(1.0)).calibrate_head(X)


@pytest.mark.parametrize("prediction_shots", [5, 100_000])
def test_variance_matches_simulator_at_other_shots(model, prediction_shots):
    samples = np.random.default_rng(1).normal(size=(2000, 4))
    expected = model.decision_function(samples)

    model.set_params(shots=10).calibrate_head(samples).set_params(shots=prediction_shots)

    assert model.head_calibration_.gain < 0.85
    assert model.decision_function(samples).std() == pytest.approx(expected.std(), rel=0.08)
