import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression

from pennylane_symreg.circuits import Outputs
from pennylane_symreg.training.heads import LinearHead, ScalarHead


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # Its successor needs scikit-learn 1.10.
def test_calibrated_head_matches_logistic_regression():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], 500)
    outputs = 0.3 + 0.01 * (rng.normal(size=500) - signs)
    rescaled_outputs = 100 * outputs[:, None] - 30
    reference = LogisticRegression(C=np.inf, tol=1e-10).fit(rescaled_outputs, signs)
    head = ScalarHead("cross_entropy", is_trained=True)

    params = head.calibrate(head.create_parameters(), outputs[:, None], signs, None)

    scale, offset = head.get_affine_parameters(params)
    expected = reference.decision_function(rescaled_outputs)
    np.testing.assert_allclose(scale * outputs + offset, expected, atol=0.02)


@pytest.mark.parametrize("n_decisions", [1, 3])
@pytest.mark.parametrize("sum_to_one", [True, False])
@pytest.mark.parametrize("max_gain", [None, 3.0])
def test_linear_head_round_trip_and_gradient(n_decisions, sum_to_one, max_gain):
    rng = np.random.default_rng(0)
    outputs = rng.dirichlet(np.ones(8), 5)
    head = LinearHead(
        "squared_error", n_decisions=n_decisions, outputs=Outputs(8, sum_to_one), max_gain=max_gain
    )
    scale = rng.normal(size=(8, n_decisions))
    offset = rng.normal(size=n_decisions)
    params = head.create_parameters((scale, offset))
    decisions = head.compute_decisions(params, outputs)
    cotangent = rng.normal(size=decisions.shape)
    gradient = np.zeros_like(params)

    head.pull_back(params, outputs, cotangent, gradient)

    np.testing.assert_allclose(decisions.reshape(5, -1), outputs @ scale + offset, atol=1e-12)
    expected = approx_fprime(
        params, lambda values: np.vdot(cotangent, head.compute_decisions(values, outputs))
    )
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_ridge_gradient_matches_finite_differences():
    head = LinearHead("cross_entropy", n_decisions=3, outputs=Outputs(8, True), max_gain=5.0)
    params = np.random.default_rng(0).normal(size=head.n_parameters)

    def compute_penalty(values):
        scale, _ = head.get_affine_parameters(values)
        return scale.var(axis=0).sum() / 2

    expected = approx_fprime(params, compute_penalty)
    np.testing.assert_allclose(head.compute_ridge_gradient(params), expected, atol=1e-5)
