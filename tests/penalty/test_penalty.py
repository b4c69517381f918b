"""Tests of `symmetry_penalty` and `regularize` for the commutator of S with the ansatz W."""

import inspect
import pickle

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane import numpy as pnp
from scipy import stats

import pennylane_symreg as sr
from pennylane_symreg.errors import CutError, SymmetryWarning, TooLargeError
from tests.penalty.oracles import (
    compute_circuit_matrix,
    compute_commutator_norm,
    compute_finite_differences,
    compute_mean_density,
    gate_lists,
    queue_gates,
    queue_layers,
)

SAMPLES = np.random.default_rng(0).uniform(0.2, 1.4, (12, 2))
WEIGHTS = np.random.default_rng(1).normal(size=(2, 2, 2))


def embed_angles(x):
    qp.AngleEmbedding(x, [0, 1], "Y")


def apply_layered_circuit(x, w):
    n_wires = qp.math.shape(w)[-1]
    qp.AngleEmbedding(x, range(n_wires), "Y")
    queue_layers(w)
    return qp.expval(qp.Z(0))


def apply_amplitude_circuit(x, w):
    qp.AmplitudeEmbedding(x, 0, normalize=True)
    qp.RY(w, 0)


def build_penalty(circuit=apply_layered_circuit, samples=SAMPLES, weights=WEIGHTS, **options):
    return sr.symmetry_penalty(circuit, {"x": samples}, {"w": weights}, **options)


def sample_penalty(penalty, call_count):
    """Return the values and standard errors of `call_count` calls of `penalty` at `WEIGHTS`."""
    values = []
    standard_errors = []
    for _ in range(call_count):
        values.append(penalty(WEIGHTS))
        standard_errors.append(penalty.standard_error)
    return np.array(values), np.array(standard_errors)


@pytest.mark.parametrize(
    ("gate", "angle", "expected_value", "expected_gradient"),
    [(qp.RX, np.pi / 3, 1.414214, 1.224745), (qp.RY, 0.0, 0, 0)],
)
def test_single_rotation_matches_closed_form(gate, angle, expected_value, expected_gradient):
    penalty = sr.symmetry_penalty(lambda w: gate(w, 0), weights={"w": angle}, symmetry=qp.Z(0))
    weight = pnp.array(angle)
    assert penalty(weight) == pytest.approx(expected_value, abs=1e-6)
    assert qp.grad(penalty)(weight) == pytest.approx(expected_gradient, abs=1e-6)


def test_wire_order_ignores_gate_order():
    def circuit(w):
        qp.RX(w[0], 1)
        qp.RZ(w[1], 0)

    z_on_first_wire = np.diag([1, 1, -1, -1])
    with pytest.warns(SymmetryWarning, match="always zero"):
        penalty = sr.symmetry_penalty(circuit, None, {"w": [0, 0]}, symmetry=z_on_first_wire)
    assert penalty([np.pi / 3, 0.4]) == 0


def test_ansatz_excludes_encoding_with_explicit_symmetry():
    def circuit(x, w):
        qp.RY(x, 0)
        qp.RY(w, 0)

    penalty = build_penalty(circuit, samples=[1.0], weights=0.0, symmetry=qp.Z(0))
    assert penalty(np.pi / 3) == pytest.approx(1.414214, abs=1e-6)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(gate_lists(3, 3, max_size=8), st.integers(0, 2**32))
def test_random_circuits_match_dense_matrices(gates, seed):
    rng = np.random.default_rng(seed)
    gates = [("RX", (wire,), wire) for wire in range(3)] + gates
    samples = rng.normal(size=(9, 3))
    weights = rng.uniform(-3, 3, 3)

    def encode_sample(x):
        qp.Rot(*x, 1)
        qp.CRY(x[0], [1, 2])
        qp.RX(x[2], 0)
        qp.IsingXX(x[1], [0, 1])

    def circuit(x, w):
        encode_sample(x)
        queue_gates(gates, w)

    penalty = build_penalty(circuit, samples, weights, seed=seed)
    symmetry = penalty.symmetry.matrix()
    density = compute_mean_density(encode_sample, range(3), samples)

    def compute_expected_penalty(w):
        unitary = compute_circuit_matrix(queue_gates, range(3), gates, w)
        return compute_commutator_norm(symmetry, unitary)

    np.testing.assert_allclose(symmetry @ density, density @ symmetry, atol=1e-10)
    assert penalty(weights) == pytest.approx(compute_expected_penalty(weights), abs=1e-11)

    autograd_gradient = qp.grad(penalty)(pnp.array(weights))
    expected_gradient = compute_finite_differences(compute_expected_penalty, weights)
    np.testing.assert_allclose(autograd_gradient, expected_gradient, atol=1e-6)
    _, gradients = penalty.value_and_gradient(weights)
    np.testing.assert_allclose(gradients["w"], autograd_gradient, atol=1e-12)


@pytest.mark.parametrize("device_name", ["lightning.qubit", "default.qubit", "symreg.qubit"])
def test_optimizer_reduces_penalty_without_device_executions(device_name):
    qnode = qp.QNode(apply_layered_circuit, qp.device(device_name, wires=2))
    initial_output = qnode(SAMPLES[0], WEIGHTS)
    with qp.Tracker(qnode.device) as tracker:
        penalty = build_penalty(qnode)
        qp.grad(penalty)(pnp.array(WEIGHTS))
        penalty.explain()
    assert not tracker.totals
    assert qnode(SAMPLES[0], WEIGHTS) == initial_output

    cost = sr.regularize(lambda w: 0.01 * qnode(SAMPLES[0], w), penalty, strength=1.0)
    optimizer = qp.AdamOptimizer(0.1)
    weights = pnp.array(WEIGHTS)
    for _ in range(30):
        weights = optimizer.step(cost, weights)
    assert penalty(weights) < 0.6 * penalty(WEIGHTS)


def test_regularize_preserves_signature_and_binds_weights():
    def compute_loss(theta, samples, *, offset=1.0):
        return theta.sum() + samples.sum() + offset

    penalty = build_penalty()
    cost = sr.regularize(compute_loss, penalty, 0.2)
    assert inspect.signature(cost) == inspect.signature(compute_loss)
    expected = compute_loss(WEIGHTS, SAMPLES, offset=3.0) + 0.2 * penalty(WEIGHTS)
    assert cost(WEIGHTS, SAMPLES, offset=3.0) == expected
    assert cost(samples=SAMPLES, theta=WEIGHTS, offset=3.0) == expected

    qnode = qp.QNode(apply_layered_circuit, qp.device("default.qubit"))
    qnode_cost = sr.regularize(qnode, penalty, 2)
    assert qnode_cost(SAMPLES[0], WEIGHTS) == qnode(SAMPLES[0], WEIGHTS) + 2 * penalty(WEIGHTS)

    with pytest.raises(ValueError, match="strength"):
        sr.regularize(compute_loss, penalty, -1)


def test_ambiguous_positional_weights_raise():
    def circuit(a, b):
        qp.RX(a, 0)
        qp.RZ(b, 0)

    penalty = sr.symmetry_penalty(circuit, weights={"b": 0.0, "a": 0.0}, symmetry=qp.Z(0))
    keyword_value = penalty(a=np.pi / 3, b=0.0)
    assert keyword_value == pytest.approx(np.sqrt(2))
    assert penalty(np.pi / 3, b=0.0) == keyword_value
    with pytest.raises(TypeError, match="by name"):
        penalty(np.pi / 3, 0.0)

    cost = sr.regularize(lambda a, b: 0, penalty, 1)
    assert cost(np.pi / 3, 0.0) == pytest.approx(np.sqrt(2))
    with pytest.raises(TypeError, match="same order"):
        sr.regularize(lambda a, other: 0, penalty, 1)


def test_explicit_symmetry_requires_fixed_gates_option():
    def circuit(x, w):
        qp.RY(x, 0)
        qp.Hadamard(0)
        qp.RX(w, 0)

    samples = SAMPLES[:, 0]
    with pytest.raises(CutError, match=r"Hadamard.*fixed_gates="):
        build_penalty(circuit, samples, weights=0.0, symmetry=qp.Z(0))

    pauli_z = np.diag([1, -1])
    rotation = qp.matrix(qp.RX(0.4, 0))
    expected_unitaries = {"encoding": rotation, "ansatz": rotation @ qp.matrix(qp.Hadamard(0))}
    for side, unitary in expected_unitaries.items():
        penalty = build_penalty(circuit, samples, weights=0.0, symmetry=pauli_z, fixed_gates=side)
        assert penalty(0.4) == pytest.approx(compute_commutator_norm(pauli_z, unitary))


def test_penalty_without_data_uses_full_circuit_and_requires_symmetry():
    def circuit(w):
        qp.Hadamard(0)
        qp.RX(w, 0)

    penalty = sr.symmetry_penalty(circuit, weights={"w": 0.0}, symmetry=qp.Z(0))
    unitary = compute_circuit_matrix(circuit, [0], 0.4)
    assert penalty(0.4) == pytest.approx(compute_commutator_norm(np.diag([1, -1]), unitary))
    assert penalty.density is None
    with pytest.raises(ValueError, match="data"):
        sr.symmetry_penalty(circuit, weights={"w": 0.0})


@pytest.mark.parametrize("symmetry", ["spectral", qp.Z(0)])
def test_ansatz_branch_on_single_sample_raises(symmetry):
    samples = np.random.default_rng(2).uniform(0, 1, (300, 2))
    samples[211] = 0.5

    def circuit(x, w):
        qp.AngleEmbedding(x, [0, 1])
        queue_layers(w)
        if x[0] == 0.5:
            qp.Hadamard(1)

    with pytest.raises(CutError, match="Hadamard"):
        build_penalty(circuit, samples, symmetry=symmetry)


def test_per_block_penalty_equals_mean_over_blocks():
    def circuit(x, w):
        for block in range(2):
            embed_angles((block + 1) * x)
            queue_layers(w[block : block + 1])

    with pytest.raises(CutError, match="per_block=True"):
        build_penalty(circuit)
    penalty = build_penalty(circuit, per_block=True)

    def compute_expected_penalty(w):
        norms = []
        for block in range(2):
            unitary = compute_circuit_matrix(queue_layers, [0, 1], w[block : block + 1])
            norms.append(compute_commutator_norm(penalty.symmetry.matrix(), unitary))
        return np.mean(norms)

    expected_density = compute_mean_density(embed_angles, [0, 1], SAMPLES)
    np.testing.assert_allclose(penalty.density.matrix(), expected_density, atol=1e-12)
    assert penalty(WEIGHTS) == pytest.approx(compute_expected_penalty(WEIGHTS))

    gradient = qp.grad(penalty)(pnp.array(WEIGHTS))
    expected_gradient = compute_finite_differences(compute_expected_penalty, WEIGHTS)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-7)


def test_distribution_density_matches_closed_form():
    penalty = build_penalty(samples=[stats.uniform(0, np.pi / 2)] * 2)
    wire_density = np.array([[np.pi / 2 + 1, 1], [1, np.pi / 2 - 1]]) / np.pi
    expected = np.kron(wire_density, wire_density)
    np.testing.assert_allclose(penalty.density.matrix(), expected, atol=1e-10)


def test_separate_density_and_ansatz_match_full_circuit():
    density = sr.input_density(embed_angles, SAMPLES)
    penalty = sr.symmetry_penalty(queue_layers, density, {"w": WEIGHTS})
    assert penalty(WEIGHTS) == pytest.approx(build_penalty()(WEIGHTS))


def test_refresh_updates_samples_and_preserves_state_on_error():
    penalty = build_penalty()
    cost = sr.regularize(lambda w: 0.0, penalty, 1.0)
    expected = build_penalty(samples=2 * SAMPLES)(WEIGHTS)
    assert expected != build_penalty()(WEIGHTS)

    penalty.refresh(2 * SAMPLES)
    assert cost(WEIGHTS) == expected

    with pytest.raises(ValueError, match="NaN"):
        penalty.refresh({"x": SAMPLES * np.nan})
    assert cost(WEIGHTS) == expected


def test_input_containers_and_dtypes_match_float_array():
    pandas = pytest.importorskip("pandas")
    pixels = np.random.default_rng(3).integers(0, 255, (9, 2)).astype(np.uint8)

    def circuit(x, w):
        apply_layered_circuit(2 * x / 255, w)

    expected = build_penalty(circuit, pixels.astype(float))(WEIGHTS)
    for samples in (pixels, pixels.tolist(), pandas.DataFrame(pixels), pixels.astype(np.float32)):
        penalty = build_penalty(circuit, samples, WEIGHTS.tolist())
        assert penalty(WEIGHTS.tolist()) == pytest.approx(expected, abs=1e-10)


def test_local_generators_match_dense_matrices():
    rng = np.random.default_rng(4)
    samples = rng.uniform(0, 1, (20, 6))
    weights = rng.normal(size=(1, 2, 6))
    penalty = build_penalty(samples=samples, weights=weights, symmetry="local")
    unitary = compute_circuit_matrix(queue_layers, range(6), weights)
    norms = [compute_commutator_norm(generator.matrix(), unitary) for generator in penalty.symmetry]
    assert penalty(weights) == pytest.approx(np.mean(norms) / 8, abs=1e-12)


def test_discovery_uses_labels_and_warns_without_symmetry():
    samples = np.random.default_rng(6).uniform(0, 1, (600, 2))
    penalty = build_penalty(samples=samples, symmetry="discover", labels=samples.sum(1) > 1)
    swap = qp.matrix(qp.SWAP([0, 1]))
    unitary = compute_circuit_matrix(queue_layers, [0, 1], WEIGHTS)
    assert penalty(WEIGHTS) == pytest.approx(compute_commutator_norm(swap, unitary))
    assert "swap (0 1)" in penalty.explain()

    with pytest.raises(ValueError, match="labels"):
        penalty.refresh(samples)

    with pytest.warns(SymmetryWarning, match="no symmetry"):
        penalty.refresh(samples, labels=samples[:, 0] > 0.5)
    assert penalty(WEIGHTS) == 0
    assert not qp.grad(penalty)(pnp.array(WEIGHTS)).any()
    assert "none was found" in penalty.explain()


def test_sampled_penalty_seeding_mean_and_standard_error():
    call_count = 200
    penalty = build_penalty(method="sampled", squared=True)
    values, standard_errors = sample_penalty(penalty, call_count)
    assert build_penalty(method="sampled", squared=True)(WEIGHTS) == values[0]
    assert values[0] != values[1]
    assert np.sqrt(np.mean(standard_errors**2)) == pytest.approx(values.std(), rel=0.2)

    expected = build_penalty(squared=True)(WEIGHTS)
    assert values.mean() == pytest.approx(expected, abs=4 * values.std() / call_count**0.5)


@pytest.mark.parametrize("options", [{}, {"squared": True}, {"symmetry": "local"}])
def test_measured_penalty_without_shots_matches_exact(options):
    exact_penalty = build_penalty(**options)
    measured_penalty = build_penalty(method="measured", **options)
    weights = pnp.array(WEIGHTS)
    assert measured_penalty(weights) == pytest.approx(exact_penalty(weights), abs=1e-10)
    assert measured_penalty.standard_error == 0

    gradient = qp.grad(measured_penalty)(weights)
    expected_gradient = qp.grad(exact_penalty)(weights)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-9)


def test_measured_standard_error_matches_empirical_std():
    penalty = build_penalty(method="measured", device="default.qubit", shots=200)
    values, standard_errors = sample_penalty(penalty, call_count=40)
    assert standard_errors.mean() == pytest.approx(values.std(), rel=0.35)


@pytest.mark.parametrize(
    ("n_wires", "symmetry", "method", "suggested_method"),
    [(14, "spectral", "exact", "sampled"), (30, "product", "sampled", "measured")],
)
def test_wire_count_above_memory_limit_raises(n_wires, symmetry, method, suggested_method):
    samples = np.eye(3, n_wires)
    weights = np.zeros((1, 2, n_wires))
    with pytest.raises(TooLargeError, match=f"GiB.*{suggested_method}"):
        build_penalty(samples=samples, weights=weights, symmetry=symmetry, method=method)


def test_saturation_at_example_weights_warns():
    rng = np.random.default_rng(5)
    options = {"samples": rng.uniform(0, 1, (9, 12)), "symmetry": "product", "method": "sampled"}
    with pytest.warns(SymmetryWarning, match="saturated.*local"):
        saturated_penalty = build_penalty(weights=rng.uniform(0, 6, (3, 2, 12)), **options)
    assert "saturated" in saturated_penalty.explain()

    unsaturated_penalty = build_penalty(weights=np.full((2, 2, 12), 0.01), **options)
    assert "saturated" not in unsaturated_penalty.explain()


def test_explain_reports_cut_wire_order_spectrum_and_cost():
    qnode = qp.QNode(apply_layered_circuit, qp.device("default.qubit", wires=[1, 0]))
    explanation = build_penalty(qnode).explain()
    assert "[1, 0]" in explanation
    assert "1 gate: AngleEmbedding" in explanation
    assert "10 gates: 4 RZ, 4 RY, 2 CZ" in explanation
    assert "noise" in explanation
    assert "Cost" in explanation

    density = compute_mean_density(embed_angles, [0, 1], SAMPLES)
    largest_eigenvalue = np.linalg.eigvalsh(density)[-1]
    assert f"{largest_eigenvalue:.4f}"[:4] in explanation


def test_pickle_round_trip_preserves_value():
    penalty = build_penalty()
    restored_penalty = pickle.loads(pickle.dumps(penalty))
    assert restored_penalty(WEIGHTS) == pytest.approx(penalty(WEIGHTS))


@pytest.mark.parametrize("sample_count", [2, 40])
def test_zero_sample_error_reports_index_with_explicit_symmetry(sample_count):
    samples = np.random.default_rng(0).normal(size=(sample_count, 2))
    samples[1] = 0
    with pytest.raises(ValueError, match="row 1, which is all zeros"):
        build_penalty(apply_amplitude_circuit, samples, weights=0.0, symmetry=qp.Z(0))


def test_regularize_accepts_pennylane_tensor_strength():
    penalty = build_penalty()
    strength = pnp.linspace(0, 1, 3)[1]
    cost = sr.regularize(lambda w: 1.0, penalty, strength)
    assert cost(WEIGHTS) == pytest.approx(1 + 0.5 * penalty(WEIGHTS))


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"samples": SAMPLES * np.inf}, ValueError, "infinity"),
        ({"samples": SAMPLES[0]}, (ValueError, IndexError, TypeError), "all the rows"),
        ({"samples": SAMPLES[:0]}, ValueError, "empty"),
        ({"circuit": lambda x, w: qp.RY(w[4], 0)}, ValueError, "not shapes"),
        ({"labels": SAMPLES[:, 0] > 1}, ValueError, "discover"),
        ({"weights": WEIGHTS * np.nan}, ValueError, "NaN"),
        ({"symmetry": np.ones((4, 4))}, ValueError, "not unitary"),
        ({"symmetry": np.eye(8)[::-1]}, ValueError, "wires"),
        ({"method": "fast"}, ValueError, "sampled"),
        ({"fixed_gates": "both"}, ValueError, "ansatz"),
        ({"shots": 10}, ValueError, "measured"),
        ({"n_states": 10}, ValueError, "sampled"),
        ({"settings": {"w": WEIGHTS}}, ValueError, "more than one"),
        (
            {"circuit": apply_amplitude_circuit, "samples": [[3, 4], [0, 0]], "weights": 0.0},
            ValueError,
            "row 1",
        ),
    ],
)
def test_invalid_options_raise(options, error_type, message):
    with pytest.raises(error_type, match=message):
        build_penalty(**options)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(WEIGHTS + 1j, "complex"), (WEIGHTS[:1], "shape"), (WEIGHTS * np.nan, "NaN")],
)
def test_call_with_invalid_weights_raises(weights, message):
    penalty = build_penalty()
    with pytest.raises(ValueError, match=message):
        penalty(weights)


def test_call_with_sample_argument_raises():
    penalty = build_penalty()
    with pytest.raises(TypeError, match="nothing else: w"):
        penalty(SAMPLES[0], WEIGHTS)


def test_data_without_argument_name_raises():
    with pytest.raises(ValueError, match="must map"):
        sr.symmetry_penalty(apply_layered_circuit, SAMPLES, {"w": WEIGHTS})


def test_missing_weights_raise():
    with pytest.raises(ValueError, match="weights"):
        sr.symmetry_penalty(apply_layered_circuit, {"x": SAMPLES})
