"""A user's circuit gets its samples unchanged, and may return any `qp.probs`."""

import numpy as np
import pandas as pd
import pennylane as qp
import pytest

import pennylane_symreg as sr

# PennyLane warns that it chooses the order of a Hermitian observable's eigenvalues.
pytestmark = pytest.mark.filterwarnings("ignore:Using qp.probs with a Hermitian observable")

RNG = np.random.default_rng(0)
y = np.arange(10) % 2
ANGLES = RNG.normal(size=(10, 2))
INTEGERS = RNG.integers(4, size=(10, 2))
BOOLEANS = INTEGERS > 1
COMPLEX = RNG.normal(size=(10, 2, 3, 2)) @ [1, 1j]
ANGLE_TABLE = np.array([0.1, 0.9, 1.7, 2.2])
# Each case is the samples, and a function from one sample to an angle that relies on their type.
SAMPLE_CASES = {
    "shift": (INTEGERS, lambda x: (x[0] >> 1) + 0.3 * (x[1] & 1)),
    "index": (INTEGERS, lambda x: ANGLE_TABLE[x[0]]),
    "list": (INTEGERS.tolist(), lambda x: ANGLE_TABLE[x[0]]),
    "negation": (BOOLEANS, lambda x: 0.7 * ~x[0] + 0.2 * x[1]),
    "mask": (BOOLEANS, lambda x: ANGLE_TABLE[:2][x].sum()),
    "frame": (pd.DataFrame(BOOLEANS), lambda x: 0.7 * ~x[0]),
    "complex matrix": (COMPLEX, lambda x: np.angle(x[0, 1]) + x[1, 2].imag),
    "complex row": (COMPLEX[:, 0], lambda x: np.abs(x[0]) - x[2].imag),
    "scalar": (ANGLES[:, 0], lambda x: 2 * x),
    "integer scalar": (INTEGERS[:, 0], lambda x: ANGLE_TABLE[x]),
    "five axes": (RNG.normal(size=(10, 3, 2, 1, 3, 2)), lambda x: x[2, 1, 0, 2, 1]),
    "two channels": (RNG.normal(size=(10, 3, 3, 3)), lambda x: x[2, 1, 0]),
}


def create_circuit(compute_angle, device="symreg.qubit"):
    @qp.qnode(qp.device(device))
    def circuit(x, w):
        qp.RY(compute_angle(x), 0)
        qp.RY(w[0], 0)
        return qp.expval(qp.Z(0))

    return circuit


@pytest.mark.parametrize("device", ["symreg.qubit", "default.qubit"])
@pytest.mark.parametrize("name", SAMPLE_CASES)
def test_circuit_receives_samples_unchanged(name, device, tmp_path):
    X, compute_angle = SAMPLE_CASES[name]
    circuit = create_circuit(compute_angle, device)
    model = sr.QNNClassifier(circuit=circuit, weight_shapes=1, steps=2, random_state=0)
    model.fit(X, y, X_unlabeled=X)
    angles = np.array([compute_angle(x) for x in np.asarray(X)])
    expected = np.cos(angles + model.weights_[0]) * model.scale_ + model.offset_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-9)

    model.save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz", circuit=circuit)
    np.testing.assert_allclose(loaded.decision_function(X), expected, atol=1e-9)
    script_globals = {}
    exec(model.export(), script_globals)
    script_globals["qnode"] = circuit
    np.testing.assert_allclose(script_globals["decision_function"](X), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["shift", "negation"])
def test_twirl_preserves_sample_dtype(name):
    X, compute_angle = SAMPLE_CASES[name]
    model = sr.QNNClassifier(
        circuit=create_circuit(compute_angle), weight_shapes=1, symmetry=sr.FeatureGroup([[1, 0]])
    )
    model.set_params(steps=2, random_state=0).fit(X, y)
    angles = np.array([[compute_angle(x), compute_angle(x[::-1])] for x in X])
    outputs = np.cos(angles + model.weights_[0]).mean(axis=1)
    np.testing.assert_allclose(model.decision_function(X), outputs * model.scale_ + model.offset_)


def test_prediction_preserves_values_outside_training_dtype():
    circuit = create_circuit(lambda x: 1e-4 * (x[0] * x[1]))
    model = sr.QNNClassifier(circuit=circuit, weight_shapes=1, steps=0, random_state=0)
    model.fit((60 * INTEGERS).astype(np.uint8), y)
    overflowing_integers = np.full((1, 2), 200, np.uint8)
    signed_fractions = np.array([[200.5, -3.25]])
    for X in (overflowing_integers, signed_fractions):
        output = np.cos(1e-4 * X.astype(float).prod() + model.weights_[0])
        np.testing.assert_allclose(
            model.decision_function(X), output * model.scale_ + model.offset_
        )


def test_user_circuit_accepts_signed_unit_norm_samples():
    X = RNG.choice([-0.5, 0.5], (10, 4))
    model = sr.QNNClassifier(circuit=create_circuit(lambda x: x[0]), weight_shapes=1, steps=0)
    np.testing.assert_array_equal(model.fit(X, y).prepare(X), X)


HERMITIAN = np.array([[1, 2 - 1j], [2 + 1j, -3]])
MEASUREMENTS = {
    "pauli": lambda: qp.probs(op=qp.X(1)),
    "product": lambda: qp.probs(op=qp.Y(1) @ qp.X(0)),
    "identity factor": lambda: qp.probs(op=qp.I(0) @ qp.Y(1)),
    "hadamard": lambda: qp.probs(op=qp.H(0)),
    "hermitian": lambda: qp.probs(op=qp.Hermitian(HERMITIAN, 1)),
    "sum": lambda: qp.probs(op=qp.X(0) @ qp.Z(1) + 0.3 * qp.Y(1) + 0.1 * qp.Z(0)),
    "two bases": lambda: (qp.probs(op=qp.X(0)), qp.probs(op=qp.Y(0))),
    "with expval": lambda: (qp.probs(op=qp.X(0)), qp.expval(qp.Z(1))),
}


def create_measuring_circuit(name):
    def circuit(x, w):
        qp.RY(x[0], 0)
        qp.RX(x[1], 1)
        qp.CRX(w[0], [0, 1])
        qp.RY(w[1], 0)
        return MEASUREMENTS[name]()

    return circuit


@pytest.mark.parametrize("device", ["symreg.qubit", "default.qubit", "lightning.qubit"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_probs_in_any_basis_train_and_predict(name, device):
    if device == "lightning.qubit":
        pytest.importorskip("pennylane_lightning.lightning_qubit_ops")
    circuit = create_measuring_circuit(name)
    reference_qnode = qp.QNode(circuit, qp.device("default.qubit"))

    def compute_predictions(model, weights):
        outputs = []
        for x in ANGLES:
            result = reference_qnode(x, weights)
            if isinstance(result, tuple):
                result = np.hstack(result)
            outputs.append(result)
        return np.dot(outputs, model.scale_) + model.offset_

    qnode = qp.QNode(circuit, qp.device(device, wires=2))
    model = sr.QNNRegressor(circuit=qnode, weight_shapes=2, strength=0, random_state=0)
    target = ANGLES[:, 0] / ANGLES[:, 0].std()
    model.set_params(steps=2, optimizer="gd", learning_rate=0.1, warm_start=True)
    weights = model.fit(ANGLES, target).weights_
    expected = compute_predictions(model, weights)
    np.testing.assert_allclose(model.predict(ANGLES), expected, atol=1e-9)

    def compute_loss(weights):
        return np.mean((compute_predictions(model, weights) - target) ** 2)

    central_differences = [
        compute_loss(weights + shift) - compute_loss(weights - shift) for shift in 1e-6 * np.eye(2)
    ]
    gradient = np.array(central_differences) / 2e-6
    model.set_params(steps=1).fit(ANGLES, target)
    np.testing.assert_allclose(model.weights_, weights - 0.1 * gradient, atol=1e-7)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_probs_in_any_basis_have_standard_errors(name):
    qnode = qp.QNode(create_measuring_circuit(name), qp.device("symreg.qubit"))
    model = sr.QNNRegressor(circuit=qnode, weight_shapes=2, steps=5, random_state=0)
    exact = model.fit(ANGLES, ANGLES[:, 0]).predict(ANGLES)
    assert model.shots_needed(ANGLES) >= 1
    model.set_params(device="default.qubit", shots=4000)
    values, errors = model.predict(ANGLES, return_std=True)
    assert (np.abs(values - exact) < 5 * errors + 1e-3).all()
    assert (errors < 0.1).all()


@pytest.mark.parametrize(
    ("name", "wires"), [("hadamard", [0]), ("product", [0, 1]), ("sum", [1, 0])]
)
def test_qasm_measures_in_observable_basis(name, wires):
    qasm3 = pytest.importorskip("qiskit.qasm3")
    pytest.importorskip("qiskit_qasm3_import")
    quantum_info = pytest.importorskip("qiskit.quantum_info")
    qnode = qp.QNode(create_measuring_circuit(name), qp.device("default.qubit"))
    model = sr.QNNRegressor(circuit=qnode, weight_shapes=2, steps=1, random_state=0)
    model.fit(ANGLES, y)
    program = qasm3.loads(model.export(format="qasm", sample=ANGLES[0]))
    program.remove_final_measurements()
    # Qiskit takes `wires` with the least significant bit first.
    probabilities = quantum_info.Statevector(program).probabilities(wires)
    np.testing.assert_allclose(probabilities, qnode(ANGLES[0], model.weights_), atol=1e-9)


def create_frame(dtypes):
    return pd.DataFrame({"a": np.arange(8), "b": np.arange(8) % 3 == 0}).astype(dtypes)


PIXELS = np.random.default_rng(0).integers(256, size=(8, 2), dtype=np.uint8)


@pytest.mark.parametrize(
    ("samples", "compute_angles"),
    [
        (PIXELS, lambda x: np.pi * x / 255),
        (PIXELS, lambda x: 1.0 * np.unpackbits(x.astype(np.uint8))[:2]),
        (PIXELS > 127, lambda x: 2 * x - 1),
        (PIXELS.astype(np.float32), lambda x: x / 256),
        (create_frame({"a": float}), lambda x: x),
        (create_frame("Int64"), lambda x: x),
    ],
)
def test_model_qnode_and_script_match_plain_qnode(samples, compute_angles):
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, w):
        qp.AngleEmbedding(compute_angles(x), [0, 1], rotation="Y")
        qp.CRX(w[0], [0, 1])
        return qp.expval(qp.Z(1))

    model = sr.QNNRegressor(circuit=circuit, weight_shapes=1, steps=2, strength=0, random_state=0)
    model.fit(samples, np.arange(8.0))
    if isinstance(samples, pd.DataFrame):
        sample_array = samples.to_numpy(float)
    else:
        sample_array = samples
    expected_outputs = np.array([circuit(x, model.weights_) for x in sample_array])
    expected_predictions = expected_outputs * model.scale_ + model.offset_

    qnode = model.to_qnode()
    outputs = [qnode(x, model.weights_) for x in model.prepare(samples)]
    np.testing.assert_allclose(outputs, expected_outputs)

    script_globals = {}
    exec(model.export(), script_globals)
    script_globals["qnode"] = circuit
    np.testing.assert_allclose(model.predict(samples), expected_predictions)
    np.testing.assert_allclose(script_globals["predict"](samples), expected_predictions)
