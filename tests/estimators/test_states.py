"""Quantum states as samples."""

import numpy as np
import pandas as pd
import pennylane as qp
import pytest

import pennylane_symreg as sr


def normalize_states(vectors):
    return vectors / np.linalg.norm(vectors, axis=1)[:, None]


ESTIMATOR_CLASSES = [sr.QNNClassifier, sr.QCNNClassifier, sr.QNNRegressor, sr.QCNNRegressor]
REAL_PARTS, IMAGINARY_PARTS = np.random.default_rng(0).normal(size=(2, 60, 8))
REAL_STATES = normalize_states(REAL_PARTS)
COMPLEX_STATES = normalize_states(REAL_PARTS + 1j * IMAGINARY_PARTS)
# The sign of <Y> on the last wire, which the real parts alone cannot show.
COHERENCES = (COMPLEX_STATES[:, ::2].conj() * COMPLEX_STATES[:, 1::2]).sum(axis=1)
y = (COHERENCES.imag > 0).astype(int)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize(
    ("states", "preprocess"),
    [(REAL_STATES, "states"), (np.abs(REAL_STATES), "auto"), (COMPLEX_STATES, "auto")],
)
def test_states_reach_circuit_unchanged(estimator_class, states, preprocess, tmp_path):
    model = estimator_class(steps=3, preprocess=preprocess, random_state=0)
    model.fit(states, y, X_unlabeled=states[:9])
    assert model.n_wires_ == 3
    np.testing.assert_array_equal(model.prepare(states), states)

    model.save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz")
    outputs = model.to_qnode("default.qubit")(COMPLEX_STATES, model.weights_)
    expected = np.dot(outputs, model.scale_) + model.offset_
    compute_decisions = getattr(loaded, "decision_function", loaded.predict)
    np.testing.assert_allclose(compute_decisions(COMPLEX_STATES), expected)


@pytest.mark.parametrize(
    "convert_states", [np.asarray, np.ndarray.tolist, pd.DataFrame, np.complex64]
)
def test_classifier_learns_phases(convert_states):
    states = convert_states(COMPLEX_STATES)
    model = sr.QCNNClassifier(random_state=0, n_init=2).fit(states, y)
    assert model.score(states, y) > 0.85


def test_user_circuit_accepts_complex_states():
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, w):
        qp.StatePrep(x, range(3))
        qp.RX(w[0], 2)
        return qp.expval(qp.Z(2))

    model = sr.QNNClassifier(circuit=circuit, weight_shapes=1, steps=60, random_state=0)
    assert model.fit(COMPLEX_STATES, y).score(COMPLEX_STATES, y) > 0.9


@pytest.mark.parametrize("symmetry", ["reversal", sr.FeatureGroup([lambda x: x[::-1]])])
def test_twirl_preserves_phases(symmetry):
    model = sr.QCNNClassifier(symmetry=symmetry, steps=5, random_state=0).fit(COMPLEX_STATES, y)
    bare_qnode = model.to_qnode("default.qubit", bare=True)
    outputs = bare_qnode(COMPLEX_STATES, model.weights_)
    reversed_outputs = bare_qnode(COMPLEX_STATES[:, ::-1], model.weights_)
    expected = model.scale_ * (outputs + reversed_outputs) / 2 + model.offset_
    np.testing.assert_allclose(model.decision_function(COMPLEX_STATES), expected)


def test_discovery_finds_symmetry_of_complex_states():
    states = COMPLEX_STATES + COMPLEX_STATES[:, ::-1]
    model = sr.QNNClassifier(symmetry="discover", steps=2, random_state=0).fit(states, y)
    assert model.group_ is not None
    np.testing.assert_allclose(
        model.decision_function(COMPLEX_STATES),
        model.decision_function(COMPLEX_STATES[:, ::-1]),
        atol=1e-9,
    )


def test_exported_search_matches_model_on_states():
    search = sr.QCNNSearch(3, n_particles=2, n_iterations=0, steps=5, refit_steps=0, random_state=0)
    search.fit(COMPLEX_STATES, y)
    script_globals = {}
    exec(search.export(), script_globals)
    np.testing.assert_allclose(
        script_globals["decision_function"](COMPLEX_STATES),
        search.decision_function(COMPLEX_STATES),
    )


def test_unit_norm_samples_usable_as_table():
    standardized_model = sr.QCNNClassifier(steps=0, preprocess="standardize").fit(REAL_STATES, y)
    angle_model = sr.QNNClassifier(steps=0, encoding="angle").fit(REAL_STATES, y)
    assert standardized_model.n_wires_ == 4
    assert angle_model.n_wires_ == 6


@pytest.mark.parametrize(
    ("options", "states", "message"),
    [
        ({"n_wires": 4, "preprocess": "states"}, REAL_STATES, "states of 3 wires"),
        ({"preprocess": "states"}, REAL_STATES[:, :7], r"2\*\*n_wires"),
        ({"preprocess": "states", "encoding": "angle"}, REAL_STATES, "needs amplitude encoding"),
        ({"encoding": "angle"}, COMPLEX_STATES, "Complex data"),
        ({}, COMPLEX_STATES[:, :7], r"2\*\*n_wires"),
        ({}, COMPLEX_STATES[:, :2], "at least 2 wires"),
    ],
)
def test_invalid_states_raise(options, states, message):
    with pytest.raises(ValueError, match=message):
        sr.QCNNClassifier(**options).fit(states, y)


def test_table_model_rejects_complex_samples():
    with pytest.raises(ValueError, match="not fitted on quantum states"):
        sr.QCNNClassifier(steps=0).fit(REAL_PARTS, y).predict(COMPLEX_STATES)


@pytest.mark.parametrize("n_wires", [2, 3, 6])
def test_ising_chain_returns_ground_states(n_wires):
    states, phases, fields = sr.datasets.make_ising_chain(6, n_wires=n_wires, return_fields=True)
    coupling_term = qp.sum(*(qp.Z(j) @ qp.Z((j + 1) % n_wires) for j in range(n_wires)))
    field_term = qp.sum(*map(qp.X, range(n_wires)))
    for state, field in zip(states, fields, strict=True):
        hamiltonian = qp.matrix(-coupling_term - field * field_term, wire_order=range(n_wires))
        ground_energy = np.linalg.eigvalsh(hamiltonian)[0]
        np.testing.assert_allclose(hamiltonian @ state, ground_energy * state, atol=1e-8)
        squared_norm = state @ state
        parity = state @ state[::-1]
        np.testing.assert_allclose([squared_norm, parity], 1)
    assert phases.tolist() == np.where(fields < 1, "ordered", "disordered").tolist()


@pytest.mark.parametrize("options", [{}, {"preprocess": None}, {"preset": "paper"}])
def test_unit_circle_points_preserve_sign(options):
    angles = np.linspace(0, 6, 40)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    labels = np.cos(angles) > 0
    model = sr.QNNClassifier(random_state=0, **options).fit(points, labels)
    assert model.score(points, labels) > 0.75
