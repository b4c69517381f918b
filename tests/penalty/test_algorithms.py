"""The exact and the sampled penalty, against dense matrices and finite differences."""

import tracemalloc

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group, unitary_group

from pennylane_symreg.circuits import Ansatz, Gate, build_layered_ansatz
from pennylane_symreg.errors import SymmetryWarning, TooLargeError
from pennylane_symreg.penalty import light_cone
from pennylane_symreg.penalty.algorithm import UnitaryPenaltyOptions
from pennylane_symreg.penalty.gates import GatePenalty
from pennylane_symreg.penalty.matrix import MatrixPenalty
from pennylane_symreg.penalty.reference import compute_exact_penalty
from pennylane_symreg.simulator import compile_ansatz
from pennylane_symreg.simulator.compile.cones import ConeFinder
from pennylane_symreg.symmetry import (
    matrix_symmetry,
    pauli_symmetry,
    permutation_symmetry,
    spectral_symmetry,
)
from tests.penalty.oracles import (
    compute_circuit_matrix,
    compute_commutator_norm,
    compute_finite_differences,
    gate_lists,
    queue_gates,
    queue_layers,
)
from tests.symmetry.generators import fit_generators


def build_ansatz(gates, n_wires):
    return Ansatz(tuple(Gate(*gate) for gate in gates), n_wires)


def build_penalty(ansatz, generators, **options):
    """Return a function that maps weights of `ansatz` and a step to the value and the gradient."""
    algorithm = GatePenalty(generators, range(ansatz.n_wires), UnitaryPenaltyOptions(**options))

    def evaluate_penalty(weights, step=0):
        program = compile_ansatz(ansatz)
        evaluation = algorithm.evaluate(program, np.ravel(weights), step, with_gradient=True)
        return evaluation.value, evaluation.gradient

    return evaluate_penalty


def build_one_wire_symmetry(wire, n_wires):
    return fit_generators(qp.Rot(0.3, 1.1, -0.7, wire), wires=range(n_wires))[0]


def build_symmetries(n_wires, rng):
    dimension = 2**n_wires
    rotation = ortho_group.rvs(dimension, random_state=rng)
    unitary = unitary_group.rvs(dimension, random_state=rng)
    spectrum = rng.dirichlet(np.ones(dimension))
    letters = rng.choice(list("IXYZ"), n_wires - 1)
    return [
        matrix_symmetry(unitary),
        spectral_symmetry(rotation @ np.diag(spectrum) @ rotation.T),
        spectral_symmetry(np.eye(dimension) / dimension),
        pauli_symmetry("".join(letters) + "Y"),
        permutation_symmetry(np.roll(range(n_wires), 1)),
        build_one_wire_symmetry(1, n_wires),
        pauli_symmetry("X" + "I" * (n_wires - 1)),
        pauli_symmetry("I" * (n_wires - 1) + "Z"),
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(gate_lists(4, 3), st.integers(0, 7), st.integers(0, 2**32))
def test_value_and_gradient_match_dense_matrices(gates, symmetry_index, seed):
    rng = np.random.default_rng(seed)
    symmetry = build_symmetries(4, rng)[symmetry_index]
    gates = [("RX", (0,), 2), *gates]
    ansatz = build_ansatz(gates, 4)
    weights = rng.uniform(-3, 3, 3)

    def compute_expected(w):
        return compute_commutator_norm(
            symmetry.matrix(), compute_circuit_matrix(queue_gates, range(4), gates, w)
        )

    value, gradient = build_penalty(ansatz, [symmetry])(weights)
    assert value == pytest.approx(compute_expected(weights), abs=1e-11)
    np.testing.assert_allclose(
        gradient, compute_finite_differences(compute_expected, weights), atol=1e-6
    )


@pytest.mark.parametrize("symmetry_index", range(5))
def test_chunked_penalty_matches_dense_matrices(symmetry_index, monkeypatch):
    monkeypatch.setattr(light_cone, "_CHUNK_ENTRIES", 100 * 256)
    rng = np.random.default_rng(symmetry_index)
    symmetry = build_symmetries(8, rng)[symmetry_index]
    weights, direction = rng.normal(size=(2, 1, 2, 8))

    def compute_expected(offset):
        return compute_commutator_norm(
            symmetry.matrix(),
            compute_circuit_matrix(queue_layers, range(8), weights + offset * direction),
        )

    value, gradient = build_penalty(build_layered_ansatz(8, 1), [symmetry])(weights)
    expected_derivative = compute_finite_differences(compute_expected, 0.0)
    assert value == pytest.approx(compute_expected(0), abs=1e-10)
    assert gradient @ direction.ravel() == pytest.approx(expected_derivative, abs=1e-6)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("n_generators", [1, 4])
def test_algorithms_return_scaled_mean_over_generators(squared, normalize, n_generators):
    rng = np.random.default_rng(1)
    generators = build_symmetries(3, rng)[::2][:n_generators]
    ansatz = build_layered_ansatz(3, 1)
    weights = rng.normal(size=6)

    def compute_expected(w):
        W = compute_circuit_matrix(queue_layers, range(3), w.reshape(1, 2, 3))
        norms = np.array(
            [compute_commutator_norm(generator.matrix(), W) for generator in generators]
        )
        if normalize:
            norms /= np.sqrt(8)
        if squared:
            return np.mean(norms**2)
        return np.mean(norms)

    expected_value = pytest.approx(compute_expected(weights), abs=1e-12)
    expected_gradient = compute_finite_differences(compute_expected, weights)

    gate_penalty = build_penalty(ansatz, generators, squared=squared, normalize=normalize)
    value, gradient = gate_penalty(weights)
    assert value == expected_value
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-7)

    options = UnitaryPenaltyOptions(squared=squared, normalize=normalize)
    matrix_penalty = MatrixPenalty(generators, range(3), options)
    gates = qp.tape.make_qscript(ansatz.queue)(weights).operations
    assert matrix_penalty([gates], step=None) == expected_value

    program = compile_ansatz(ansatz)
    outputs = program.forward(weights, matrix_penalty.basis)
    value, cotangent = matrix_penalty.evaluate_on_basis(outputs, 1.0)
    gradient = program.vjp(weights, outputs, cotangent)
    assert value == expected_value
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-7)

    identity_outputs = matrix_penalty.basis.astype(complex)
    value, cotangent = matrix_penalty.evaluate_on_basis(identity_outputs, 1.0)
    assert value == 0
    assert not cotangent.any()


def test_tiny_penalty_retains_relative_precision():
    ansatz = build_ansatz([("RX", (0,), 0)], 1)
    value, gradient = build_penalty(ansatz, [pauli_symmetry("Z")])([1e-10])
    assert value == pytest.approx(np.sqrt(2) * 1e-10, rel=1e-6)
    assert gradient[0] == pytest.approx(np.sqrt(2), rel=1e-6)


def test_rounding_error_gives_zero_value_and_gradient():
    ansatz = build_ansatz([("RX", (0,), 0), ("RX", (1,), 0), ("CZ", (0, 1), None)], 2)
    value, gradient = build_penalty(ansatz, [permutation_symmetry([1, 0])])([0.9])
    assert value == 0
    assert gradient[0] == 0


@pytest.mark.parametrize(("entangler", "weight_index"), [("CZ", None), ("IsingXX", 0)])
def test_commuting_chain_widens_cone_by_one_wire(entangler, weight_index):
    rotations = [("RY", (wire,), 0) for wire in range(30)]
    chain = [(entangler, (wire, wire + 1), weight_index) for wire in range(29)]
    ansatz = build_ansatz((rotations + chain) * 2, 30)
    finder = ConeFinder(compile_ansatz(ansatz).gates)
    for backward in (True, False):
        assert finder.find_cone({15: 0}, backward=backward).wires == (13, 14, 15, 16, 17)


def test_penalty_on_100_wires_matches_dense_window():
    weights = np.random.default_rng(2).normal(size=(2, 2, 100))
    symmetry = build_one_wire_symmetry(50, 100)
    value, _ = build_penalty(build_layered_ansatz(100, 2), [symmetry], normalize=True)(weights)
    S = qp.matrix(qp.Rot(0.3, 1.1, -0.7, 3), wire_order=range(7))
    W = compute_circuit_matrix(queue_layers, range(7), weights[..., 47:54])
    assert value == pytest.approx(compute_commutator_norm(S, W) / 2**3.5, abs=1e-12)


@pytest.mark.parametrize(("method", "remedy"), [("exact", "sampled"), ("sampled", "measured")])
def test_wide_cnot_ladder_raises(method, remedy):
    ansatz = build_layered_ansatz(100, 2, entangler="CNOT")
    penalty = build_penalty(ansatz, [build_one_wire_symmetry(50, 100)], method=method)
    with pytest.raises(TooLargeError, match=f"light cone.*GiB.*{remedy}"):
        penalty(np.zeros(400))


def test_sampled_square_and_gradient_unbiased_and_seeded():
    rng = np.random.default_rng(3)
    symmetry = build_symmetries(3, rng)[0]
    ansatz = build_layered_ansatz(3, 1)
    weights = rng.normal(size=6)

    def compute_expected(w):
        return (
            compute_commutator_norm(
                symmetry.matrix(),
                compute_circuit_matrix(queue_layers, range(3), w.reshape(1, 2, 3)),
            )
            ** 2
        )

    penalty = build_penalty(ansatz, [symmetry], squared=True, method="sampled", n_states=4)
    # Column 0 is the value, and the other columns are the gradient.
    draws = np.array([np.hstack(penalty(weights, step)) for step in range(400)])
    expected = np.hstack(
        [compute_expected(weights), compute_finite_differences(compute_expected, weights)]
    )
    standard_errors = draws.std(axis=0) / np.sqrt(len(draws))
    assert (abs(draws.mean(axis=0) - expected) < 4 * standard_errors).all()

    def compute_value_at_step_7(w):
        return penalty(w, step=7)[0]

    assert compute_value_at_step_7(weights) == draws[7, 0]
    assert draws[7, 0] != draws[8, 0]
    expected_gradient = compute_finite_differences(compute_value_at_step_7, weights)
    np.testing.assert_allclose(draws[7, 1:], expected_gradient, atol=1e-7)


def test_exact_gradient_peak_memory_near_two_matrices():
    penalty = build_penalty(build_layered_ansatz(11, 2), [pauli_symmetry("X" * 11)])
    tracemalloc.start()
    penalty(np.full(44, 0.1))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    matrix_bytes = 16 * 4**11
    assert peak_bytes < 2.6 * matrix_bytes


def test_saturation_warns_once():
    penalty = build_penalty(build_layered_ansatz(10, 3), [pauli_symmetry("X" * 10)], normalize=True)
    weights = np.random.default_rng(4).uniform(0, 6, 60)
    with pytest.warns(SymmetryWarning, match="saturated.*local"):
        first_value, _ = penalty(weights)
    second_value, _ = penalty(weights)  # A second warning would fail the test.
    assert first_value == second_value
    assert first_value == pytest.approx(np.sqrt(2), abs=0.01)


def test_symmetry_width_mismatch_raises():
    with pytest.raises(ValueError, match="acts on 2 wires, but W on 3"):
        build_penalty(build_layered_ansatz(3, 1), [pauli_symmetry("XX")])


@pytest.mark.parametrize(("theta", "phi"), [(0.0, 1.0), (0.7, 0.4), (2.9, -2.2)])
def test_reference_formula_matches_closed_form(theta, phi):
    W = qp.matrix(qp.RY(theta, 0), wire_order=range(3))
    S = qp.matrix(qp.RZ(phi, 0), wire_order=range(3))
    expected = 2 * abs(np.sin(theta / 2) * np.sin(phi / 2)) * np.sqrt(8)
    assert compute_exact_penalty(W, S) == pytest.approx(expected, abs=1e-12)
