from itertools import product

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

from pennylane_symreg.circuits.blocks import build_block_ansatz
from pennylane_symreg.errors import TooLargeError
from pennylane_symreg.search import GateSpace
from pennylane_symreg.search.equivalence import compute_circuit_key, simplify_block

X, Y, Z, I, RX, RY, RZ, CNOT, CY, CZ, CRX, CRY, CRZ = range(1, 14)  # noqa: E741
SLOTS = st.tuples(st.integers(1, 13), st.integers(0, 1))
WIRE_0_SLOTS = SLOTS.map(lambda slot: (slot[0], 0))


def build_matrix_function(block):
    """Return a function from weights to the matrix of PennyLane's gates, and the weight count."""
    if not block:
        block = [I]
    ansatz = build_block_ansatz(block)
    factors = []  # A fixed gate's matrix, or a rotation's diagonalised generator and weight index.
    for gate in ansatz.gates:
        gate_class = getattr(qp, gate.name)
        if gate.weight is None:
            factors.append(qp.matrix(gate_class(wires=gate.wires), wire_order=[0, 1]))
        else:
            generator = qp.generator(gate_class(0.0, wires=gate.wires), format="observable")
            eigenvalues, eigenvectors = np.linalg.eigh(qp.matrix(generator, wire_order=[0, 1]))
            factors.append((eigenvalues, eigenvectors, gate.weight))

    def compute_matrix(weights):
        matrix = np.eye(4)
        for factor in factors:
            if isinstance(factor, tuple):
                eigenvalues, eigenvectors, weight_index = factor
                phases = np.exp(1j * weights[weight_index] * eigenvalues)
                factor = eigenvectors * phases @ eigenvectors.conj().T
            matrix = factor @ matrix
        return matrix

    return compute_matrix, ansatz.n_weights


def can_reach(block, target_block):
    """Return whether some weights and phase make `block` equal `target_block` at random weights."""
    rng = np.random.default_rng(0)
    compute_matrix, weight_count = build_matrix_function(block)
    compute_target_matrix, target_weight_count = build_matrix_function(target_block)
    target_matrix = compute_target_matrix(rng.uniform(-6, 6, target_weight_count))

    def compute_residuals(parameters):
        global_phase = np.exp(1j * parameters[-1])
        difference = global_phase * compute_matrix(parameters[:-1]) - target_matrix
        return difference.ravel().view(float)

    initial_points = rng.uniform(-6, 6, (40, weight_count + 1))
    solutions = (least_squares(compute_residuals, point, method="lm") for point in initial_points)
    return any(solution.cost < 1e-12 for solution in solutions)


def test_oracle_distinguishes_rotation_orders():
    assert not can_reach([(RX, 0), (RY, 0)], [(RY, 0), (RX, 0)])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(SLOTS, min_size=1, max_size=5) | st.lists(WIRE_0_SLOTS, max_size=6))
def test_simplified_block_and_key_reach_same_unitaries(block):
    for equivalent_block in (simplify_block(tuple(block)), compute_circuit_key(tuple(block))):
        assert can_reach(block, equivalent_block)
        assert can_reach(equivalent_block, block)


def test_gate_pair_keys_reach_same_unitaries():
    for block in product(product(range(1, 14), (0, 1)), repeat=2):
        key = compute_circuit_key(block)
        if key != block and I not in (block[0][0], block[1][0]):
            assert can_reach(key, block), block
            assert can_reach(block, key), block


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([(X, 0), (I, 1), (X, 0)], []),
        ([(CZ, 0), (CZ, 1)], []),
        ([(X, 1), (Y, 1)], [(Z, 1)]),
        ([(X, 0), (RX, 0)], [(RX, 0)]),
        ([(RY, 0), (RX, 1), (RY, 0)], [(RX, 1), (RY, 0)]),
        ([(CRX, 0), (RX, 1), (RZ, 0), (CRX, 0)], [(RZ, 0), (CRX, 0), (RX, 1)]),
        ([(Z, 0), (RY, 0), (Z, 0)], [(RY, 0)]),
        ([(RX, 0), (RY, 0), (RZ, 0), (RX, 0)], [(RY, 0), (RX, 0), (RY, 0)]),
    ],
)
def test_equivalent_blocks_have_equal_keys(first, second):
    assert compute_circuit_key(tuple(first)) == compute_circuit_key(tuple(second))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(SLOTS, max_size=12).map(tuple))
def test_simplify_preserves_length_and_key(block):
    simplified_block = simplify_block(block)
    assert len(simplified_block) == len(block)
    assert simplify_block(simplified_block) == simplified_block
    assert compute_circuit_key(simplified_block) == compute_circuit_key(block)


@pytest.mark.parametrize("space", [GateSpace(2, place_wires=True), GateSpace(3, place_wires=False)])
def test_enumeration_lists_distinct_keys_once(space):
    vectors = product(range(1, space.n_options + 1), repeat=space.n_gates)
    expected_keys = {compute_circuit_key(space.decode(vector)) for vector in vectors}
    keys = [compute_circuit_key(space.decode(vector)) for vector in space.list_distinct_choices()]
    assert sorted(keys) == sorted(expected_keys)


def test_oversized_enumeration_raises():
    with pytest.raises(TooLargeError, match="Lower `n_gates`"):
        GateSpace(10, place_wires=True).list_distinct_choices()
