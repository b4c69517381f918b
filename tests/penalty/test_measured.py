"""The measured penalty: its values, gradients, standard errors and circuit costs."""

from functools import partial

import numpy as np
import pennylane as qp
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import unitary_group

import pennylane_symreg as sr
from pennylane_symreg.errors import TooLargeError
from pennylane_symreg.penalty.algorithm import UnitaryPenaltyOptions
from pennylane_symreg.penalty.measured import MeasuredPenalty
from pennylane_symreg.symmetry import pauli_symmetry, permutation_symmetry
from tests.penalty.oracles import compute_commutator_norm, compute_finite_differences
from tests.symmetry.generators import fit_generators

WIRES = ["a", 3, "c"]
WEIGHTS = np.array([0.9, -0.5, 1.3])


def build_gates(w):
    return [
        qp.RX(w[0], "a"),
        qp.CRY(w[1], ["a", 3]),
        qp.IsingZZ(w[2], [3, "c"]),
        qp.RY(w[0], "c"),
        qp.T(3),
    ]


def build_generator(kind, seed=0):
    """Return a symmetry of the given `kind` on `WIRES`, as a list of gates."""
    rng = np.random.default_rng(seed)
    match kind:
        case "pauli":
            return [qp.Y("a"), qp.Z("c")]
        case "permutation":
            return [qp.SWAP(["a", 3]), qp.SWAP([3, "c"])]
        case "product":
            return [qp.QubitUnitary(unitary_group.rvs(2, random_state=rng), wire) for wire in WIRES]
        case "diagonal":
            return [qp.DiagonalQubitUnitary(np.exp(6j * rng.random(4)), ["c", "a"])]
        case "dense":
            return [qp.QubitUnitary(unitary_group.rvs(8, random_state=rng), WIRES)]
    raise ValueError(f"Unknown `kind`: {kind!r}")


def build_penalty(generators, wires, device, **options):
    """Return the normalised measured penalty of `generators`, each of which is a list of gates."""
    with qp.QueuingManager.stop_recording():
        operators = [qp.prod(*reversed(gates)) for gates in generators]
        symmetries = [fit_generators(operator, wires=wires)[0] for operator in operators]
    options = UnitaryPenaltyOptions(method="measured", normalize=True, device=device, **options)
    return MeasuredPenalty(symmetries, wires, options)


def compute_expected_norm(generator, weights):
    """Return the normalised Eq. 13 of `generator` at `weights`, from dense matrices."""
    S = qp.matrix(qp.tape.QuantumScript(generator), WIRES)
    W = qp.matrix(qp.tape.QuantumScript(build_gates(weights)), WIRES)
    return compute_commutator_norm(S, W) / np.sqrt(8)


def compute_value_and_gradient(function, weights):
    compute_gradient = qp.grad(function)
    gradient = compute_gradient(qp.numpy.array(weights))
    return float(compute_gradient.forward), np.array(gradient)


@pytest.mark.parametrize("kind", ["pauli", "permutation", "product", "diagonal", "dense"])
@settings(max_examples=3, derandomize=True, deadline=None, phases=[Phase.generate])
@given(seed=st.integers(0, 999), device=st.sampled_from(["lightning.qubit", "default.qubit"]))
def test_full_basis_gives_exact_norm_and_gradient(kind, seed, device):
    generator = build_generator(kind, seed)
    weights = np.random.default_rng(seed).normal(size=3)
    penalty = build_penalty([generator], WIRES, device)
    value, gradient = compute_value_and_gradient(lambda w: penalty([build_gates(w)], 0), weights)

    expected_gradient = compute_finite_differences(
        partial(compute_expected_norm, generator), weights
    )
    assert value == pytest.approx(compute_expected_norm(generator, weights), abs=1e-10)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-7)
    assert penalty.standard_error == 0


def test_anticommuting_gates_give_maximum_penalty():
    # A Hilbert-Schmidt test would give 0 here.
    penalty = build_penalty([[qp.Z(0)]], [0], "default.qubit")
    assert penalty([[qp.X(0)]], step=0) == pytest.approx(2)


def test_generators_share_one_submission():
    device = qp.device("default.qubit")
    generators = [build_generator("pauli"), build_generator("product")]
    with qp.Tracker(device) as tracker:
        penalty = build_penalty(generators, WIRES, device)
        squares, _ = penalty.measure_squares(build_gates(WEIGHTS), step=0)

    expected = [compute_expected_norm(generator, WEIGHTS) ** 2 for generator in generators]
    np.testing.assert_allclose(squares, expected, atol=1e-10)
    assert tracker.totals["batches"] == 1
    assert tracker.totals["executions"] == 16


@pytest.mark.parametrize(("shots", "n_states"), [(20, None), (None, 3), (20, 3)])
def test_square_unbiased_with_calibrated_standard_error(shots, n_states):
    generator = build_generator("diagonal")
    n_repeats = 200
    penalty = build_penalty(
        [generator] * n_repeats, WIRES, "lightning.qubit", shots=shots, n_states=n_states
    )
    squares, errors = penalty.measure_squares(build_gates(WEIGHTS), step=0)

    expected = compute_expected_norm(generator, WEIGHTS) ** 2
    assert abs(squares.mean() - expected) < 3.5 * squares.std() / np.sqrt(n_repeats)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(squares.std(), rel=0.15)


def test_square_gradient_unbiased():
    generator = build_generator("pauli")
    n_repeats = 50
    penalty = build_penalty([generator], WIRES, "lightning.qubit", shots=30, n_states=2)

    def measure_square(w, step):
        squares, _ = penalty.measure_squares(build_gates(w), step)
        return squares[0]

    compute_gradient = qp.grad(measure_square, argnums=0)
    draws = np.array([compute_gradient(qp.numpy.array(WEIGHTS), step) for step in range(n_repeats)])

    expected = compute_finite_differences(
        lambda w: compute_expected_norm(generator, w) ** 2, WEIGHTS
    )
    standard_errors = draws.std(axis=0) / np.sqrt(n_repeats)
    assert (abs(draws.mean(axis=0) - expected) < 3.5 * standard_errors).all()
    assert abs(expected).max() > 10 * standard_errors.max()


@pytest.mark.parametrize("shots", [None, 1, 100])
@pytest.mark.parametrize("angle", [0.0, 1e-9, 0.1])
def test_gradient_bounded_near_zero(shots, angle):
    penalty = build_penalty([[qp.Z(0)]], [0], "lightning.qubit", shots=shots)

    def measure_norm(w):
        return penalty([[qp.RX(w[0], 0)]], step=0)

    for _ in range(20):
        value, gradient = compute_value_and_gradient(measure_norm, [angle])
        # The exact norm is 2 |sin(angle / 2)|, whose derivative is at most 1.
        assert 0 <= value <= 2
        assert abs(gradient[0]) < 2
        if angle == 0:
            assert gradient[0] == 0


def test_step_seeds_basis_states():
    generators = [build_generator("dense")]
    penalty = build_penalty(generators, WIRES, "lightning.qubit", n_states=4, seed=1)
    first, second, repeated = (penalty([build_gates(WEIGHTS)], step) for step in (5, 6, 5))

    assert first == repeated
    assert first != second


@pytest.mark.parametrize("n_wires", [4, 16])
@pytest.mark.parametrize(
    ("kind", "max_gates_per_wire"), [("product", 2), ("pauli", 2), ("permutation", 16)]
)
def test_structured_symmetry_has_linear_two_wire_gate_count(kind, max_gates_per_wire, n_wires):
    wires = range(n_wires)
    factors = [qp.QubitUnitary(unitary_group.rvs(2, random_state=wire), wire) for wire in wires]
    symmetries = {
        "product": fit_generators(qp.prod(*factors), wires=wires)[0],
        "pauli": pauli_symmetry("XY" * (n_wires // 2)),
        "permutation": permutation_symmetry([*wires[1:], 0]),
    }
    options = UnitaryPenaltyOptions(method="measured", device="default.qubit", n_states=2)
    penalty = MeasuredPenalty([symmetries[kind]], wires, options)

    plan = sr.plan(penalty, [[qp.RY(0.3, 0)]], 0)
    assert n_wires <= plan.two_wire_gates <= max_gates_per_wire * n_wires


def layered_circuit(x, w):
    for wire in range(len(w)):
        qp.RY(x[wire], wire)
    for wire in range(len(w)):
        qp.RX(w[wire], wire)
    for wire in range(len(w) - 1):
        qp.CZ([wire, wire + 1])
    return qp.expval(qp.Z(0))


def test_public_measured_penalty_matches_exact_penalty():
    device = qp.device("default.qubit", wires=4)
    qnode = qp.QNode(layered_circuit, device)
    data = {"x": np.random.default_rng(0).random((20, 3))}
    with qp.Tracker(device) as tracker:
        exact = sr.symmetry_penalty(qnode, data, {"w": WEIGHTS})
        expected = compute_value_and_gradient(exact, WEIGHTS)
        assert not tracker.totals, "the default penalty submitted a circuit"
        measured = sr.symmetry_penalty(
            qnode, data, {"w": WEIGHTS}, method="measured", device=device
        )
        actual = compute_value_and_gradient(measured, WEIGHTS)

    assert tracker.totals["executions"] == 8
    np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), atol=1e-9)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_framework_gradient_matches_finite_differences(framework):
    module = pytest.importorskip(framework)
    generator = build_generator("pauli")
    penalty = build_penalty([generator], WIRES, "lightning.qubit")

    def measure_norm(w):
        return penalty([build_gates(w)], step=0)

    if framework == "jax":
        with module.enable_x64(True):
            gradient = module.grad(measure_norm)(module.numpy.array(WEIGHTS))
    else:
        weights = module.tensor(WEIGHTS, requires_grad=True)
        (gradient,) = module.autograd.grad(measure_norm(weights), weights)
    expected = compute_finite_differences(partial(compute_expected_norm, generator), WEIGHTS)
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


def test_40_wires_on_tensor_network_device():
    pytest.importorskip("quimb")
    weights = np.linspace(0.2, 1.4, 40)
    penalty = sr.symmetry_penalty(
        layered_circuit,
        {"x": np.zeros((2, 40))},
        {"w": weights},
        symmetry=qp.Z(20),
        fixed_gates="ansatz",
        normalize=True,
        method="measured",
        device=qp.device("default.tensor", wires=41, max_bond_dim=32),
        n_states=2,
    )
    # Z commutes with the CZ chain, so only the RX on wire 20 contributes, for every basis state.
    assert penalty(weights) == pytest.approx(2 * np.sin(weights[20] / 2), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_states": 1}, ValueError, "`n_states` is 1"),
        ({"n_states": 2**30}, TooLargeError, "Pass fewer"),
        ({"device": qp.device("default.qubit", wires=30)}, ValueError, "needs 31 wires"),
    ],
)
def test_invalid_options_raise(options, error, message):
    options = {"device": "default.qubit"} | options
    with pytest.raises(error, match=message):
        penalty = build_penalty([[qp.Z(0)]], range(30), **options)
        penalty([[]], step=0)


@pytest.mark.parametrize("device", ["default.qubit", "symreg.qubit"])
def test_hamiltonian_evolution_under_autograd(device):
    hamiltonian = qp.X(0) + qp.Y(0) @ qp.Z(1) + 0.5 * qp.Z(0)
    symmetry = qp.Z(0) @ qp.X(1)

    def compute_expected(time):
        S = qp.matrix(symmetry)
        W = expm(-1j * time * qp.matrix(hamiltonian))
        return np.linalg.norm(S @ W - W @ S)

    penalty = sr.symmetry_penalty(
        lambda w: qp.evolve(hamiltonian, w),
        weights={"w": 0.4},
        symmetry=symmetry,
        method="measured",
        device=device,
    )
    time = qp.numpy.array(0.4)
    expected_derivative = compute_finite_differences(compute_expected, 0.4, step=1e-6)
    assert penalty(time) == pytest.approx(compute_expected(0.4), abs=1e-7)
    assert qp.grad(penalty)(time) == pytest.approx(expected_derivative, abs=1e-7)


def test_dense_symmetry_plan_matches_tracker():
    X = np.random.default_rng(0).random((20, 4))
    weights = np.ones(4)
    device = qp.device("default.qubit")
    penalty = sr.symmetry_penalty(
        layered_circuit, {"x": X}, {"w": weights}, method="measured", device=device
    )
    with qp.Tracker(device) as tracker:
        penalty(weights)
    assert sr.plan(penalty, weights).circuits == 16
    assert tracker.totals["executions"] == 16
