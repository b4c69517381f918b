"""The `Symmetry` class and explicit symmetries, against PennyLane's matrices."""

import pickle

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from pennylane_symreg import input_density
from pennylane_symreg._core import storage
from pennylane_symreg.circuits import Encoding
from pennylane_symreg.errors import TooLargeError
from pennylane_symreg.symmetry import (
    matrix_symmetry,
    pauli_symmetry,
    permutation_symmetry,
    spectral_symmetry,
)
from pennylane_symreg.symmetry.description import describe_symmetries
from pennylane_symreg.symmetry.spec import parse_symmetry
from tests.symmetry.generators import fit_generators

WIRES = ["a", "b", "c", "d"]
UNITARY = unitary_group.rvs(4, random_state=0)
OPERATORS = [
    qp.Y("b"),
    qp.X("a") @ qp.Z("d"),
    qp.X("a") @ qp.Z("a"),
    -1 * qp.Z("c"),
    qp.S("d") @ qp.CZ(["c", "a"]),
    qp.QubitUnitary(UNITARY, ["d", "b"]) @ qp.RX(0.3, "a"),
    qp.RX(0.3, "c") @ qp.CNOT(["c", "b"]) @ qp.T("b"),
    qp.SWAP(["a", "c"]),
    qp.SWAP(["a", "b"]) @ qp.SWAP(["b", "d"]),
    qp.Permute(["c", "a", "d", "b"], WIRES),
    qp.QFT(["b", "a", "d", "c"]),
    (qp.X("a") + qp.Z("a")) / np.sqrt(2),
]


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda op: op.name)
def test_representations_match_operator_matrix(operator, tmp_path):
    expected = qp.matrix(operator, wire_order=WIRES)
    (symmetry,) = fit_generators(operator, wires=WIRES)
    symmetry.save(tmp_path / "symmetry")
    loaded = storage.read_file(tmp_path / "symmetry")
    unpickled = pickle.loads(pickle.dumps(symmetry))
    for copy in (symmetry, loaded, unpickled):
        np.testing.assert_allclose(copy.matrix(), expected, atol=1e-12)

    states = unitary_group.rvs(16, random_state=1)[:3]
    np.testing.assert_allclose(symmetry.apply(states), states @ expected.T, atol=1e-12)
    adjoint_states = symmetry.apply(states, adjoint=True)
    np.testing.assert_allclose(adjoint_states, states @ expected.conj(), atol=1e-12)

    values, vectors = symmetry.get_eigenbasis()
    if vectors is None:
        vectors = np.eye(16)
    np.testing.assert_allclose((vectors * values) @ vectors.conj().T, expected, atol=1e-12)

    circuit = qp.tape.QuantumScript(symmetry.gates(WIRES))
    np.testing.assert_allclose(qp.matrix(circuit, wire_order=WIRES), expected, atol=1e-12)

    positions = symmetry.support[::-1]
    support_matrix = qp.matrix(operator, wire_order=[WIRES[position] for position in positions])
    np.testing.assert_allclose(symmetry.restricted(positions).matrix(), support_matrix, atol=1e-12)


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda op: op.name)
@pytest.mark.parametrize("readout", [(0,), (0, 2), (0, 1, 2, 3)])
def test_commutes_with_matches_dense_commutator(operator, readout):
    observable = qp.sum(*(qp.Z(position) for position in readout))
    S = qp.matrix(operator, wire_order=WIRES)
    Z = qp.matrix(observable, wire_order=range(4))
    expected = np.allclose(S @ Z, Z @ S)
    (symmetry,) = fit_generators(operator, wires=WIRES)
    assert symmetry.commutes_with(readout) == expected
    assert symmetry.commutes_with(observable) == expected


@settings(max_examples=20, deadline=None, derandomize=True)
@given(order=st.permutations(range(5)))
def test_permutation_matches_pennylane_with_few_swaps(order):
    symmetry = permutation_symmetry(order)
    expected = qp.matrix(qp.Permute(order, range(5)), wire_order=range(5))
    np.testing.assert_array_equal(symmetry.matrix(), expected)
    assert len(symmetry.gates()) <= 4
    assert symmetry.is_trivial == (order == sorted(order))


def test_real_and_diagonal_structure_preserved():
    assert pauli_symmetry("ZIZ").get_eigenbasis()[1] is None
    for symmetry in (pauli_symmetry("XZI"), permutation_symmetry([2, 1, 0])):
        assert symmetry.get_eigenbasis()[1].dtype == float
        assert symmetry.apply(np.eye(8)).dtype == float
    assert matrix_symmetry(1j * np.eye(4)).is_trivial


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize("operator", OPERATORS[3:10], ids=lambda op: op.name)
def test_mismatch_from_overlaps_matches_dense_value(operator, is_noisy):
    def encode_sample(x):
        qp.AngleEmbedding(x, WIRES)
        qp.CRY(1.0, ["a", "b"])
        if is_noisy:
            qp.AmplitudeDamping(0.2, "c")

    X = np.random.default_rng(0).random((5, 4))
    narrow_density = input_density(encode_sample, X)
    S = qp.matrix(operator, wire_order=WIRES)
    rho = narrow_density.matrix()
    expected = np.linalg.norm(S @ rho @ S.conj().T - rho) / np.linalg.norm(rho)
    wide_density = input_density(encode_sample, X, wires=[*WIRES, *range(40)])
    for density in (narrow_density, wide_density):
        (symmetry,) = fit_generators(operator, density, wires=density.wires)
        assert symmetry.mismatch(density) == pytest.approx(expected, abs=1e-9)


def test_subsampled_mismatch_approximates_exact_value():
    X = np.random.default_rng(0).uniform(0, 2, (1000, 13))
    density = input_density(Encoding("angle", 13), X)
    symmetry = pauli_symmetry("X" + "I" * 12)
    exact = symmetry.mismatch(density)
    assert symmetry.mismatch(density, max_rows=300) == pytest.approx(exact, rel=0.15)


def test_derived_symmetry_follows_wire_labels():
    def encode_sample(x):
        qp.RY(x[0], "a")
        qp.RX(x[1], "b")

    X = np.random.default_rng(0).random((6, 2))
    symmetry = spectral_symmetry(input_density(encode_sample, X))
    (reordered,) = fit_generators(symmetry, wires=["b", "idle", "a"])
    gate = qp.QubitUnitary(symmetry.matrix(), ["a", "b"])
    expected = qp.matrix(gate, wire_order=["b", "idle", "a"])
    np.testing.assert_allclose(reordered.matrix(), expected, atol=1e-13)
    assert symmetry.mismatch(input_density(encode_sample, X, wires="ba")) < 1e-12


def test_mixed_generator_list_and_nested_list_matrix():
    flip = [[0, 1], [1, 0]]
    density = input_density(Encoding("angle", 1), [[0.0]])
    option = [flip, np.array(flip), "X", qp.X(0), [pauli_symmetry("X")], np.array([flip])]
    generators = fit_generators(option, density, wires=density.wires)
    matrices = [generator.matrix() for generator in generators]
    np.testing.assert_array_equal(matrices, [flip] * 6)
    assert len(fit_generators(flip, density, wires=density.wires)) == 1
    assert parse_symmetry([flip, "local"]).needs_data
    assert not parse_symmetry(option).needs_data


def test_single_precision_matrix_becomes_exactly_unitary():
    matrix = matrix_symmetry(UNITARY.astype(np.complex64)).matrix()
    np.testing.assert_allclose(matrix @ matrix.conj().T, np.eye(4), atol=1e-13)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (np.ones((4, 4)), "not unitary"),
        (qp.X(0) + qp.Z(1), "not unitary"),
        (np.eye(3), r"2\*\*n"),
        (np.eye(8), "acts on 3 wires"),
        (np.full((4, 4), np.nan), "NaN"),
        (qp.X(5), "not among"),
        (qp.BitFlip(0.1, 0), "unitary"),
        ("spectrum", "Pass one of"),
        ("spectral", "Pass `data`"),
        (None, "Pass a name"),
        ([], "empty"),
    ],
)
def test_invalid_symmetry_raises(option, message):
    with pytest.raises(ValueError, match=message):
        fit_generators(option, wires=[0, 1])


def test_matrix_on_30_wires_raises():
    with pytest.raises(TooLargeError, match="apply"):
        pauli_symmetry("X" * 30).matrix()


def test_report_names_generator_not_commuting_with_readout():
    generators = fit_generators(["XI", "IX"], wires=[0, 1])
    assert "not commute with XI, so" in describe_symmetries(generators, readout=[0])
    assert "commutes with every" in describe_symmetries(generators[1:], readout=[0])
