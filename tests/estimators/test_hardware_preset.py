"""`preset="hardware"` on the supervised models and the search, and the QNN's `n_readout_wires`."""

import runpy

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

import pennylane_symreg as sr
from tests.estimators.common import compute_decisions

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(30, 5))
IMAGES = RNG.random((30, 6, 6))
LABELS = np.arange(30) % 3
MODEL_CLASSES = [sr.QNNClassifier, sr.QNNRegressor, sr.QCNNClassifier, sr.QCNNRegressor]
SEARCH_SETTINGS = {"n_particles": 4, "n_iterations": 1, "refit_steps": 3}


def create_estimator(estimator_class, **params):
    defaults = {"preset": "hardware", "steps": 5, "random_state": 0, "progress": False}
    if estimator_class is sr.QCNNSearch:
        defaults |= SEARCH_SETTINGS
    return estimator_class(**(defaults | params))


def record_tape(model, samples):
    return qp.workflow.construct_tape(model.to_qnode())(model.prepare(samples)[0], model.weights_)


def list_wire_pairs(tape):
    return [op.wires.labels for op in tape.operations if len(op.wires) > 1]


@pytest.mark.parametrize("estimator_class", [*MODEL_CLASSES, sr.QCNNSearch])
@pytest.mark.parametrize(
    ("sample_shape", "n_wires"),
    [((1,), 6), ((15,), 8), ((300,), 10), ((2, 3), 3), ((40, 25, 3), 10)],
)
def test_circuit_has_only_neighbour_gates_and_reads_all_wires(
    estimator_class, sample_shape, n_wires
):
    samples = np.random.default_rng(0).random((30, *sample_shape))
    model = create_estimator(estimator_class).fit(samples, LABELS)

    tape = record_tape(model, samples)
    pairs = list_wire_pairs(tape)
    assert 0 < len(pairs) <= 40
    assert all(abs(first - second) == 1 for first, second in pairs)
    assert {op.name for op in tape.operations} <= {"RX", "RY", "RZ", "CZ", "CNOT", "Identity"}
    assert tape.measurements[0].wires.labels == tuple(range(n_wires))


def test_qnn_matches_hand_written_circuit():
    model = create_estimator(sr.QNNClassifier, n_wires=4).fit(TABLE, LABELS)
    weights = model.weights_.reshape(3, 2, 4)

    @qp.qnode(qp.device("default.qubit"))
    def circuit(x):
        qp.AngleEmbedding(x[:, :4], range(4), "Y")
        qp.AngleEmbedding(x[:, 4:], range(4), "Z")
        for layer, (y_angles, z_angles) in enumerate(weights):
            if layer:
                for pair in ([0, 1], [2, 3], [1, 2]):
                    qp.CZ(pair)
            qp.AngleEmbedding(z_angles, range(4), "Z")
            qp.AngleEmbedding(y_angles, range(4), "Y")
        return qp.probs(range(4))

    expected = circuit(model.prepare(TABLE)) @ model.scale_ + model.offset_
    np.testing.assert_allclose(model.decision_function(TABLE), expected, atol=1e-10)
    assert model.n_parameters_ == 24 + 16 * 3


def test_image_features_match_partly_whitened_components():
    images = load_digits().images[:200]
    model = create_estimator(sr.QNNClassifier, n_wires=3).fit(images, np.arange(200) % 2)

    pixels = images.reshape(200, -1)
    components = PCA(6).fit_transform(pixels / np.linalg.norm(pixels, axis=1)[:, None] ** 0.75)
    values = components / np.sqrt(components.std(axis=0))
    values *= 0.4 / np.sqrt(values.var(axis=0).mean())
    actual = np.arctanh(model.prepare(images) / (np.pi / 2) - 1)
    np.testing.assert_allclose(np.abs(actual), np.abs(values), atol=1e-8)


def test_features_ignore_pixel_unit_and_accept_blank_images():
    images = np.concatenate([IMAGES[:-1], np.zeros((1, 6, 6))])
    model = create_estimator(sr.QNNClassifier, n_wires=3)

    features = [model.fit(unit * images, LABELS).prepare(unit * images) for unit in (1, 255)]

    np.testing.assert_allclose(*features, atol=1e-9)


def test_rank_deficient_table_keeps_new_samples_unsaturated():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 12))
    model = create_estimator(sr.QNNClassifier, n_wires=3).fit(table, LABELS)

    change = model.prepare(table + 1e-6 * rng.normal(size=table.shape)) - model.prepare(table)

    assert np.abs(change).max() < 1e-4


def test_regressor_sees_brightness():
    brightness = np.random.default_rng(0).uniform(0.2, 1, 200)
    images = brightness[:, None, None] * IMAGES[0]
    model = create_estimator(sr.QNNRegressor, n_wires=3, steps=300)

    assert model.fit(images[:100], brightness[:100]).score(images[100:], brightness[100:]) > 0.9


def test_regressor_on_small_table_is_close_to_ridge_regression():
    X, y = load_diabetes(return_X_y=True)
    baseline = Ridge(0.1).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    model = create_estimator(sr.QNNRegressor, steps=None).fit(X[::2], y[::2])

    assert model.score(X[1::2], y[1::2]) > baseline - 0.15


def test_training_includes_shot_noise():
    model = create_estimator(sr.QNNClassifier, n_wires=3)
    weights = {
        shots: clone(model).set_params(target_shots=shots).fit(TABLE, LABELS).weights_
        for shots in (None, 500, 5)
    }

    np.testing.assert_array_equal(weights[None], weights[500])
    assert np.abs(weights[None] - weights[5]).max() > 1e-3


@pytest.mark.parametrize("estimator_class", [*MODEL_CLASSES, sr.QCNNSearch])
@pytest.mark.parametrize("options", [{}, {"symmetry": "mirror"}], ids=["plain", "twirl"])
def test_file_script_and_lightning_match_model(estimator_class, options, tmp_path):
    model = create_estimator(estimator_class, n_wires=4, **options).fit(IMAGES, LABELS)
    expected = compute_decisions(model, IMAGES)

    model.save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz")
    model.export(tmp_path / "model.py")
    script = runpy.run_path(tmp_path / "model.py")

    np.testing.assert_array_equal(compute_decisions(loaded, IMAGES), expected)
    np.testing.assert_allclose(script["decision_function"](IMAGES), expected, atol=1e-9)
    if options:
        np.testing.assert_allclose(compute_decisions(model, IMAGES[..., ::-1]), expected, atol=1e-9)
    model.set_params(device="lightning.qubit")
    np.testing.assert_allclose(compute_decisions(model, IMAGES[:3]), expected[:3], atol=1e-9)


@pytest.mark.parametrize(
    ("estimator_class", "length_name"),
    [(sr.QNNClassifier, "steps"), (sr.QCNNRegressor, "steps"), (sr.QCNNSearch, "n_iterations")],
)
def test_checkpoint_and_loaded_warm_start_match_uninterrupted_fit(
    estimator_class, length_name, tmp_path
):
    model = create_estimator(estimator_class, n_wires=4)
    expected = clone(model).set_params(**{length_name: 2}).fit(IMAGES, LABELS).weights_

    model.set_params(checkpoint=tmp_path / "run", **{length_name: 1}).fit(IMAGES, LABELS)
    model.save(tmp_path / "model.npz")
    resumed = clone(model).set_params(**{length_name: 2}).fit(IMAGES, LABELS)
    continued = sr.load(tmp_path / "model.npz").set_params(warm_start=True)
    if estimator_class is sr.QCNNSearch:
        continued.set_params(n_iterations=2)

    np.testing.assert_array_equal(resumed.weights_, expected)
    np.testing.assert_array_equal(continued.fit(IMAGES, LABELS).weights_, expected)


def test_checkpoint_of_other_topology_is_refused(tmp_path):
    search = create_estimator(sr.QCNNSearch, preset="default", n_wires=4, checkpoint=tmp_path)
    search.fit(IMAGES, LABELS)

    with pytest.raises(sr.errors.CheckpointError, match="topology"):
        search.set_params(topology="line").fit(IMAGES, LABELS)


def test_partial_fit_learns_digits():
    digits = load_digits(n_class=4)
    model = create_estimator(sr.QNNClassifier, n_wires=5, steps=30)
    for start in range(0, 500, 100):
        batch = slice(start, start + 100)
        model.partial_fit(digits.images[batch], digits.target[batch], classes=range(4))

    assert model.score(digits.images[500:], digits.target[500:]) > 0.8


def test_search_front_counts_gates_of_whole_circuit():
    search = create_estimator(sr.QCNNSearch, n_wires=6, n_particles=8, early_dropping=False)
    search.set_params(max_two_wire_gates=15).fit(IMAGES, LABELS)

    gate_counts = [row["two_wire_gates"] for row in search.front_]
    scores = [row["score"] for row in search.front_]
    assert gate_counts == sorted(set(gate_counts))
    assert scores == sorted(set(scores))
    assert max(row["two_wire_gates"] for row in search.leaderboard_) <= 15
    winner_pairs = list_wire_pairs(record_tape(search, IMAGES))
    assert search.leaderboard_[0]["two_wire_gates"] == len(winner_pairs)


def test_best_params_rebuild_winner():
    search = create_estimator(sr.QCNNSearch, n_wires=5).fit(IMAGES, LABELS)
    features = search.prepare(IMAGES)

    probabilities = sr.qcnn_qnode(**search.best_params_)(features, search.weights_)

    decisions = probabilities @ search.best_estimator_.scale_
    np.testing.assert_allclose(decisions, search.decision_function(IMAGES), atol=1e-9)


def test_quantum_states_need_amplitude_encoding():
    states = TABLE[:, :4] + 1j * TABLE[:, 1:]
    model = create_estimator(sr.QNNClassifier)

    with pytest.raises(ValueError, match="pass `encoding='amplitude'`"):
        model.fit(states, LABELS)
    assert model.set_params(encoding="amplitude").fit(states, LABELS).n_wires_ == 2


@pytest.mark.parametrize(
    ("params", "expected_measurement"),
    [
        ({"n_readout_wires": 1}, qp.expval(qp.Z(0))),
        ({"n_readout_wires": 3}, qp.probs([0, 2, 4])),
        ({"n_readout_wires": 2, "readout": "mean"}, qp.expval((qp.Z(0) + qp.Z(4)) / 2)),
        ({"n_readout_wires": 8}, qp.probs(range(8))),
        ({"n_readout_wires": 2, "preset": "hardware"}, qp.probs([0, 5])),
    ],
)
def test_n_readout_wires_selects_measurement(params, expected_measurement):
    model = sr.QNNClassifier(steps=1, strength=0, **params).fit(TABLE, LABELS > 0)

    qp.assert_equal(record_tape(model, TABLE).measurements[0], expected_measurement)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_readout_wires": 0}, "`n_readout_wires`"),
        ({"n_readout_wires": 4, "n_wires": 3}, "raise `n_wires`"),
        ({"n_readout_wires": 11, "n_wires": 12}, "10"),
        ({"n_readout_wires": 2, "readout": "first"}, "Omit one"),
    ],
)
def test_invalid_n_readout_wires_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        sr.QNNClassifier(**params).fit(TABLE, LABELS)


@pytest.mark.parametrize("change", [{"preset": "hardware"}, {"block": "hkp7"}])
def test_export_refuses_parameters_of_another_circuit(change):
    model = sr.QCNNClassifier(n_wires=3, steps=1).fit(TABLE, LABELS)

    with pytest.raises(ValueError, match="another circuit"):
        model.set_params(**change).export()
