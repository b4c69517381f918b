"""Training for a number of shots with `target_shots`, and estimating it with `shots_needed`."""

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import pennylane_symreg as sr
from pennylane_symreg.training.shot_noise import ShotNoise


@pytest.mark.parametrize(
    "shot_statistics", [None, ((1.0, 0.0, 1.0), (0.25, 0.5, 0.5), (2.0, 0.0, 2.0))]
)
def test_shot_noise_gradient_and_variance_match_draws(shot_statistics):
    rng = np.random.default_rng(0)
    noise = ShotNoise(shot_statistics, 10)
    outputs = rng.dirichlet([3, 3, 3], 2)
    cotangent = rng.normal(size=(8, 3))
    direction = np.array([[1, -2, 1], [0.5, 0.5, -1]])

    def perturb_outputs(values, n_pairs=2):
        return noise.perturb(values, np.random.default_rng(1), n_pairs)

    _, pullback = perturb_outputs(outputs)
    forward_outputs, _ = perturb_outputs(outputs + 1e-6 * direction)
    backward_outputs, _ = perturb_outputs(outputs - 1e-6 * direction)
    expected_derivative = np.vdot(forward_outputs - backward_outputs, cotangent) / 2e-6
    assert np.vdot(pullback(cotangent), direction) == pytest.approx(expected_derivative)

    matrix = rng.normal(size=(3, 2))
    noisy_outputs, _ = perturb_outputs(outputs, n_pairs=20_000)
    empirical_variance = (noisy_outputs @ matrix).reshape(-1, 2, 2).var(axis=0)
    np.testing.assert_allclose(
        noise.compute_variance(outputs, matrix), empirical_variance, rtol=0.04
    )
    if shot_statistics is None:
        frequencies = rng.multinomial(10, outputs, (40_000, 2)) / 10
        multinomial_variance = (frequencies @ matrix).var(axis=0)
        np.testing.assert_allclose(empirical_variance, multinomial_variance, rtol=0.05)


@pytest.mark.parametrize(
    ("model_class", "load_dataset", "shots"),
    [
        (sr.QCNNClassifier, load_breast_cancer, 10),
        (sr.QCNNClassifier, load_wine, 5),
        (sr.QCNNRegressor, load_diabetes, 10),
    ],
)
def test_target_shots_improve_sampled_score(model_class, load_dataset, shots):
    X, y = load_dataset(return_X_y=True)
    baseline = model_class(random_state=0).fit(X, y)
    model = model_class(target_shots=shots, random_state=0).fit(X, y)
    baseline.set_params(device="symreg.qubit", shots=shots)
    model.set_params(device="symreg.qubit", shots=shots)

    X_repeated = np.concatenate([X] * 4)
    y_repeated = np.concatenate([y] * 4)
    assert model.score(X_repeated, y_repeated) > baseline.score(X_repeated, y_repeated) + 0.02
    assert model.shots_needed(X, tolerance=0.05) < baseline.shots_needed(X, tolerance=0.05)


def test_target_shots_add_noise_only_below_training_shots():
    X, y = load_breast_cancer(return_X_y=True)
    baseline = sr.QNNClassifier(1, n_wires=2, steps=2, batch_size=2, shots=50, random_state=0)
    baseline.fit(X, y)
    equal_target_model = clone(baseline).set_params(target_shots=50).fit(X, y)
    lower_target_model = clone(baseline).set_params(target_shots=5).fit(X, y)
    np.testing.assert_array_equal(baseline.weights_, equal_target_model.weights_)
    assert not np.allclose(baseline.history_["loss"], lower_target_model.history_["loss"])


@pytest.mark.parametrize("params", [{}, {"multi_class": "ovr"}])
@pytest.mark.parametrize("load_dataset", [load_breast_cancer, load_wine])
def test_shots_needed_match_classifier_tolerance(load_dataset, params):
    X, y = load_dataset(return_X_y=True)
    model = sr.QCNNClassifier(steps=100, random_state=0, **params).fit(X, y)
    X_repeated = np.concatenate([X] * (3000 // len(X)))
    exact_predictions = model.predict(X_repeated)
    shots = model.shots_needed(X, tolerance=0.05)
    model.set_params(device="symreg.qubit", shots=shots)
    changed_fraction = np.mean(model.predict(X_repeated) != exact_predictions)
    assert 0.03 < changed_fraction < 0.07


def compute_r2_loss_at_shots_needed(qnode):
    """Return the R^2 that a regressor on `qnode` loses at `shots_needed`'s default tolerance."""
    X, y = load_diabetes(return_X_y=True)
    model = sr.QNNRegressor(circuit=qnode, weight_shapes=1, strength=0, random_state=0).fit(X, y)
    exact_predictions = model.predict(X)
    model.set_params(shots=model.shots_needed(X))
    errors = model.predict(X) - exact_predictions
    return np.mean(errors**2) / y.var()


def test_shots_needed_match_regressor_tolerance():
    @qp.qnode(qp.device("symreg.qubit"))
    def circuit(x, w):
        qp.RY(10 * x[..., 2] + w[0], 0)
        return qp.expval(3 * qp.Projector([1], 0))

    assert compute_r2_loss_at_shots_needed(circuit) == pytest.approx(0.01, rel=0.25)


def test_shots_needed_include_correlation_of_sum_terms():
    @qp.qnode(qp.device("symreg.qubit"))
    def circuit(x, w):
        qp.RY(10 * x[..., 2] + w[0], 0)
        for wire in (1, 2, 3):
            qp.CNOT([0, wire])
        return qp.expval(qp.sum(*map(qp.Z, range(4))))

    assert compute_r2_loss_at_shots_needed(circuit) == pytest.approx(0.01, rel=0.25)


def test_search_trains_and_scores_at_target_shots():
    X, y = load_breast_cancer(return_X_y=True)
    X_val = X[200:]
    y_val = y[200:]
    search = sr.QCNNSearch(
        target_shots=3, n_particles=4, n_iterations=1, refit_steps=200, random_state=0
    )
    search.fit(X[:200], y[:200], X_val=X_val, y_val=y_val)
    exact_score = search.score(X_val, y_val)
    sampled_score = search.set_params(device="symreg.qubit", shots=3).score(X_val, y_val)
    assert abs(search.best_score_ - sampled_score) < 0.06
    assert exact_score - sampled_score > 0.06


@pytest.mark.parametrize("params", [{"target_shots": 0}, {"target_shots": 9, "preset": "paper"}])
def test_invalid_target_shots_raise(params):
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.raises(ValueError, match="`target_shots`"):
        sr.QNNClassifier(**params).fit(X, y)
