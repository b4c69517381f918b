"""The built-in classifiers: scikit-learn's interface, accuracy, validation and regularisers."""

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from scipy.stats import unitary_group
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pennylane_symreg import QCNNClassifier, QCNNRegressor, QNNClassifier, QNNRegressor
from pennylane_symreg.circuits.encodings import ENCODINGS
from pennylane_symreg.datasets import make_shifted_majority, make_xy_chain
from pennylane_symreg.errors import SymmetryWarning, TooLargeError
from tests.devices import DEFAULT_DEVICE

X = np.random.default_rng(0).normal(size=(40, 3))
y = (X[:, 0] + X[:, 1] > 0).astype(int)
AMPLITUDES = np.random.default_rng(1).random((40, 4))
RAW_AMPLITUDE_PARAMS = {"encoding": "amplitude", "preprocess": None}

parametrize_classifiers = pytest.mark.parametrize("model_class", [QNNClassifier, QCNNClassifier])


@parametrize_with_checks(
    [
        QNNClassifier(steps=30),
        QCNNClassifier(steps=60),
        QNNRegressor(steps=60),
        QCNNRegressor(steps=60),
    ]
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@parametrize_classifiers
@pytest.mark.parametrize("load_dataset", [load_breast_cancer, load_wine, load_iris])
def test_accuracy_on_unscaled_tables_approaches_logistic_regression(model_class, load_dataset):
    samples, labels = load_dataset(return_X_y=True)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    baseline = make_pipeline(StandardScaler(), LogisticRegression())
    score = cross_val_score(model_class(random_state=0), samples, labels, cv=folds).mean()
    baseline_score = cross_val_score(baseline, samples, labels, cv=folds).mean()
    assert score > baseline_score - 0.03


def test_grid_search_over_pipeline():
    pipeline = make_pipeline(StandardScaler(), QNNClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"qnnclassifier__steps": [0, 40]}, cv=2).fit(X, y)
    assert search.best_params_ == {"qnnclassifier__steps": 40}


def test_paper_preset_matches_eq_15_plus_eq_13_in_pennylane():
    samples, signs = make_xy_chain(12, n_wires=3)
    S = unitary_group.rvs(8, random_state=0)
    initial_weights = np.random.default_rng(0).random((2, 2, 3))

    def apply_layers(weights):
        for layer_weights in weights:
            for wire in range(3):
                qp.RZ(layer_weights[1, wire], wire)
                qp.RY(layer_weights[0, wire], wire)
            qp.CZ([0, 1])
            qp.CZ([1, 2])

    @qp.qnode(qp.device("default.qubit"))
    def circuit(weights):
        qp.AngleEmbedding(samples, range(3), "Y")
        apply_layers(weights)
        return qp.expval(qp.Z(0))

    def compute_loss(weights):
        return 1 - qp.math.mean(signs * circuit(weights))

    def compute_penalty(weights):
        W = qp.matrix(apply_layers, wire_order=range(3))(weights)
        difference = S @ W @ S.conj().T - W
        squared_magnitudes = qp.math.real(difference) ** 2 + qp.math.imag(difference) ** 2
        return qp.math.sqrt(qp.math.sum(squared_magnitudes))

    def compute_objective(weights):
        return compute_loss(weights) + 0.2 * compute_penalty(weights)

    expected_weights = qp.numpy.array(initial_weights)
    optimizer = qp.AdamOptimizer(0.05, beta2=0.999, eps=1e-12)
    for _ in range(4):
        expected_weights = optimizer.step(compute_objective, expected_weights)

    model = QNNClassifier(preset="paper", symmetry=S, init=initial_weights, steps=4)
    model.fit(samples, signs)

    np.testing.assert_allclose(model.weights_, expected_weights.ravel(), atol=1e-6)
    assert model.history_["loss"][0] == pytest.approx(float(compute_loss(initial_weights)))
    assert model.history_["penalty"][0] == pytest.approx(float(compute_penalty(initial_weights)))
    assert model.scale_ == 1
    assert model.offset_ == 0


@parametrize_classifiers
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decision_function_matches_scaled_qnode(model_class, encoding):
    model = model_class(encoding=encoding, steps=10, random_state=0).fit(X, y)
    qnode = model.to_qnode()
    expected = model.scale_ * qnode(model.prepare(X[:4]), model.weights_) + model.offset_
    np.testing.assert_allclose(model.decision_function(X[:4]), expected, atol=1e-10)
    assert qnode.device.name == DEFAULT_DEVICE


@parametrize_classifiers
@pytest.mark.parametrize("train_readout", [True, False])
def test_predict_proba_matches_training_loss(model_class, train_readout):
    params = {"batch_size": 40, "train_readout": train_readout, "random_state": 0}
    model = model_class(steps=20, **params).fit(X, y)
    longer_model = model_class(steps=21, **params).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(longer_model.history_["loss"][20])


@pytest.mark.parametrize("optimizer", ["adam", "gd", "nesterov", "spsa"])
@pytest.mark.parametrize(
    ("loss", "min_accuracy"), [("cross_entropy", 0.85), ("squared_error", 0.85), ("linear", 0.7)]
)
def test_optimizer_and_loss_reach_minimum_accuracy(optimizer, loss, min_accuracy):
    model = QNNClassifier(optimizer=optimizer, loss=loss, steps=150, random_state=0)
    assert model.fit(X, 1 - y).score(X, 1 - y) >= min_accuracy


@pytest.mark.parametrize(
    ("encoding", "n_wires"), [("amplitude", 5), ("angle", 4), ("dense_angle", 7), ("tree", 8)]
)
def test_qcnn_learns_three_image_classes(encoding, n_wires):
    digits = load_digits(n_class=3)
    images = digits.images[:, 1:]
    labels = digits.target
    model = QCNNClassifier(encoding=encoding, n_wires=n_wires, steps=150, random_state=0)
    for multi_class in ("auto", "ovr"):
        model.set_params(multi_class=multi_class).fit(images[::2], labels[::2])
        assert model.score(images[1::2], labels[1::2]) > 0.85
    np.testing.assert_allclose(
        model.decision_function(images[:3])[:, 1],
        model.estimators_[1].decision_function(images[:3]),
    )


def test_twelve_wire_qcnn_matches_qnode():
    images = np.random.default_rng(0).random((4, 70, 90, 3))
    model = QCNNClassifier("hkp1", n_wires=12, steps=2).fit(images, [0, 1, 0, 1])
    outputs = model.to_qnode()(model.prepare(images), model.weights_)
    expected = model.scale_ * outputs + model.offset_
    np.testing.assert_allclose(model.decision_function(images), expected, atol=1e-9)


@parametrize_classifiers
def test_input_container_does_not_affect_model(model_class):
    table = np.round(10 * X) + 50
    class_names = np.array(["no", "yes"])[y]
    frame = pd.DataFrame(table, columns=["a", "b", "c"]).astype({"a": "Int64"})
    expected = model_class(steps=5, random_state=0).fit(table, y).decision_function(table)
    for samples, labels in [
        (table.tolist(), class_names.tolist()),
        (table.astype(np.uint8), y.astype(bool)),
        (table.astype(object), y.astype(object)),
        (table.astype(np.float32), 2.0 * y - 1),
        (qp.numpy.array(table), qp.numpy.array(y)),
        (frame, pd.Series(class_names, dtype="category")),
        (frame, pd.Series(class_names, dtype="string")),
    ]:
        model = model_class(steps=5, random_state=0).fit(samples, labels)
        np.testing.assert_array_equal(model.decision_function(samples), expected)
    assert set(model.predict(frame)) <= {"no", "yes"}
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a", "c"]])


def replace_entry(array, index, value, dtype=None):
    result = np.array(array, dtype=dtype)
    result[index] = value
    return result


AMPLITUDES_WITH_ZERO_SAMPLE = replace_entry(AMPLITUDES, 7, 0)


@parametrize_classifiers
@pytest.mark.parametrize(
    ("params", "samples", "labels", "message"),
    [
        ({}, replace_entry(X, (2, 1), np.nan), y, r"NaN or infinity, first at index \(2, 1\)"),
        ({}, X[:0], y[:0], "empty"),
        ({}, X[:, 0], y, "Reshape your data"),
        ({}, X, y[:-1], "40 rows but `y` has 39"),
        ({}, X, np.ones(40), "only one class"),
        ({}, X, replace_entry(y, 3, np.nan, float), "first at row 3"),
        ({}, X, replace_entry(y.astype(str), 3, None, object), "first at row 3"),
        ({}, X, ["a", "b", "a", float("nan")] * 10, "first at row 3"),
        ({}, X, ["a", 1] * 20, "mixes strings and numbers"),
        ({"normalize": "no"}, X, y, "`normalize`"),
        ({}, np.ones((40, 5, 8, 8)), y, "1, 3 or 4 channels"),
        ({}, np.ones((40, 3, 8, 3)), y, "axis 1 or on axis 3"),
        (RAW_AMPLITUDE_PARAMS, AMPLITUDES_WITH_ZERO_SAMPLE, y, "row 7, which is all zeros"),
        (
            RAW_AMPLITUDE_PARAMS | {"device": "lightning.qubit"},
            AMPLITUDES_WITH_ZERO_SAMPLE,
            y,
            "row 7",
        ),
        (RAW_AMPLITUDE_PARAMS, X, y, "rows of 4 features"),
        (RAW_AMPLITUDE_PARAMS | {"symmetry": np.ones((4, 4))}, AMPLITUDES, y, "not unitary"),
        (RAW_AMPLITUDE_PARAMS | {"symmetry": np.eye(8)}, AMPLITUDES, y, "wires"),
        ({"symmetry": "spectrum"}, X, y, "symmetry"),
        ({"preset": "best"}, X, y, "`preset`"),
        ({"preprocess": "scale"}, X, y, "`preprocess`"),
        ({"optimizer": "lbfgs"}, X, y, "`optimizer`"),
        ({"strength": -1}, X, y, "`strength`"),
        ({"steps": 1.5}, X, y, "`steps`"),
        ({"batch_size": 0}, X, y, "`batch_size`"),
        ({"learning_rate": 0}, X, y, "`learning_rate`"),
        ({"init": [0.1, 0.2]}, X, y, "holds 2 weights"),
        ({"loss": "linear", "train_readout": True}, X, y, "no minimum"),
        ({"n_wires": 40, "encoding": "amplitude"}, X, y, "GiB"),
        ({"n_wires": 40, "encoding": "angle"}, X, y, "GiB"),
    ],
)
def test_invalid_input_raises_and_preserves_fit(model_class, params, samples, labels, message):
    model = model_class(steps=2).fit(X[:, :2], y)
    expected = model.decision_function(X[:, :2])
    original_params = model.get_params()
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(samples, labels)
    model.set_params(**original_params)
    np.testing.assert_array_equal(model.decision_function(X[:, :2]), expected)


def test_out_of_range_gate_index_raises():
    with pytest.raises(ValueError, match="13"):
        QCNNClassifier([6, 14]).fit(X, y)


def test_wide_spectral_penalty_raises():
    with pytest.raises(TooLargeError, match="limited to 10 wires"):
        QNNClassifier(n_wires=11).fit(X, y)
    with pytest.raises(TooLargeError, match="GiB"):
        QNNClassifier(n_wires=16, strength=0.1).fit(X, y)


def test_trivial_symmetry_warns():
    with pytest.warns(SymmetryWarning, match="always 0"):
        QNNClassifier(symmetry=1j * np.eye(8), steps=1).fit(X, y)


def test_divergence_raises():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        QNNClassifier(optimizer="gd", loss="squared_error", learning_rate=50).fit(X, y)


def test_regularizers_share_initial_weights_and_batches():
    baseline = QNNClassifier(strength=0, steps=10, batch_size=5, optimizer="gd", random_state=3)
    for params in [{"strength": 1e-12}, {"weight_decay": 1e-12}, {"identity_pull": 1e-12}]:
        model = clone(baseline).set_params(**params).fit(X, y)
        np.testing.assert_allclose(model.weights_, baseline.fit(X, y).weights_, atol=1e-9)
    assert list(baseline.history_) == ["loss"]


@pytest.mark.parametrize("symmetry", ["spectral", "product", "local", qp.Z(0) @ qp.X(1)])
@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_strength_reduces_penalty(symmetry, method):
    model = QNNClassifier(
        symmetry=symmetry, penalty_method=method, track_penalty=True, steps=60, random_state=0
    )

    def compute_final_penalty(strength):
        model.set_params(strength=strength).fit(X, y)
        return model.history_["penalty"][-10:].mean()

    unregularized_penalty = compute_final_penalty(strength=0)
    assert compute_final_penalty(strength=3) < 0.7 * unregularized_penalty


def test_input_density_includes_unlabeled_samples():
    @qp.qnode(qp.device("default.qubit"))
    def encode_samples():
        qp.AngleEmbedding(X, range(3), "Y")
        return qp.state()

    model = QNNClassifier(preprocess=None, steps=0).fit(X[:6], y[:6], X_unlabeled=X[6:])
    states = encode_samples()
    rho = states.T @ states.conj() / len(X)
    S = model.symmetry_[0].matrix()
    np.testing.assert_allclose(S @ rho, rho @ S, atol=1e-10)


def test_discovered_generators_commute_with_readout():
    samples, labels = make_shifted_majority(1020, n_features=3)
    for readout, observable in [("mean", qp.Z(0) + qp.Z(1) + qp.Z(2)), ("first", qp.Z(0))]:
        model = QNNClassifier(
            symmetry="discover", enforce="unitary", readout=readout, preprocess=None, steps=1
        )
        model.fit(samples[:20], labels[:20], X_unlabeled=samples[20:])
        readout_matrix = qp.matrix(observable, wire_order=range(3))
        assert model.symmetry_
        for generator in model.symmetry_:
            S = generator.matrix()
            np.testing.assert_allclose(S @ readout_matrix, readout_matrix @ S, atol=1e-12)


def test_empty_discovery_result_warns():
    samples = np.random.default_rng(0).normal([0.6, 1.1, 2.2], 0.1, (40, 3))
    with pytest.warns(SymmetryWarning):
        model = QNNClassifier(symmetry="discover", preprocess=None, steps=2).fit(samples, y)
    assert model.symmetry_ == []


def test_n_init_selects_lowest_loss():
    model = QNNClassifier(preset="paper", strength=0, steps=3, random_state=0)
    final_losses = []
    for n_init in (1, 2, 4, 8):
        model.set_params(n_init=n_init).fit(X, y)
        final_losses.append(model.history_["loss"][-1])
    assert final_losses == sorted(final_losses, reverse=True)
    assert final_losses[-1] < final_losses[0]


def test_callback_runs_after_each_step_and_stops_fit():
    decisions_by_step = {}

    def record_decisions(model, step):
        decisions_by_step[step] = model.decision_function(X)
        return step == 3

    model = clone(QNNClassifier(callbacks=[record_decisions], random_state=0)).fit(X, y)
    assert list(decisions_by_step) == [1, 2, 3]
    assert len(model.history_["loss"]) == 3
    two_step_model = QNNClassifier(steps=2, random_state=0).fit(X, y)
    np.testing.assert_array_equal(decisions_by_step[2], two_step_model.decision_function(X))


@pytest.mark.parametrize(
    ("params", "sample_weight"),
    [({"early_stopping": True}, None), ({}, np.arange(40) % 2), ({}, np.full(40, 2))],
    ids=["validation split", "dropped samples", "repeated samples"],
)
def test_blank_image_error_names_index_in_original_samples(params, sample_weight):
    images = np.random.default_rng(0).random((40, 4, 4))
    images[31] = 0
    model = QCNNClassifier(steps=1, random_state=0, **params)

    with pytest.raises(ValueError, match="row 31,"):
        model.fit(images, np.arange(40) < 20, sample_weight=sample_weight)


def test_blank_image_of_weight_zero_is_ignored():
    images = np.random.default_rng(0).random((40, 4, 4))
    images[0] = 0
    labels = np.arange(40) < 20
    model = QCNNClassifier(steps=2, random_state=0)
    expected = model.fit(images[1:], labels[1:]).weights_

    model.fit(images, labels, sample_weight=np.arange(40) > 0)

    np.testing.assert_array_equal(model.weights_, expected)
