"""Tests of the cut, which splits a circuit into its encoding and its ansatz W."""

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pennylane_symreg.circuits.capture import CapturedCircuit
from pennylane_symreg.errors import CutError

SAMPLES = np.random.default_rng(0).uniform(0.2, 1.2, (40, 2))
WEIGHTS = np.array([0.3, 0.7])


def find_cut(circuit, samples=SAMPLES, weights=WEIGHTS, **options):
    """Cut `circuit(x, w)`, with `samples` as the values of `x` and `weights` as `w`."""
    captured = CapturedCircuit(circuit, {"x": samples}, {"w": weights}, None)
    return captured.find_cut(**options)


def format_gates(gates):
    """Return each gate's name followed by its wires, such as `"CZ01"`."""
    labels = []
    for gate in gates:
        wire_labels = "".join(map(str, gate.wires))
        labels.append(f"{gate.name}{wire_labels}")
    return labels


def format_cut(cut, weights=WEIGHTS):
    """Return the gate labels of the encoding of `cut`, then of each ansatz block at `weights`."""
    encoding_labels = format_gates(cut.encoding_gates)
    block_labels = [format_gates(block) for block in cut.record_ansatz({"w": weights})]
    return encoding_labels, *block_labels


def apply_basic_circuit(x, w):
    qp.RY(x[0], 0)
    qp.RY(x[1], 1)
    qp.RY(w[0], 0)
    qp.RY(w[1], 1)
    qp.CZ([0, 1])
    return qp.expval(qp.Z(0))


def create_qnode(function, wires=None):
    return qp.QNode(function, qp.device("default.qubit", wires=wires))


def test_cut_separates_encoding_from_ansatz():
    cut = find_cut(apply_basic_circuit)
    assert format_cut(cut) == (["RY0", "RY1"], ["RY0", "RY1", "CZ01"])


def test_barrier_adds_no_dependency_between_wires():
    def circuit(x, w):
        for wire in range(2):
            qp.RX(x[wire], wire)
            qp.RY(w[wire], wire)
            qp.Barrier([0, 1])

    assert format_cut(find_cut(circuit)) == (["RX0", "RX1"], ["RY0", "RY1"])


@pytest.mark.parametrize(
    ("fixed_gates", "expected"),
    [
        ("encoding", (["Hadamard0", "RZ0", "CNOT01"], ["RY1", "S1"])),
        ("ansatz", (["Hadamard0", "RZ0"], ["CNOT01", "RY1", "S1"])),
    ],
)
def test_fixed_gates_option_assigns_only_ambiguous_gates(fixed_gates, expected):
    def circuit(x, w):
        qp.Hadamard(0)
        qp.RZ(x[0], 0)
        qp.CNOT([0, 1])
        qp.RY(w[0], 1)
        qp.S(1)

    cut = find_cut(circuit, fixed_gates=fixed_gates)
    assert format_cut(cut) == expected
    assert format_gates(cut.fixed) == ["CNOT01"]


@pytest.mark.parametrize("samples", [SAMPLES * [1, 0], SAMPLES[:1], np.ones((5, 2), int)])
def test_constant_feature_counts_as_data(samples):
    cut = find_cut(apply_basic_circuit, samples, fixed_gates="ansatz")
    assert format_cut(cut) == (["RY0", "RY1"], ["RY0", "RY1", "CZ01"])
    assert not cut.fixed


def test_constant_bit_counts_as_data():
    def circuit(x, w):
        if x[0] == 1:
            qp.X(0)
        qp.BasisState(x[1:], [1])
        qp.CRY(w[0], [0, 1])

    cut = find_cut(circuit, np.ones((3, 2), int), fixed_gates="ansatz")
    assert format_cut(cut)[1] == ["CRY01"]


def test_reuploaded_constant_feature_raises():
    def circuit(x, w):
        qp.RY(x[0], 0)
        qp.RY(w[0], 0)
        qp.RZ(x[1], 0)

    with pytest.raises(CutError, match=r"RZ on wires \[0\].*per_block=True"):
        find_cut(circuit, SAMPLES * [1, 0])


@pytest.mark.parametrize("samples", [SAMPLES, 0 * SAMPLES])
@pytest.mark.parametrize("per_block", [False, True])
def test_data_weight_product_raises_at_zero_weights(samples, per_block):
    def circuit(x, w):
        qp.RX(x[0] * w[0], 0)
        qp.RY(w[1], 0)

    with pytest.raises(CutError, match=r"RX on wires \[0\] depends on both"):
        find_cut(circuit, samples, np.zeros(2), per_block=per_block)


@pytest.mark.parametrize(
    "apply_branch", [lambda w: qp.Hadamard(0), lambda w: qp.RX(w[1], 0), lambda w: qp.RX(w[1], 1)]
)
def test_unprobed_ansatz_branch_raises_on_triggering_sample(apply_branch):
    def circuit(x, w):
        qp.RY(x[0], 0)
        qp.RY(x[1], 1)
        qp.RY(w[0], 0)
        if x[0] == 0.7:
            apply_branch(w)

    with pytest.raises(CutError):
        find_cut(circuit).record_encoding(x=np.array([0.7, 0.7]))


def test_unprobed_ansatz_angle_raises_on_triggering_sample():
    def circuit(x, w):
        qp.RY(x[0], 0)
        qp.RY(w[0] + (x[0] == 0.7), 0)

    with pytest.raises(CutError, match="both"):
        find_cut(circuit).record_encoding(x=np.array([0.7, 0.7]))


def test_encoding_includes_unprobed_branch():
    def circuit(x, w):
        if x[0] == 0.7:
            qp.Hadamard(0)
        qp.RY(x[0], 0)
        qp.RX(w[0], 0)

    gates = find_cut(circuit).record_encoding(x=np.array([0.7, 0.0]))
    assert format_gates(gates) == ["Hadamard0", "RY0"]


def test_branching_circuit_has_bounded_calls_per_sample():
    calls = []

    def circuit(x, w):
        calls.append(x)
        for wire in np.flatnonzero(x):
            qp.X(wire)
        qp.MultiRZ(w[0], range(6))

    bitstrings = (np.arange(64)[:, None] >> np.arange(6)) & 1
    cut = find_cut(circuit, bitstrings)
    for _ in range(2):
        for bits in bitstrings:
            expected = [f"PauliX{wire}" for wire in np.flatnonzero(bits)]
            assert format_gates(cut.record_encoding(x=bits)) == expected
    assert len(calls) < 15 * len(bitstrings)


def test_ansatz_includes_weight_dependent_branches():
    def circuit(x, w):
        qp.RY(x[0], 0)
        if w[0] > 0:
            qp.Hadamard(0)
        qp.RX(w[1], 0)
        if w[1] > 50:
            qp.S(0)

    cut = find_cut(circuit)
    assert format_cut(cut, [1.0, 1.0]) == (["RY0"], ["Hadamard0", "RX0"])
    assert format_cut(cut, [-1.0, 99.0]) == (["RY0"], ["RX0", "S0"])


@pytest.mark.parametrize("reuploads_data", [True, False])
def test_invalid_cut_at_unprobed_weights_raises(reuploads_data):
    def circuit(x, w):
        is_unprobed = w[0] > 50
        shifts_encoding = is_unprobed and not reuploads_data
        qp.RY(x[0] + shifts_encoding, 0)
        qp.RX(w[0], 0)
        if is_unprobed and reuploads_data:
            qp.RZ(x[1], 0)

    with pytest.raises(CutError):
        find_cut(circuit).record_ansatz({"w": np.array([99.0, 0.0])})


def test_reuploading_in_hyperparameter_or_long_array_raises():
    def encode_in_hyperparameter(x, w):
        pauli_word = "Y"
        if x[0] > 0.7:
            pauli_word = "X"
        qp.RY(w[0], 0)
        qp.PauliRot(0.3, pauli_word, 0)

    def encode_in_long_array(x, w):
        phases = np.ones(2048, complex)
        phases[1000] = np.exp(1j * x[0])
        qp.RY(w[0], 0)
        qp.DiagonalQubitUnitary(phases, range(11))

    for circuit in (encode_in_hyperparameter, encode_in_long_array):
        with pytest.raises(CutError, match="uploads data"):
            find_cut(circuit)


def test_cut_supports_template_with_local_function():
    def circuit(x, w):
        def apply_block(weights, wires):
            qp.CRY(weights[0], wires)

        qp.AngleEmbedding(x, [0, 1])
        qp.MPS([0, 1], 2, apply_block, 1, [w[:1]])

    assert format_cut(find_cut(circuit)) == (["AngleEmbedding01"], ["MPS01"])


def test_per_block_cut_supports_leading_trainable_gate():
    def circuit(x, w):
        qp.RX(w[0], 0)
        qp.RY(x[0], 0)
        qp.RZ(w[1], 0)
        qp.Hadamard(0)
        qp.RY(x[1], 0)

    cut = find_cut(circuit, per_block=True)
    assert format_cut(cut) == (["RY0"], ["RX0"], ["RZ0", "Hadamard0"])


def reuse_measured_wire(w):
    qp.measure(0)
    qp.RX(w[1], 0)


@pytest.mark.parametrize(
    ("apply_suffix", "message"),
    [
        (lambda w: qp.measure(0, postselect=1), "post-selects"),
        (lambda w: qp.Projector([0], 0), "post-selects"),
        (lambda w: qp.measure(0, reset=True), "resets"),
        (reuse_measured_wire, r"RX on wires \[0\] reuses"),
        (lambda w: qp.BitFlip(0.1, 0), r"BitFlip on wires \[0\] is noise"),
        (lambda w: qp.RZ(np.random.default_rng().random(), 0), r"RZ on wires \[0\] differs"),
        (lambda w: qp.StatePrep(w, 1, normalize=True), "prepares a state"),
        (lambda w: qp.RX(w, 0), "batch"),
    ],
)
def test_ansatz_without_unique_unitary_raises(apply_suffix, message):
    def circuit(x, w):
        qp.RY(x[0], 0)
        qp.RY(w[0], 0)
        apply_suffix(w)

    with pytest.raises(CutError, match=message):
        find_cut(circuit)


def test_unused_weights_raise():
    with pytest.raises(CutError, match="closure"):
        find_cut(lambda x, w: qp.RY(x[0], 0))


def test_output_preserving_transforms_preserve_cut():
    qnode = create_qnode(apply_basic_circuit)
    qnode = qp.transforms.merge_rotations(qnode)
    qnode = qp.transforms.split_non_commuting(qnode)
    assert format_cut(find_cut(qnode)) == format_cut(find_cut(apply_basic_circuit))


def test_circuit_modifying_transforms_apply_before_cut():
    @qp.transform
    def add_phase(tape):
        transformed_tape = tape.copy(operations=[*tape.operations, qp.S(0)])
        return [transformed_tape], lambda results: results[0]

    phase_qnode = add_phase(create_qnode(apply_basic_circuit))
    assert format_cut(find_cut(phase_qnode))[1] == ["RY0", "RY1", "CZ01", "S0"]

    remapped_qnode = qp.map_wires(create_qnode(apply_basic_circuit), {0: 5})
    assert find_cut(remapped_qnode).wires == (1, 5)

    noisy_qnode = qp.noise.insert(
        create_qnode(apply_basic_circuit), qp.BitFlip, 0.1, position="all"
    )
    with pytest.raises(CutError, match="noise"):
        find_cut(noisy_qnode)


@pytest.mark.parametrize(
    ("wire_labels", "device_wires", "expected"),
    [
        ((1, 0), None, (0, 1)),
        (("b", "a"), None, ("a", "b")),
        (("b", 0), None, ("b", 0)),
        ((0, 1), [2, 1, 0], (1, 0)),
    ],
)
def test_wire_order(wire_labels, device_wires, expected):
    def circuit(x, w):
        qp.RY(x[0], wire_labels[0])
        qp.RY(w[0], wire_labels[0])
        return qp.expval(qp.Z(wire_labels[1]))

    assert find_cut(create_qnode(circuit, device_wires)).wires == expected


def test_unbound_or_unknown_argument_raises():
    with pytest.raises(ValueError, match=r"'depth' has no default.*settings"):
        find_cut(lambda x, w, depth: None)
    with pytest.raises(ValueError, match=r"no argument 'x'.*inputs, w"):
        find_cut(lambda inputs, w: None)


ANGLE_SOURCES = st.sampled_from(["data", "weight", "constant"])
WIRE_LISTS = st.lists(st.integers(0, 3), min_size=1, max_size=2, unique=True)
GATE_LISTS = st.lists(st.tuples(ANGLE_SOURCES, WIRE_LISTS), min_size=1, max_size=8)


def find_ansatz_indices(gates):
    """Return the indices of the trainable gates and of all their causal successors."""
    ansatz_wires = set()
    ansatz_indices = []
    for index, (angle_source, wires) in enumerate(gates):
        if angle_source == "weight" or ansatz_wires.intersection(wires):
            ansatz_wires.update(wires)
            ansatz_indices.append(index)
    return ansatz_indices


@settings(max_examples=150, derandomize=True, deadline=None)
@given(GATE_LISTS)
def test_cut_matches_causal_order(gates):
    def circuit(x, w):
        angles = {"data": x[0], "weight": w[0], "constant": 0.0}
        for index, (angle_source, wires) in enumerate(gates):
            # The offset encodes `index` in the angle, which identifies the gate after the cut.
            qp.MultiRZ(angles[angle_source] + 100 * index, wires)

    expected_indices = find_ansatz_indices(gates)
    reuploads_data = any(gates[index][0] == "data" for index in expected_indices)
    if not expected_indices or reuploads_data:
        with pytest.raises(CutError):
            find_cut(circuit, SAMPLES[:3])
    else:
        (block,) = find_cut(circuit, SAMPLES[:3]).record_ansatz({"w": WEIGHTS})
        assert [int(gate.data[0] // 100) for gate in block] == expected_indices
