import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg import qcnn_qnode
from pennylane_symreg.circuits import build_qcnn_circuit
from pennylane_symreg.circuits.blocks import build_block_ansatz
from pennylane_symreg.circuits.qcnn import iterate_qcnn_layers
from tests.devices import DEFAULT_DEVICE

# The number of weights of each block, and <Z> of Hur, Kim and Park's implementation.
REFERENCE_VALUES = {
    "hkp1": (2, 0.150867774998),
    "hkp2": (2, -0.021249739762),
    "hkp3": (4, 0.070493667523),
    "hkp4": (6, -0.096291461713),
    "hkp5": (6, -0.005226985803),
    "hkp6": (6, -0.019535039586),
    "hkp7": (10, 0.151782059588),
    "hkp8": (10, -0.123619127312),
    "hkp9": (15, -0.061778883487),
}


@pytest.mark.parametrize("device", ["lightning.qubit", "default.qubit", "symreg.qubit"])
@pytest.mark.parametrize("name", REFERENCE_VALUES)
def test_named_block_matches_reference_value(name, device):
    n_block_weights, expected = REFERENCE_VALUES[name]
    x = 1 + np.sin(0.37 * np.arange(256) ** 1.5)
    weights = 2 * np.cos(0.9 * np.arange(1, 3 * n_block_weights + 7))
    qnode = qcnn_qnode(name, device=device)
    assert qnode(x, weights) == pytest.approx(expected, abs=1e-10)


def test_gate_indices_match_explicit_circuit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4)
    weights = rng.normal(size=8)

    @qp.qnode(qp.device("default.qubit"))
    def reference_circuit():
        qp.AmplitudeEmbedding(x, [0, 1], normalize=True)
        qp.X(0)
        qp.Y(1)
        qp.Z(0)
        qp.RX(weights[0], 0)
        qp.RY(weights[1], 1)
        qp.RZ(weights[2], 0)
        qp.CNOT([1, 0])
        qp.CY([0, 1])
        qp.CZ([1, 0])
        qp.CRX(weights[3], [0, 1])
        qp.CRY(weights[4], [1, 0])
        qp.CRZ(weights[5], [0, 1])
        qp.CRZ(weights[6], [0, 1])
        qp.X(0)
        qp.CRX(weights[7], [0, 1])
        return qp.expval(qp.Z(1))

    qnode = qcnn_qnode(range(1, 14), n_wires=2)
    assert qnode.device.name == DEFAULT_DEVICE
    assert qnode(x, weights) == pytest.approx(reference_circuit(), abs=1e-12)


def test_gate_wire_pair_selects_wire():
    gates = build_block_ansatz([(6, 1), (8, 1), 5]).gates
    assert [gate.wires for gate in gates] == [(1,), (1, 0), (0,)]


@pytest.mark.parametrize("n_wires", [2, 3, 5, 6, 7, 9, 12])
def test_readout_depends_on_all_wires(n_wires):
    circuit = build_qcnn_circuit("hkp8", n_wires=n_wires, encoding="angle")
    assert circuit.ansatz.n_weights == 12 * int(np.ceil(np.log2(n_wires)))
    weights = np.random.default_rng(0).normal(size=circuit.ansatz.n_weights)
    # Sample 0 is all zeros, and sample k + 1 perturbs wire k.
    X = np.eye(n_wires + 1, n_wires, k=-1)
    qnode = circuit.create_qnode()
    baseline, *perturbed_outputs = qnode(X, weights)
    assert np.abs(np.array(perturbed_outputs) - baseline).min() > 1e-6


def test_list_and_integer_inputs_match_float_inputs():
    qnode = qcnn_qnode("hkp1", n_wires=2)
    pixels = np.array([255, 200, 0, 9], np.uint8)
    expected = qnode(pixels / np.linalg.norm(pixels / 1.0), np.arange(4.0))
    assert qnode(pixels, [0, 1, 2, 3]) == pytest.approx(expected, abs=1e-14)
    assert qnode(pixels.tolist(), np.arange(4.0)) == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize("block", [[0], [6, 14], [6.5], [(6, 2)], [True], [], "hkp10", 6, ["RW"]])
def test_invalid_block_raises(block):
    with pytest.raises(ValueError, match=r"`block` .*Pass"):
        qcnn_qnode(block)


@pytest.mark.parametrize(
    ("x", "weights", "message"),
    [
        ([[3, 4, 0, 0], [0, 0, 0, 0]], np.ones(4), "row 1, which is all zeros"),
        ([1, np.nan, 0, 0], np.ones(4), "`X` holds NaN"),
        (np.ma.masked_less([1, -99, 0, 0], 0), np.ones(4), "`X` has masked entries"),
        ([1, 0, 0], np.ones(4), "rows of 4 features"),
        (np.empty((0, 4)), np.ones(4), "`X` is empty"),
        ([1, 0, 0, 0], np.ones(5), "takes 4 weights"),
        ([1, 0, 0, 0], np.full(4, np.inf), "`weights` holds NaN or infinity"),
    ],
)
def test_invalid_qnode_arguments_raise(x, weights, message):
    with pytest.raises(ValueError, match=message):
        qcnn_qnode("hkp1", n_wires=2)(x, weights)


def test_block_accepts_pennylane_array():
    assert build_block_ansatz(qp.numpy.array([6, 6, 8])) == build_block_ansatz("hkp1")


@pytest.mark.parametrize("n_wires", range(2, 18))
def test_line_layers_halve_contiguous_wires(n_wires):
    active_wires = list(range(n_wires))
    for convolution_pairs, pooling_pairs in iterate_qcnn_layers(n_wires, topology="line"):
        assert sorted(convolution_pairs) == [(wire, wire + 1) for wire in active_wires[:-1]]
        assert len(pooling_pairs) == len(active_wires) // 2
        for discarded, retained in pooling_pairs:
            active_wires.remove(discarded)
            assert retained in active_wires
            assert abs(discarded - retained) == 1
    assert len(active_wires) == 1


@pytest.mark.parametrize(
    ("n_readout_wires", "expected"), [(2, (2, 3)), (3, (1, 2, 3)), (5, (0, 1, 2, 3, 4))]
)
def test_line_reads_wires_that_are_discarded_last(n_readout_wires, expected):
    qnode = sr.qcnn_qnode(
        "cz", n_wires=5, pooling="cz_pooling", topology="line", n_readout_wires=n_readout_wires
    )

    tape = qp.workflow.construct_tape(qnode)(np.eye(32)[0], np.zeros(3 * 6 + 2))

    assert tape.measurements[0].wires.labels == expected
