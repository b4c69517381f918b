import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.metrics import log_loss

from pennylane_symreg.training import losses

SIGNS = np.array([1.0, -1, -1, 1])
DECISIONS = np.array([0.5, 0.2, -0.9, -0.4])


@pytest.mark.parametrize(
    ("loss", "expected_value"),
    [
        (losses.compute_linear_loss, 1 - (0.5 - 0.2 + 0.9 - 0.4) / 4),
        (losses.compute_squared_error, (0.25 + 1.44 + 0.01 + 1.96) / 4),
        (losses.compute_born_cross_entropy, log_loss(SIGNS, (1 + DECISIONS) / 2)),
        (losses.compute_logistic_cross_entropy, log_loss(SIGNS, 1 / (1 + np.exp(-DECISIONS)))),
    ],
)
def test_loss_value_and_gradient(loss, expected_value):
    def compute_value(decisions):
        return losses.compute_mean_loss(loss, decisions, SIGNS)[0]

    value, gradient = losses.compute_mean_loss(loss, DECISIONS, SIGNS)
    assert value == pytest.approx(expected_value)
    np.testing.assert_allclose(gradient, approx_fprime(DECISIONS, compute_value), rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "decision"),
    [(losses.compute_born_cross_entropy, -1.0), (losses.compute_logistic_cross_entropy, -1e4)],
)
def test_confident_misclassification_has_finite_loss_and_nonzero_gradient(loss, decision):
    value, gradient = loss(np.array([decision]), np.ones(1))
    assert np.isfinite(value)
    assert -np.inf < gradient[0] < 0
