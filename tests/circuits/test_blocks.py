import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.circuits.blocks import GATE_NAMES

X = np.random.default_rng(0).normal(size=(6, 16))
X /= np.linalg.norm(X, axis=1)[:, None]
y = np.arange(6) % 2


def apply_custom_block(weights, wires):
    qp.Rot(*weights[:3], wires=wires[0])
    qp.SX(wires[1])
    qp.IsingZZ(weights[3], wires)
    qp.RY(weights[0], wires[1])


def apply_branching_block(weights, wires):
    if weights[0] > 0:
        qp.RY(weights[0], 0)
    else:
        qp.RX(weights[0], 0)


@pytest.mark.parametrize("name", GATE_NAMES.values())
def test_block_gate_matches_default_qubit(name, tmp_path):
    gate_class = getattr(qp, name)
    block = [(gate_class, 1), (qp.RY, 0)]
    model = sr.QCNNClassifier(block, pooling="none", steps=1, random_state=0)
    states = X[:, :4] + 1j * X[:, 4:8]
    model.fit(states, y).save(tmp_path / "model.npz")
    gate_wires = [1]
    if gate_class.num_wires == 2:
        gate_wires = [1, 0]

    @qp.qnode(qp.device("default.qubit"))
    def circuit(weights):
        qp.StatePrep(states, [0, 1], normalize=True)
        gate_class(*weights[:-1], wires=gate_wires)
        qp.RY(weights[-1], 0)
        return qp.expval(qp.Z(1))

    expected = model.scale_ * circuit(model.weights_) + model.offset_
    actual = sr.load(tmp_path / "model.npz").decision_function(states)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("share_weights", [True, False])
def test_block_function_with_custom_pooling_and_two_readout_wires(share_weights, tmp_path):
    blocks = [apply_custom_block, "hkp1"]
    wiring = {"pooling": [qp.CRY], "share_weights": share_weights, "n_readout_wires": 2}
    model = sr.QCNNClassifier(blocks, preprocess="states", steps=2, random_state=0, **wiring)
    model.fit(X, y)
    stride = int(not share_weights)

    @qp.qnode(qp.device("default.qubit"))
    def circuit(weights):
        qp.StatePrep(X, range(4))
        for index, pair in enumerate([(0, 3), (0, 1), (2, 3), (1, 2)]):
            apply_custom_block(weights[4 * index * stride :], pair)
        second_layer_weights = weights[4 + 12 * stride :]
        pooling_weights = second_layer_weights[2:]
        qp.CRY(pooling_weights[0], [1, 0])
        qp.CRY(pooling_weights[stride], [3, 2])
        qp.RY(second_layer_weights[0], 0)
        qp.RY(second_layer_weights[1], 2)
        qp.CNOT([0, 2])
        return qp.probs([0, 2])

    expected_probabilities = circuit(model.weights_)
    qnode = sr.qcnn_qnode(blocks, n_wires=4, **wiring)
    np.testing.assert_allclose(qnode(X, model.weights_), expected_probabilities, atol=1e-12)

    model.save(tmp_path / "model.npz")
    loaded_model = sr.load(tmp_path / "model.npz")
    expected_scores = expected_probabilities @ model.scale_ + model.offset_
    np.testing.assert_allclose(loaded_model.decision_function(X), expected_scores)
    np.testing.assert_array_equal(loaded_model.fit(X, y).weights_, model.weights_)


@pytest.mark.parametrize("n_wires", range(2, 10))
def test_readout_supports_any_wire_count(n_wires):
    for n_readout_wires in range(2, n_wires + 1):
        model = sr.QCNNClassifier("hkp1", n_wires=n_wires, n_readout_wires=n_readout_wires, steps=0)
        model.fit(X[:, :3], y)
        assert model.scale_.shape == (2**n_readout_wires,)


@pytest.mark.parametrize(
    "block",
    [
        lambda weights, wires: qp.RY(2 * weights[0], wires[0]),
        lambda weights, wires: qp.RY(abs(weights[0]), wires[0]),
        lambda weights, wires: qp.RY(0.3, wires[0]),
        lambda weights, wires: qp.RY(weights[0], 2),
        apply_branching_block,
        lambda weights, wires: None,
        [qp.Toffoli],
        [qp.RY(0.1, 0)],
        ["hkp1", "hkp2"],
    ],
)
def test_unsupported_block_raises(block):
    with pytest.raises(ValueError, match="`block`"):
        sr.qcnn_qnode(block)
