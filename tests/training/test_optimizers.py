import numpy as np
import pennylane as qp
import pytest

from pennylane_symreg.training.optimizers import Optimizer


def compute_cost(weights):
    return qp.math.sum(qp.math.sin(weights) * weights[::-1])


@pytest.mark.parametrize(
    ("optimizer", "reference"),
    [
        (Optimizer("gd", 0.1), qp.GradientDescentOptimizer(0.1)),
        (Optimizer("nesterov", 0.1), qp.NesterovMomentumOptimizer(0.1, 0.9)),
        (Optimizer("adam", 0.1, momentum=0.5), qp.AdamOptimizer(0.1, 0.5, 0.999, eps=1e-12)),
    ],
)
def test_updates_match_pennylane_optimizers(optimizer, reference):
    params = np.array([0.3, -1.2, 2.0])
    expected_params = qp.numpy.array(params)
    state = optimizer.create_state(params)
    for step in range(15):
        lookahead_params = qp.numpy.array(optimizer.compute_lookahead(params, state))
        gradient = np.asarray(qp.grad(compute_cost)(lookahead_params))
        params, state = optimizer.update(params, gradient, state, step)
        expected_params = reference.step(compute_cost, expected_params)
    np.testing.assert_allclose(params, expected_params, atol=1e-6)


def test_learning_rate_halves_at_half_life():
    optimizer = Optimizer("gd", 1.0, half_life=10)
    params, _ = optimizer.update(np.zeros(1), np.ones(1), (), 10)
    assert params.tolist() == [-0.5]
