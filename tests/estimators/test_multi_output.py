"""Multiclass classification with one circuit, and regression."""

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score

import pennylane_symreg as sr

X = np.random.default_rng(0).normal(size=(24, 3))
LABELS = X.argmax(axis=1)
TARGETS = np.column_stack([X[:, 0] + X[:, 1], X[:, 2] ** 2])
MEASUREMENTS = {
    "values": lambda: [qp.expval(qp.Z(0)), qp.expval(qp.X(1)), qp.expval(qp.Z(0) @ qp.Z(2))],
    "probs": lambda: qp.probs([2, 0]),
    "all probs": lambda: qp.probs(),
    "two probs": lambda: (qp.probs(0), qp.probs(1)),
    "both": lambda: (qp.expval(qp.Z(1)), qp.probs([0, 1])),
}

parametrize_classifiers = pytest.mark.parametrize(
    "model_class", [sr.QNNClassifier, sr.QCNNClassifier]
)
parametrize_regressors = pytest.mark.parametrize("model_class", [sr.QNNRegressor, sr.QCNNRegressor])
parametrize_measurements = pytest.mark.parametrize(
    "measure", MEASUREMENTS.values(), ids=MEASUREMENTS
)


def create_user_circuit_model(model_class, measure, **params):
    """Return a `model_class` whose circuit returns the measurements `measure()`."""

    @qp.qnode(qp.device("default.qubit", wires=3))
    def circuit(x, w):
        qp.AngleEmbedding(x, range(3), "Y")
        qp.StronglyEntanglingLayers(w, range(3))
        return measure()

    return model_class(circuit=circuit, weight_shapes=(1, 3, 3), random_state=0, **params)


def apply_head(model, qnode_result):
    """Return the decisions of `model` for the `qnode_result` of one or more measurements."""
    if not isinstance(qnode_result, list | tuple):
        qnode_result = [qnode_result]
    return np.column_stack(qnode_result) @ model.scale_ + model.offset_


@parametrize_classifiers
def test_single_circuit_classifies_all_classes(model_class):
    pixels, labels = load_digits(n_class=5, return_X_y=True)
    images = pixels.reshape(-1, 8, 8)
    callback_models = []
    model = model_class(
        steps=200, random_state=0, callbacks=lambda model, _: callback_models.append(model)
    )
    model.fit(images[::2], labels[::2])
    assert model.score(images[1::2], labels[1::2]) > 0.85
    assert all(callback_model is model for callback_model in callback_models)

    outputs = model.to_qnode("default.qubit")(model.prepare(images[:4]), model.weights_)
    expected = outputs @ model.scale_ + model.offset_
    np.testing.assert_allclose(model.decision_function(images[:4]), expected, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(images[:4]), softmax(expected, axis=1))
    assert model.n_parameters_ == model.weights_.size + model.scale_.size


def test_ten_class_qcnn_has_288_parameters():
    images = np.random.default_rng(0).random((20, 16, 16))
    model = sr.QCNNClassifier(steps=0).fit(images, np.arange(20) % 10)
    assert model.n_parameters_ == (8 + 4) * 10 + 4 * 2 + 16 * 10


@pytest.mark.parametrize("strength", [0, 0.3])
@pytest.mark.parametrize("batch_size", [8, None])
@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
def test_device_training_matches_simulator(device, batch_size, strength):
    model = sr.QNNClassifier(steps=4, batch_size=batch_size, strength=strength, random_state=0)
    device_model = clone(model).set_params(device=device).fit(X, LABELS)
    model.fit(X, LABELS)
    np.testing.assert_allclose(device_model.weights_, model.weights_, atol=1e-6)
    np.testing.assert_allclose(device_model.scale_, model.scale_, atol=1e-6)


def test_lightning_differentiates_probabilities_without_shifted_circuits():
    device = qp.device("lightning.qubit", wires=3)
    with qp.Tracker(device) as tracker:
        sr.QNNClassifier(steps=1, device=device).fit(X, LABELS)
    assert tracker.totals["executions"] == len(X)


@pytest.mark.parametrize(
    "execution_params", [{}, {"diff_method": "parameter-shift"}, {"device": "lightning.qubit"}]
)
@parametrize_measurements
def test_step_follows_cross_entropy_gradient(measure, execution_params):
    learning_rate = 1e-3
    model = create_user_circuit_model(sr.QNNClassifier, measure, **execution_params)
    model.set_params(strength=0, optimizer="gd", learning_rate=learning_rate)
    initial_model = clone(model).set_params(steps=0).fit(X, LABELS)
    model.set_params(steps=1).fit(X, LABELS)
    initial_weights = initial_model.weights_

    def compute_loss(weights):
        decisions = apply_head(initial_model, model.circuit(X, weights))
        return log_loss(LABELS, softmax(decisions, axis=1))

    direction = np.random.default_rng(0).normal(size=(1, 3, 3))
    forward_loss = compute_loss(initial_weights + 1e-6 * direction)
    backward_loss = compute_loss(initial_weights - 1e-6 * direction)
    derivative = np.vdot(initial_weights - model.weights_, direction) / learning_rate
    assert derivative == pytest.approx((forward_loss - backward_loss) / 2e-6, abs=1e-7)
    assert model.history_["loss"][0] == pytest.approx(compute_loss(initial_weights))


@parametrize_measurements
def test_multi_output_decisions_match_qnode(measure, tmp_path):
    model = create_user_circuit_model(sr.QNNClassifier, measure, steps=3).fit(X, LABELS)
    expected = apply_head(model, model.circuit(X, model.weights_))
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-9)

    lightning_result = model.to_qnode("lightning.qubit")(X, model.weights_)
    np.testing.assert_allclose(apply_head(model, lightning_result), expected, atol=1e-9)

    model.save(tmp_path / "model.npz")
    loaded_model = sr.load(tmp_path / "model.npz", circuit=model.circuit)
    np.testing.assert_allclose(loaded_model.decision_function(X), expected, atol=1e-9)


@parametrize_measurements
def test_standard_errors_include_output_correlation(measure):
    repeat_count = 500
    model = create_user_circuit_model(sr.QNNRegressor, measure, steps=5).fit(X, TARGETS)
    exact_prediction = model.predict(X[:1])
    model.set_params(device="symreg.qubit", shots=100)
    predictions, errors = model.predict(X[:1].repeat(repeat_count, axis=0), return_std=True)
    mean_errors = errors.mean(axis=0)
    np.testing.assert_allclose(predictions.std(axis=0), mean_errors, rtol=0.1)
    bias = np.abs(predictions.mean(axis=0) - exact_prediction)
    assert np.all(bias < 4 * mean_errors / repeat_count**0.5)


def test_single_output_circuit_trains_one_model_per_class_or_target():
    def fit_model(model_class, y):
        return create_user_circuit_model(model_class, lambda: qp.expval(qp.Z(0)), steps=2).fit(X, y)

    assert len(fit_model(sr.QNNClassifier, LABELS).estimators_) == 3
    two_target_model = fit_model(sr.QNNRegressor, TARGETS)
    single_target_model = fit_model(sr.QNNRegressor, TARGETS[:, 1])
    np.testing.assert_allclose(two_target_model.predict(X)[:, 1], single_target_model.predict(X))


@parametrize_classifiers
def test_paper_preset_uses_one_vs_rest(model_class):
    assert len(model_class(preset="paper", steps=1).fit(X, LABELS).estimators_) == 3


def test_checkpoint_rejects_changed_multi_class(tmp_path):
    model = sr.QNNClassifier(steps=1, multi_class="ovr", checkpoint=tmp_path, random_state=0)
    model.fit(X, LABELS)
    with pytest.raises(sr.errors.CheckpointError, match="multi_class"):
        model.set_params(multi_class="auto").fit(X, LABELS)


@parametrize_classifiers
def test_one_hot_label_error_suggests_argmax(model_class):
    with pytest.raises(ValueError, match="argmax"):
        model_class().fit(X, np.eye(3)[LABELS])


@pytest.mark.parametrize("enforce", ["twirl", "outputs", "augment"])
def test_multiclass_model_enforces_group(enforce):
    samples, labels = load_iris(return_X_y=True)
    permutation = [1, 0, 2, 3]

    def compute_invariance_error(model):
        model.fit(samples, labels)
        permuted_decisions = model.decision_function(samples[:, permutation])
        return np.abs(permuted_decisions - model.decision_function(samples)).mean()

    group = sr.FeatureGroup([permutation])
    error = compute_invariance_error(
        sr.QNNClassifier(symmetry=group, enforce=enforce, random_state=0)
    )
    if enforce == "twirl":
        assert error < 1e-9
    else:
        assert error < compute_invariance_error(sr.QNNClassifier(random_state=0)) / 2


@parametrize_regressors
def test_diabetes_score_approaches_ridge(model_class):
    samples, targets = load_diabetes(return_X_y=True)
    folds = KFold(4, shuffle=True, random_state=0)
    ridge_score = cross_val_score(RidgeCV(), samples, targets, cv=folds).mean()
    score = cross_val_score(model_class(random_state=0), samples, targets, cv=folds).mean()
    assert score > ridge_score - 0.05


def test_regressor_fits_sine_curve():
    x = np.linspace(-3, 3, 80)[:, None]
    assert sr.QNNRegressor(random_state=0).fit(x, np.sin(x)).score(x, np.sin(x)) > 0.98


@parametrize_regressors
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_target_units_do_not_affect_fit(model_class, unit):
    units = [unit, 3]
    model = model_class(steps=20, random_state=0).fit(X, TARGETS)
    rescaled_model = clone(model).fit(X, pd.DataFrame((TARGETS + 1000) * units))
    predictions = rescaled_model.predict(X) / units - 1000
    np.testing.assert_allclose(predictions, model.predict(X), atol=1e-6)


@parametrize_regressors
@pytest.mark.parametrize("y", [TARGETS, TARGETS[:, :1], TARGETS[:, 0]])
def test_predictions_match_target_shape_and_units(model_class, y, tmp_path):
    model = model_class(steps=6, random_state=0).fit(X, y)
    outputs = model.to_qnode("default.qubit")(model.prepare(X), model.weights_)
    expected = (outputs @ model.scale_ + model.offset_).reshape(y.shape)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-9, strict=True)

    half_trained_model = clone(model).set_params(steps=3, warm_start=True).fit(X, y)
    half_trained_model.save(tmp_path / "model.npz")
    continued_model = sr.load(tmp_path / "model.npz").fit(X, y)
    np.testing.assert_allclose(continued_model.predict(X), expected)


@parametrize_regressors
@pytest.mark.parametrize("value", [0.0, 7.5])
def test_regressor_predicts_constant_target(model_class, value):
    model = model_class(steps=5).fit(X, np.full(len(X), value))
    np.testing.assert_allclose(model.predict(X), value, atol=1e-6)


@parametrize_regressors
def test_label_flipping_map_negates_target(model_class):
    group = sr.FeatureGroup([np.negative], flips_label=[True])
    model = model_class(symmetry=group, random_state=0).fit(X + 1, 50 * (X[:, 0] + 1))
    np.testing.assert_allclose(model.predict(-X), -model.predict(X), atol=1e-9)
    assert model.score(X, 50 * X[:, 0]) > 0.9


def test_targets_veto_input_symmetry():
    samples = np.random.default_rng(0).normal(size=(400, 3))
    model = sr.QNNRegressor(symmetry="discover", n_wires=3, steps=0, random_state=0)
    assert model.fit(samples, samples.sum(axis=1)).group_.order in (3, 6)
    with pytest.warns(sr.errors.SymmetryWarning, match="vetoed"):
        assert model.fit(samples, samples @ [3, -2, 1]).group_ is None


def test_return_std_preserves_readout_noise_and_supports_plan():
    bit_flip = qp.noise.partial_wires(qp.BitFlip, 0.2)
    noise_model = qp.NoiseModel({}, meas_map={qp.noise.meas_eq(qp.probs): bit_flip})
    device = qp.add_noise(qp.device("default.mixed", wires=3, seed=0), noise_model)
    model = sr.QNNClassifier(steps=30, random_state=0).fit(X, LABELS)
    exact_decisions = model.set_params(device=device).decision_function(X[:4])
    decisions, errors = model.set_params(shots=5000).decision_function(X[:4], return_std=True)
    assert np.all(np.abs(decisions - exact_decisions) < 4 * errors)

    model.set_params(device=qp.device("default.qubit"))
    assert sr.plan(model.decision_function, X, return_std=True).circuits == len(X)


def test_warm_start_uses_edited_scale_of_tiny_targets():
    samples = np.random.default_rng(0).normal(size=(20, 2))
    targets = 1e-18 * samples[:, 0]
    model = sr.QNNRegressor(n_wires=2, steps=5, random_state=0).fit(samples, targets)
    model.scale_ = 2 * model.scale_
    expected = model.predict(samples)

    model.set_params(warm_start=True, steps=0).fit(samples, targets)

    np.testing.assert_allclose(model.predict(samples), expected, rtol=1e-9)
