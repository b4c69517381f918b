"""A user's circuit gives the same results on a data set as in a loop over its samples."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.errors import CutError
from tests.guarantees.common import (
    FAST_FIT_PARAMS,
    WIRES,
    X,
    assert_close,
    build_classifier_circuit,
    create_user_circuit_model,
    embed_angles,
    y,
)

# Only sample 9 takes the branches below, and none of its features is a minimum or a maximum.
SAMPLES = X.copy()
SAMPLES[9] = 0.125


def build_branching_encoding(condition):
    """Return an angle encoding that also flips wire 0 if `condition(x)` is true."""

    def encode_sample(x):
        embed_angles(x)
        if condition(x):
            qp.X(0)

    return encode_sample


def embed_doubled_in_place(x):
    x *= 2
    embed_angles(x)


ENCODINGS = {
    "any": build_branching_encoding(lambda x: np.any(x == 0.125)),
    "all": build_branching_encoding(lambda x: (x == 0.125).all()),
    "allclose": build_branching_encoding(lambda x: np.allclose(x, 0.125)),
    "after where": build_branching_encoding(lambda x: np.where(x == 0.125, True, False).all()),
    "float": build_branching_encoding(lambda x: float(np.ptp(x)) == 0),
    "in": build_branching_encoding(lambda x: 0.125 in x),
    "centred": lambda x: embed_angles(x - x.mean()),
    "reversed": lambda x: embed_angles(x[::-1]),
    "in place": embed_doubled_in_place,
    "hamiltonian": lambda x: qp.evolve(qp.dot(list(x), [qp.X(0), qp.Y(0), qp.Y(1)])),
}


def evaluate_per_sample(function, samples, *arguments):
    qnode = qp.QNode(function, qp.device("default.qubit"))
    return np.array([qnode(sample.copy(), *arguments) for sample in samples])


@pytest.mark.parametrize("name", ENCODINGS)
def test_model_and_density_match_sample_loop(name):
    encoding = ENCODINGS[name]
    circuit = build_classifier_circuit(encoding)
    model = create_user_circuit_model(circuit, train_readout=False).fit(SAMPLES, y)
    assert_close(
        model.decision_function(SAMPLES), evaluate_per_sample(circuit, SAMPLES, model.weights_)
    )

    def density_circuit(x):
        encoding(x)
        return qp.density_matrix(WIRES)

    expected_density = evaluate_per_sample(density_circuit, SAMPLES).mean(axis=0)
    assert_close(sr.input_density(encoding, SAMPLES, wires=3).matrix(), expected_density)


def test_tensor_branch_matches_sample_loop():
    torch = pytest.importorskip("torch")
    tensor_circuit = build_classifier_circuit(
        build_branching_encoding(lambda x: torch.all(x == 0.125))
    )
    penalty = sr.symmetry_penalty(
        tensor_circuit,
        {"x": torch.tensor(SAMPLES)},
        {"w": torch.ones(2, 3)},
        fixed_gates="encoding",
    )
    assert_close(penalty.density.matrix(), sr.input_density(ENCODINGS["all"], SAMPLES).matrix())


def test_to_qnode_rejects_batch_for_branching_circuit():
    model = create_user_circuit_model(build_classifier_circuit(ENCODINGS["all"])).fit(X, y)
    with pytest.raises(ValueError, match="each row"):
        model.to_qnode()(SAMPLES, model.weights_)


@pytest.mark.parametrize("is_centred", [False, True])
def test_batch_only_circuit_receives_batches(is_centred):
    def embed_columns(x):
        if is_centred:
            x = x - x.mean()
        return [qp.RY(x[:, wire], wire) for wire in WIRES]

    reference_encoding = embed_angles
    if is_centred:
        reference_encoding = ENCODINGS["centred"]
    model = create_user_circuit_model(build_classifier_circuit(embed_columns)).fit(X, y)
    reference = create_user_circuit_model(build_classifier_circuit(reference_encoding)).fit(X, y)
    assert_close(model.weights_, reference.weights_)
    assert_close(
        model.to_qnode()(X[0], model.weights_), reference.to_qnode()(X[0], reference.weights_)
    )
    expected_density = sr.input_density(reference_encoding, X).matrix()
    assert_close(sr.input_density(embed_columns, X).matrix(), expected_density)


def test_single_feature_sample_has_no_batch_axis():
    model = create_user_circuit_model(
        build_classifier_circuit(lambda x: qp.RY(x, 0)), train_readout=False
    )
    model.fit(X[:, :1], y)
    reference_circuit = build_classifier_circuit(lambda x: qp.RY(x[0], 0))
    expected = evaluate_per_sample(reference_circuit, X, model.weights_)
    assert_close(model.decision_function(X[:, :1]), expected)
    with pytest.raises(ValueError, match="gates of one sample"):
        model.set_params(strength=0).fit(X, y)


@pytest.mark.parametrize("device", ["lightning.qubit", "default.mixed"])
def test_iqp_embedding_matches_default_qubit(device):
    circuit = build_classifier_circuit(lambda x: qp.IQPEmbedding(x, WIRES))
    model = create_user_circuit_model(circuit, device).fit(X, y)
    reference = create_user_circuit_model(circuit, "default.qubit").fit(X, y)
    assert_close(model.decision_function(X), reference.decision_function(X), 1e-7)
    assert_close(
        model.to_qnode()(X, model.weights_), evaluate_per_sample(circuit, X, model.weights_)
    )


def test_wrong_result_shape_raises():
    class TruncatingDevice(qp.devices.DefaultQubit):
        def execute(self, circuits, execution_config=None):
            return tuple(result[:1] for result in super().execute(circuits, execution_config))

    model = sr.QNNClassifier(**FAST_FIT_PARAMS).fit(X, y).set_params(device=TruncatingDevice())
    with pytest.raises(RuntimeError, match=r"shape \(1,\).*\(24,\)"):
        model.predict(X)


def test_to_qnode_preserves_device_and_shots_by_default():
    qnode = qp.QNode(build_classifier_circuit(), qp.device("default.mixed", wires=3), shots=20)
    model = create_user_circuit_model(qnode, batch_size=2).fit(X, y)
    assert model.to_qnode().device is qnode.device
    assert model.to_qnode().shots.total_shots == 20
    assert model.to_qnode("default.qubit").device.name == "default.qubit"
    assert model.set_params(device="symreg.qubit").to_qnode().device.name == "symreg.qubit"


@pytest.mark.parametrize(
    "model",
    [
        create_user_circuit_model(build_classifier_circuit(), depth=3),
        create_user_circuit_model(build_classifier_circuit(), n_wires=3),
        create_user_circuit_model(build_classifier_circuit(), topology="ring"),
        create_user_circuit_model(build_classifier_circuit(), readout="first"),
        create_user_circuit_model(build_classifier_circuit(), penalty_options={"settings": {}}),
        sr.QNNClassifier(init=np.ones(12), n_init=2),
        sr.QCNNClassifier(symmetry="local"),
        sr.QCNNSearch(symmetry="discover", enforce="unitary"),
    ],
)
@pytest.mark.filterwarnings("ignore::pennylane_symreg.errors.SymmetryWarning")
def test_ineffective_params_raise(model):
    with pytest.raises(ValueError, match=r"no effect|takes from the model"):
        model.fit(X, y)


def test_single_item_symmetry_list_matches_item():
    def embed_and_entangle(x):
        embed_angles(x)
        qp.CZ([0, 1])

    circuit = build_classifier_circuit(embed_and_entangle)
    model = create_user_circuit_model(circuit, symmetry=["local"]).fit(X, y)
    reference = create_user_circuit_model(circuit, symmetry="local").fit(X, y)
    assert_close(model.weights_, reference.weights_, 0)


@pytest.mark.parametrize("shape", [(4, 6, 3), (2, 3, 4, 3)])
def test_torch_layer_accepts_multiple_batch_axes(shape):
    torch = pytest.importorskip("torch")
    qnode = qp.QNode(
        lambda inputs, w: build_classifier_circuit()(inputs, w), qp.device("symreg.qubit")
    )
    layer = qp.qnn.TorchLayer(qnode, {"w": (2, 3)})
    penalty = sr.symmetry_penalty(layer, data=torch.tensor(-X).reshape(shape))
    refreshed_penalty = penalty.refresh(X.reshape(shape))
    assert_close(refreshed_penalty.density.matrix(), sr.input_density(embed_angles, X).matrix())


@pytest.mark.parametrize("empty_value", [None, np.empty(0)])
def test_weights_accept_none_and_empty_arrays(empty_value):
    weights = {"bias": empty_value, "angle": np.pi / 3}
    penalty = sr.symmetry_penalty(
        lambda p: qp.RX(p["angle"], 0), weights={"p": weights}, symmetry="Z"
    )
    value, gradients = penalty.value_and_gradient(weights)
    assert_close(penalty(weights), 2**0.5)
    assert_close(value, 2**0.5)
    assert_close(gradients["p"]["angle"], 1.5**0.5)


def embed_with_hadamard(x):
    embed_angles(x)
    qp.Hadamard(0)


def circuit_with_cut(x, w):
    embed_with_hadamard(x)
    sr.cut()
    qp.CNOT([0, 1])
    qp.RZ(w[0], 1)
    qp.S(2)
    return qp.expval(qp.X(1))


def test_cut_separates_encoding_from_unitary():
    W = qp.matrix(qp.tape.QuantumScript([qp.CNOT([0, 1]), qp.RZ(0.4, 1), qp.S(2)]), WIRES)
    S = qp.matrix(qp.X(0) @ qp.Y(2), WIRES)
    penalty = sr.symmetry_penalty(circuit_with_cut, {"x": X}, {"w": [0.0]}, symmetry=S)
    assert_close(penalty([0.4]), np.linalg.norm(S @ W - W @ S))
    assert_close(penalty.density.matrix(), sr.input_density(embed_with_hadamard, X).matrix())

    model = create_user_circuit_model(
        circuit_with_cut, weight_shapes=1, symmetry=S, normalize=False, init=[0.4]
    )
    model.fit(X, y)
    assert_close(model.history_["penalty"][0], penalty([0.4]))


def test_cut_adds_no_tape_operation():
    tape = qp.tape.make_qscript(circuit_with_cut)(X[0], [0.4])
    names = [operation.name for operation in tape.operations]
    assert names == ["AngleEmbedding", "Hadamard", "CNOT", "RZ", "S"]


def cut_after_weights(x, w):
    embed_angles(x)
    qp.RY(w, 1)
    sr.cut()
    qp.RX(w, 0)


def cut_before_data(x, w):
    sr.cut()
    embed_angles(x)
    qp.RX(w, 0)


def cut_between_uploads(x, w):
    embed_angles(x)
    sr.cut()
    qp.H(0)
    embed_angles(x)
    qp.RX(w, 0)


def cut_without_weights(x, w):
    embed_angles(x)
    sr.cut()
    qp.H(0)


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (cut_after_weights, "Move `cut..` up"),
        (cut_before_data, "Move `cut..` down"),
        (cut_between_uploads, "uploads data"),
        (cut_without_weights, "No gate depends"),
    ],
)
def test_invalid_cut_position_raises(circuit, message):
    with pytest.raises(CutError, match=message):
        sr.symmetry_penalty(circuit, {"x": X}, {"w": 0.3})
