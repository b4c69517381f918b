from itertools import permutations

import numpy as np
import pennylane as qp
import pytest
from scipy.linalg import expm

from pennylane_symreg.datasets import make_shifted_majority, make_xy_chain


@pytest.mark.parametrize(("n_wires", "seed"), [(1, 0), (2, 1), (5, 0), (5, 3)])
def test_xy_chain_labels_match_reference_circuit(n_wires, seed):
    X, y = make_xy_chain(200, n_wires=n_wires, seed=seed)

    rng = np.random.default_rng(seed)
    fields = rng.choice([-1.0, 1.0], n_wires)
    terms = [field * qp.Z(wire) for wire, field in enumerate(fields)]
    for pauli in (qp.X, qp.Y):
        terms += [pauli(wire) @ pauli(wire + 1) for wire in range(n_wires - 1)]
    hamiltonian = sum(qp.matrix(term, wire_order=range(n_wires)) for term in terms)
    times = rng.uniform(0, 2 * np.pi, 10)

    @qp.qnode(qp.device("default.qubit"))
    def circuit():
        qp.AngleEmbedding(X, range(n_wires), "Y")
        for time in times:
            qp.QubitUnitary(expm(-1j * time * hamiltonian), range(n_wires))
        return qp.expval(qp.Z(0))

    np.testing.assert_array_equal(y, np.sign(circuit()))


def test_larger_xy_chain_data_set_extends_smaller_one():
    X, y = make_xy_chain(3000, seed=2)
    first_X, first_y = make_xy_chain(100, seed=2)

    np.testing.assert_array_equal(X[:100], first_X)
    np.testing.assert_array_equal(y[:100], first_y)
    assert y.shape == (3000,)
    assert (X.min(), X.max()) == pytest.approx((0, 2 * np.pi), abs=0.01)


@pytest.mark.parametrize("shift", [1.0, -0.5])
def test_majority_labels_permutation_invariance(shift):
    X, y = make_shifted_majority(2000, n_features=3, shift=shift)

    assert (X.min(), X.max()) == pytest.approx((shift, shift + np.pi), abs=0.01)
    for order in permutations(range(3)):
        np.testing.assert_array_equal(y, np.sign(np.cos(X[:, order] - shift).sum(axis=1)))


@pytest.mark.parametrize(
    ("make_data_set", "options", "message"),
    [
        (make_xy_chain, {"n_samples": 0}, "n_samples"),
        (make_xy_chain, {"n_wires": 40}, "12 wires"),
        (make_shifted_majority, {"n_features": 2.5}, "n_features"),
        (make_shifted_majority, {"shift": np.nan}, "shift"),
    ],
)
def test_invalid_options_raise(make_data_set, options, message):
    with pytest.raises(ValueError, match=message):
        make_data_set(**options)
