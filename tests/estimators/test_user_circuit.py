"""`QNNClassifier` with a user's circuit."""

import numpy as np
import pennylane as qp
import pytest
from scipy.optimize import approx_fprime

import pennylane_symreg as sr
from pennylane_symreg import QNNClassifier
from pennylane_symreg.errors import CutError

# `X` is square, so a circuit that wrongly received a batch could evaluate `x[i]` without an error.
X = np.array([[0.3, 1.2], [2.5, 0.4]])
y = np.array([1, -1])
WIRES = ["a", "b"]


def apply_layer(w):
    qp.RX(w[0], "a")
    qp.RY(w[1], "b")
    qp.CNOT(["b", "a"])


def broadcasting_circuit(x, w):
    qp.AngleEmbedding(x, WIRES, "Y")
    apply_layer(w)
    return qp.expval(qp.Z("a"))


def indexing_circuit(w, x):
    qp.RY(x[0], "a")
    qp.RY(x[1], "b")
    apply_layer(w)
    return qp.expval(qp.Z("a"))


def branching_circuit(x, w, angle=0.5):
    if x[0] > 1:
        qp.RY(x[0], "a")
    else:
        qp.RY(angle, "a")
    qp.RY(x[1], "b")
    apply_layer(w)
    return qp.expval(qp.Z("a"))


def normalizing_circuit(x, w):
    qp.AngleEmbedding(x / np.linalg.norm(x), WIRES, "Y")
    apply_layer(w)
    return qp.expval(qp.Z("a"))


def reuploading_circuit(x, w):
    qp.RY(x[0], "a")
    apply_layer(w)
    qp.RY(x[1], "a")
    apply_layer(w)
    return qp.expval(qp.Z("a"))


def two_weight_argument_circuit(inputs, theta, phi):
    qp.AngleEmbedding(inputs, range(2))
    qp.BasicEntanglerLayers(theta, range(2))
    qp.RY(phi, 0)
    return qp.expval(qp.Z(0) + 0.5 * qp.X(1))


def variance_circuit(x, w):
    apply_layer(w)
    return qp.var(qp.Z("a"))


def create_qnode(circuit, device_name="default.qubit"):
    return qp.QNode(circuit, qp.device(device_name))


def create_model(circuit, **params):
    params = {"weight_shapes": {"w": 2}, "steps": 2, "random_state": 0} | params
    return QNNClassifier(circuit=circuit, **params)


@pytest.mark.parametrize(
    "circuit", [broadcasting_circuit, indexing_circuit, branching_circuit, normalizing_circuit]
)
def test_step_follows_gradient_of_loss_penalty_and_identity_pull(circuit):
    qnode = create_qnode(circuit)
    initial_weights = np.array([0.7, -0.4])
    model = create_model(qnode, strength=0.3, identity_pull=0.2, loss="linear")
    model.set_params(optimizer="gd", learning_rate=1, init=initial_weights, steps=1).fit(X, y)
    S = model.symmetry_[0].matrix()

    def compute_objective(weights):
        W = qp.matrix(apply_layer, wire_order=WIRES)(weights)
        loss = 1 - np.mean(y * [qnode(x=x, w=weights) for x in X])
        commutator_norm = np.linalg.norm(S @ W - W @ S)
        identity_distance = np.linalg.norm(W - np.eye(4))
        return loss + (0.3 * commutator_norm + 0.2 * identity_distance) / 2

    expected_gradient = approx_fprime(initial_weights, compute_objective)
    np.testing.assert_allclose(initial_weights - model.weights_, expected_gradient, atol=1e-6)
    expected_decisions = [qnode(x=x, w=model.weights_) for x in X]
    np.testing.assert_allclose(model.decision_function(X), expected_decisions, atol=1e-12)
    penalty = sr.symmetry_penalty(qnode, {"x": X}, {"w": initial_weights}, normalize=True)
    assert model.history_["penalty"][0] == pytest.approx(penalty(initial_weights))


@pytest.mark.parametrize(
    ("circuit", "weight_shapes"),
    [
        (broadcasting_circuit, (2,)),
        (indexing_circuit, {"w": 2}),
        (two_weight_argument_circuit, {"phi": (), "theta": (3, 2)}),
    ],
)
def test_to_qnode_accepts_prepared_samples_and_fitted_weights(circuit, weight_shapes):
    model = create_model(create_qnode(circuit), weight_shapes=weight_shapes).fit(X, y)
    outputs = model.to_qnode()(model.prepare(X), model.weights_)
    np.testing.assert_allclose(model.decision_function(X), model.scale_ * outputs + model.offset_)


def test_single_sample_circuit_rejects_batch():
    model = create_model(normalizing_circuit).fit(X, y)
    with pytest.raises(ValueError, match="each row"):
        model.to_qnode()(X, model.weights_)


def test_model_uses_qnode_device_and_transforms():
    noiseless_qnode = create_qnode(broadcasting_circuit, "default.mixed")
    qnode = qp.noise.insert(noiseless_qnode, qp.BitFlip, 0.2, position="end")
    with qp.Tracker(qnode.device) as tracker:
        model = create_model(qnode, strength=0, train_readout=False).fit(X, y)
    assert tracker.totals["batches"] >= 2
    expected = 0.6 * create_qnode(broadcasting_circuit)(X, model.weights_)
    np.testing.assert_allclose(model.decision_function(X), expected)
    np.testing.assert_allclose(model.to_qnode("default.mixed")(X, model.weights_), expected)


def test_reuploading_requires_per_block_or_zero_strength():
    with pytest.raises(CutError, match=r"per_block.*penalty_options"):
        create_model(reuploading_circuit).fit(X, y)
    unregularized_model = create_model(reuploading_circuit, strength=0)
    assert "penalty" not in unregularized_model.fit(X, y).history_
    per_block_model = create_model(reuploading_circuit, penalty_options={"per_block": True})
    assert "penalty" in per_block_model.fit(X, y).history_


@pytest.mark.parametrize(
    ("circuit", "weight_shapes", "message"),
    [
        (broadcasting_circuit, None, "weight_shapes"),
        (None, {"w": 2}, "QNode"),
        (two_weight_argument_circuit, {"theta": (1, 2)}, "Name every argument"),
        (broadcasting_circuit, {"weights": 2}, "Name every argument"),
        (variance_circuit, {"w": 2}, "more of `qp.expval"),
    ],
)
def test_invalid_circuit_or_weight_shapes_raise(circuit, weight_shapes, message):
    with pytest.raises(ValueError, match=message):
        create_model(circuit, weight_shapes=weight_shapes).fit(X, y)


def test_load_requires_equivalent_circuit(tmp_path):
    path = tmp_path / "model"
    samples = np.random.default_rng(0).random((6, 2))
    labels = [0, 1, 2] * 2
    model = create_model(create_qnode(broadcasting_circuit)).fit(samples, labels)
    model.save(path)

    loaded_model = sr.load(path, circuit=create_qnode(indexing_circuit))  # It has the same gates.
    np.testing.assert_allclose(
        loaded_model.decision_function(X), model.decision_function(X), atol=1e-12
    )
    loaded_model.set_params(warm_start=True).fit(samples, labels)
    assert len(loaded_model.estimators_[0].history_["loss"]) == 4

    with pytest.raises(ValueError, match="circuit=qnode"):
        sr.load(path)
    with pytest.raises(ValueError, match="not the circuit"):
        sr.load(path, circuit=create_qnode(normalizing_circuit))


def test_checkpoint_resumes_only_with_same_circuit(tmp_path):
    create_model(broadcasting_circuit, checkpoint=tmp_path).fit(X, y)
    resumed_model = create_model(broadcasting_circuit, checkpoint=tmp_path, steps=4).fit(X, y)
    reference = create_model(broadcasting_circuit, steps=4).fit(X, y)
    np.testing.assert_array_equal(resumed_model.weights_, reference.weights_)
    with pytest.raises(sr.errors.CheckpointError, match="`circuit`"):
        create_model(normalizing_circuit, checkpoint=tmp_path, steps=4).fit(X, y)


def test_ambiguous_cut_error_names_penalty_options():
    def circuit(x, w):
        qp.AngleEmbedding(x, WIRES, "Y")
        qp.CZ(WIRES)
        apply_layer(w)
        return qp.expval(qp.Z("a"))

    with pytest.raises(CutError, match=r"fixed_gates.*penalty_options"):
        create_model(circuit, symmetry=qp.Z("a")).fit(X, y)
