import numpy as np
import pennylane as qp
import pytest
from scipy.linalg import hadamard

import pennylane_symreg as sr
from tests.estimators.common import compute_decisions

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 4))
STATES = RNG.normal(size=(12, 8)) + 1j * RNG.normal(size=(12, 8))
IMAGES = abs(X).reshape(12, 2, 2)
BINARY_LABELS = np.arange(12) % 2
# The second label would add a gate to a program if it were not escaped.
TEXT_LABELS = np.array(["a", "b\nh q[0];", "c"] * 4)
TARGETS = X[:, :2] * 50


@qp.qnode(qp.device("default.qubit"))
def user_circuit(x, w, b):
    qp.AmplitudeEmbedding(x[:, :2], ["c"], normalize=True)
    qp.AngleEmbedding(x[:, 2:] * b, ["a", "b"])
    qp.StronglyEntanglingLayers(w, ["a", "b", "c"])
    return qp.expval(qp.X("a") @ qp.Z("c") + 0.5 * qp.Y("b"))


USER_CIRCUIT_SETTINGS = {
    "circuit": user_circuit,
    "weight_shapes": {"w": (1, 3, 3), "b": ()},
    "strength": 0,
}
BLOCK = [qp.Rot, qp.U3, qp.IsingXY, qp.ISWAP, qp.SX, qp.CRot]

# Each case has an estimator class, its settings, samples and targets.
QASM_CASES = {
    "angles": (sr.QNNClassifier, {}, X, BINARY_LABELS),
    "tree": (sr.QNNClassifier, {"encoding": "tree"}, X, TEXT_LABELS),
    "signed amplitudes": (sr.QCNNClassifier, {}, X, BINARY_LABELS),
    "images": (sr.QCNNClassifier, {"block": BLOCK}, IMAGES, TEXT_LABELS),
    "states": (sr.QCNNRegressor, {}, STATES, TARGETS),
    "single target": (sr.QNNRegressor, {"n_wires": 4}, X, TARGETS[:, 0]),
}
SCRIPT_CASES = QASM_CASES | {
    "user circuit": (sr.QNNClassifier, USER_CIRCUIT_SETTINGS, X, TEXT_LABELS),
    "twirl": (sr.QNNRegressor, {"symmetry": "reversal"}, X, TARGETS),
    "ovr": (sr.QNNClassifier, {"multi_class": "ovr"}, X, TEXT_LABELS),
}


def fit_case(name):
    """Return the fitted model of a case, and its samples."""
    estimator_class, settings, samples, targets = SCRIPT_CASES[name]
    model = estimator_class(steps=3, random_state=0, **settings).fit(samples, targets)
    return model, samples


def simulate_program(program, inputs=()):
    """Run `program` in Qiskit, and return the distribution of `readout`, highest bit first."""
    pytest.importorskip("qiskit_qasm3_import")
    from qiskit import qasm3, quantum_info

    circuit = qasm3.loads(program).assign_parameters(inputs)
    wire_by_bit = {}
    for instruction in circuit.data:
        if instruction.name == "measure":
            bit = circuit.find_bit(instruction.clbits[0]).index
            wire_by_bit[bit] = circuit.find_bit(instruction.qubits[0]).index
    state = quantum_info.Statevector(circuit.remove_final_measurements(inplace=False))
    return state.probabilities([wire_by_bit[bit] for bit in sorted(wire_by_bit, reverse=True)])


@pytest.mark.parametrize("name", SCRIPT_CASES)
def test_script_matches_model(name, tmp_path):
    model, samples = fit_case(name)
    path = tmp_path / "model.py"
    model.export(path)
    script = {}
    exec(path.read_text(), script)
    if name == "user circuit":
        with pytest.raises(ValueError, match="Set `qnode`"):
            script["predict"](samples)
        script["qnode"] = user_circuit

    expected = compute_decisions(model, samples)
    np.testing.assert_allclose(script["decision_function"](samples), expected, atol=1e-9)
    assert script["predict"](samples).shape == model.predict(samples).shape


@pytest.mark.parametrize("has_inputs", [False, True])
@pytest.mark.parametrize("name", QASM_CASES)
def test_qasm_in_qiskit_matches_model(name, has_inputs, tmp_path):
    model, samples = fit_case(name)
    path = tmp_path / "model.qasm"
    if has_inputs:
        model.export(path)
        inputs = model.qasm_inputs(samples)[0]
    else:
        model.export(path, sample=samples[0])
        inputs = []
    program = path.read_text()
    outputs = simulate_program(program, inputs)
    if "the mean of" in program:  # The output is the mean of Z over the read-out wires.
        hamming_weights = np.array([outcome.bit_count() for outcome in range(len(outputs))])
        outputs = outputs @ (1 - 2 * hamming_weights / hamming_weights.max())

    decision = np.dot(outputs, model.scale_) + model.offset_
    np.testing.assert_allclose(decision, compute_decisions(model, samples)[0], atol=1e-9)


def test_qasm_measures_user_circuit_in_observable_basis():
    model = sr.QNNClassifier(steps=3, random_state=0, **USER_CIRCUIT_SETTINGS)
    model.fit(X, BINARY_LABELS)
    program = model.export(format="qasm", sample=X[0])
    assert "1 * (1 - 2 readout[0]) * (1 - 2 readout[1]) + 0.5 * (1 - 2 readout[2])" in program

    parities = hadamard(8) @ simulate_program(program)
    decision = model.scale_ * (parities[0b110] + 0.5 * parities[0b001]) + model.offset_
    assert decision == pytest.approx(model.decision_function(X)[0])


@pytest.mark.parametrize(("name", "message"), [("twirl", "bare=True"), ("ovr", "estimators_")])
def test_qasm_export_of_multi_circuit_model_raises(name, message, tmp_path):
    model, _ = fit_case(name)
    with pytest.raises(ValueError, match=message):
        model.export(tmp_path / "model.qasm")
    assert not list(tmp_path.iterdir())
