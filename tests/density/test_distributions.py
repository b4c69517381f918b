from functools import reduce

import numpy as np
import pennylane as qp
import pytest
from scipy import stats

from pennylane_symreg import input_density
from pennylane_symreg.circuits import Encoding

PAULI_X = np.array([[0, 1], [1, 0]])
PAULI_Z = np.diag([1, -1])


def encode_by_index(x):
    for wire in range(len(x)):
        qp.RY(x[wire], wire)


def encode_unbatched(x):
    for wire, value in enumerate(x):
        qp.RY(float(value), wire)


def compute_ry_density(characteristic):
    """Return the mean density matrix after RY(x), given `characteristic` = E exp(i x)."""
    return (np.eye(2) + characteristic.real * PAULI_Z + characteristic.imag * PAULI_X) / 2


@pytest.mark.parametrize(
    "encoding",
    [
        encode_by_index,
        encode_unbatched,
        Encoding("angle", 5),
        lambda x: qp.AngleEmbedding(x, range(5), "Y"),
    ],
)
def test_uniform_features_match_equations_14_and_16(encoding):
    full_period_density = input_density(encoding, [stats.uniform(0, 2 * np.pi)] * 5)
    np.testing.assert_allclose(full_period_density.matrix(), np.eye(32) / 32, atol=1e-14)
    assert "says nothing about the data" in full_period_density.describe()
    one_wire_density = np.array([[0.5 + 1 / np.pi, 1 / np.pi], [1 / np.pi, 0.5 - 1 / np.pi]])
    quarter_period_density = input_density(encoding, stats.uniform(np.zeros(5), np.pi / 2))
    np.testing.assert_allclose(
        quarter_period_density.matrix(), reduce(np.kron, [one_wire_density] * 5), atol=1e-14
    )
    assert quarter_period_density.n_rows is None


@pytest.mark.parametrize(
    ("distribution", "characteristic"),
    [
        (stats.norm(1, 0.7), np.exp(1j - 0.245)),
        (stats.norm(0, 4 * np.pi), 0j),
        (stats.expon(), 1 / (1 - 1j)),
        (stats.gamma(0.5, scale=2), (1 - 2j) ** -0.5),
        (stats.laplace(0, 0.5), 0.8 + 0j),
        (stats.uniform(0, 255), (np.exp(255j) - 1) / 255j),
        (stats.bernoulli(0.3), 0.7 + 0.3 * np.exp(1j)),
        (stats.poisson(3), np.exp(3 * (np.exp(1j) - 1))),
    ],
)
def test_quadrature_matches_characteristic_functions(distribution, characteristic):
    density = input_density(encode_by_index, [distribution, stats.uniform(0, np.pi)])
    expected = np.kron(compute_ry_density(characteristic), compute_ry_density(2j / np.pi))
    np.testing.assert_allclose(density.matrix(), expected, atol=1e-10)


def test_shared_feature_correlates_wires():
    def encode_sample(x):
        qp.RY(x, 0)
        qp.RY(x, 1)

    density = input_density(encode_sample, stats.uniform(0, 2 * np.pi))
    expected = (np.eye(4) + (np.kron(PAULI_X, PAULI_X) + np.kron(PAULI_Z, PAULI_Z)) / 2) / 4
    np.testing.assert_allclose(density.matrix(), expected, atol=1e-13)


@pytest.mark.parametrize("name", ["dense_angle", "tree"])
def test_multi_feature_blocks_match_gauss_legendre(name):
    encoding = Encoding(name, 2)
    nodes, weights = np.polynomial.legendre.leggauss(7)
    feature_nodes = [nodes / 2 + 1] * encoding.n_features
    grid = np.stack(np.meshgrid(*feature_nodes), axis=-1)

    @qp.qnode(qp.device("default.qubit", wires=2))
    def circuit(x):
        encoding(x)
        return qp.state()

    states = circuit(grid.reshape(-1, encoding.n_features))
    grid_weights = reduce(np.kron, [weights / 2] * encoding.n_features)
    expected = (states.T * grid_weights) @ states.conj()
    density = input_density(encoding, stats.uniform(0.5, 1))
    assert density.origin == "quadrature"
    np.testing.assert_allclose(density.matrix(), expected, atol=1e-12)


def test_discontinuous_encoding_reports_quadrature_error():
    def encode_sample(x):
        qp.RY(np.pi * (x > 0.501), 0)

    density = input_density(encode_sample, stats.uniform())
    assert "error of about" in density.origin
    np.testing.assert_allclose(density.matrix(), np.diag([0.501, 0.499]), atol=1e-4)


def test_entangling_encoding_uses_seeded_quasi_monte_carlo():
    def encode_cnot_ladder(x):
        encode_by_index(x)
        for wire in range(3):
            qp.CNOT([wire, wire + 1])

    data = [stats.uniform(0, np.pi)] * 4
    ladder_unitary = qp.matrix(encode_cnot_ladder, wire_order=range(4))(np.zeros(4))
    expected = (
        ladder_unitary @ reduce(np.kron, [compute_ry_density(2j / np.pi)] * 4) @ ladder_unitary.T
    )
    density = input_density(encode_cnot_ladder, data, seed=0)
    same_seed_density = input_density(encode_cnot_ladder, data, seed=0)
    other_seed_density = input_density(encode_cnot_ladder, data, seed=1)
    assert "quasi-Monte Carlo" in density.origin
    np.testing.assert_allclose(density.matrix(), expected, atol=2e-4)
    np.testing.assert_array_equal(density.matrix(), same_seed_density.matrix())
    assert not np.array_equal(density.matrix(), other_seed_density.matrix())


def test_named_arguments_at_100_wires():
    def encode_sample(x, z):
        encode_by_index(x)
        qp.RY(z, 99)

    density = input_density(encode_sample, {"x": [stats.uniform(0, np.pi)] * 99, "z": stats.norm()})
    expected = [compute_ry_density(2j / np.pi), compute_ry_density(np.exp(-0.5 + 0j))]
    np.testing.assert_allclose(density.marginals([[50], [99]]), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([stats.norm(0, -1)], "invalid parameters"),
        ([stats.norm], "frozen"),
        ([stats.Normal()], "frozen"),
        ([stats.norm(), 1.0], "frozen"),
        (stats.multivariate_normal([0, 0]), "correlated"),
    ],
)
def test_invalid_distributions_raise(data, message):
    with pytest.raises(ValueError, match=message):
        input_density(encode_by_index, data)
