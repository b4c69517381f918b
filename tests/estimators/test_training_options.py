"""Sample and class weights, `partial_fit`, and early stopping."""

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris, make_classification
from sklearn.metrics import log_loss, recall_score

import pennylane_symreg as sr

X = np.random.default_rng(0).normal(size=(24, 3))
y = (X[:, 0] > 0).astype(int)
SAMPLE_WEIGHTS = np.random.default_rng(1).random(24)
RANDOM_LABELS = np.random.default_rng(2).integers(2, size=24)
EARLY_STOPPING_PARAMS = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 3}


@pytest.mark.parametrize("labels", [y, X.argmax(axis=1)])
@pytest.mark.parametrize("model_class", [sr.QNNClassifier, sr.QCNNClassifier])
def test_loss_matches_weighted_mean(model_class, labels):
    model = model_class(steps=1, class_weight={0: 5.0}, random_state=0)
    initial_model = clone(model).set_params(steps=0).fit(X, labels, sample_weight=SAMPLE_WEIGHTS)
    model.fit(X, labels, sample_weight=SAMPLE_WEIGHTS)
    loss_weights = SAMPLE_WEIGHTS * np.where(labels == 0, 5, 1)
    expected = log_loss(labels, initial_model.predict_proba(X), sample_weight=loss_weights)
    assert model.history_["loss"][0] == pytest.approx(expected)


def test_linear_loss_matches_weighted_mean():
    model = sr.QNNClassifier(preset="paper", steps=1, random_state=0)
    initial_model = clone(model).set_params(steps=0).fit(X, y, sample_weight=SAMPLE_WEIGHTS)
    model.fit(X, y, sample_weight=SAMPLE_WEIGHTS)
    margins = (2 * y - 1) * initial_model.decision_function(X)
    expected = 1 - np.average(margins, weights=SAMPLE_WEIGHTS)
    assert model.history_["loss"][0] == pytest.approx(expected)


def test_batch_sampling_follows_sample_weights():
    samples = np.zeros((200, 1))
    targets = np.repeat([0.0, 1.0], 100)
    weights = np.repeat([0.1, 0.9], 100)
    model = sr.QNNRegressor(random_state=0).fit(samples, targets, sample_weight=weights)
    assert model.predict(samples[:1]) == pytest.approx(0.9, abs=0.05)


def test_balanced_class_weight_improves_minority_recall():
    samples, labels = make_classification(1000, 4, weights=[0.95], class_sep=0.5, random_state=0)

    def compute_recall(class_weight):
        model = sr.QCNNClassifier(class_weight=class_weight, random_state=0).fit(samples, labels)
        return recall_score(labels, model.predict(samples))

    assert compute_recall(class_weight="balanced") > compute_recall(class_weight=None) + 0.3


@pytest.mark.parametrize(
    "weights", [-SAMPLE_WEIGHTS, SAMPLE_WEIGHTS[1:], 0 * SAMPLE_WEIGHTS, y, SAMPLE_WEIGHTS * np.nan]
)
def test_invalid_sample_weight_raises(weights):
    with pytest.raises(ValueError, match="`sample_weight`"):
        sr.QNNClassifier().fit(X, y, sample_weight=weights)


def test_checkpoint_rejects_changed_sample_weight(tmp_path):
    model = sr.QNNClassifier(steps=1, checkpoint=tmp_path, random_state=0)
    model.fit(X, y, sample_weight=SAMPLE_WEIGHTS)
    with pytest.raises(sr.errors.CheckpointError, match="other data"):
        model.fit(X, y)


@pytest.mark.parametrize("model_class", [sr.QNNClassifier, sr.QCNNRegressor])
def test_repeated_partial_fit_matches_fit(model_class):
    model = model_class(steps=3, random_state=0)
    if model_class is sr.QNNClassifier:
        model.partial_fit(X, y, classes=[0, 1])
    else:
        model.partial_fit(X, y)
    model.partial_fit(X, y)
    reference = model_class(steps=6, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.weights_, reference.weights_)


def test_partial_fit_accepts_batch_with_missing_classes():
    samples, labels = load_iris(return_X_y=True)
    class_names = np.array(["c", "a", "b"])[labels]
    model = sr.QNNClassifier(random_state=0)
    model.partial_fit(samples[:40], class_names[:40], ["a", "b", "c"], X_unlabeled=samples)
    assert len(model.history_["loss"]) == 2
    for batch_indices in np.random.default_rng(0).integers(150, size=(150, 6)):
        model.partial_fit(samples[batch_indices], class_names[batch_indices])
    assert model.score(samples, class_names) > 0.9


def test_partial_fit_rejects_insufficient_or_inconsistent_batches():
    with pytest.raises(ValueError, match="all the `classes`"):
        sr.QNNClassifier().partial_fit(X, y)
    with pytest.raises(ValueError, match="No feature varies"):
        sr.QNNClassifier().partial_fit(X[:1], y[:1], [0, 1])
    with pytest.raises(ValueError, match="hold 2"):
        sr.QNNClassifier().partial_fit(X, y, [0, 1]).partial_fit(X, 2 * y)
    with pytest.raises(ValueError, match="were constant when the principal components"):
        sr.QNNClassifier(n_wires=2).fit(0 * X, y).partial_fit(X, y)


def test_partial_fit_learns_initially_constant_feature():
    first_batch = X * [1, 1, 0]
    labels = X[:, 2] > 0
    model = sr.QNNClassifier(steps=1, random_state=0)
    model.partial_fit(first_batch, labels, classes=[False, True])
    original_features = model.prepare(first_batch)
    model.set_params(steps=100).partial_fit(X, labels)
    assert model.score(X, labels) > 0.9
    np.testing.assert_array_equal(model.prepare(first_batch), original_features)


def test_early_stopping_restores_best_weights():
    weights_by_step = {}

    def record_weights(model, step):
        weights_by_step[step] = model.weights_

    model = sr.QNNClassifier(
        steps=2000, callbacks=record_weights, random_state=0, **EARLY_STOPPING_PARAMS
    )
    model.fit(X, RANDOM_LABELS)
    validation_losses = model.history_["validation_loss"]
    assert len(model.history_["loss"]) == 10 * len(validation_losses) < 2000
    assert validation_losses[-3:].min() > validation_losses[:-3].min() - model.tol
    best_step = 10 * (validation_losses.argmin() + 1)
    np.testing.assert_array_equal(model.weights_, weights_by_step[best_step])


def test_preprocessing_excludes_validation_samples():
    model = sr.QNNRegressor(steps=0, random_state=0, **EARLY_STOPPING_PARAMS)
    excluded_count = 0
    for index in range(len(X)):
        # The outlier shifts the fitted centre unless it is a validation sample.
        samples = X.copy()
        samples[index] += 1e3
        preprocessor = clone(model).fit(samples, y).preprocessor_
        if np.abs(preprocessor.centre).max() < 1:
            excluded_count += 1
    assert excluded_count == round(0.3 * len(X))


def test_resumed_early_stopping_matches_uninterrupted_fit(tmp_path):
    reference = sr.QNNClassifier(steps=500, n_init=2, random_state=0, **EARLY_STOPPING_PARAMS).fit(
        X, RANDOM_LABELS
    )
    model = clone(reference).set_params(checkpoint=tmp_path)
    for steps in (25, 400, 500):
        model.set_params(steps=steps).fit(X, RANDOM_LABELS)
    np.testing.assert_array_equal(model.weights_, reference.weights_)
    assert len(model.history_["loss"]) == len(reference.history_["loss"])


def test_plan_ignores_early_stopping():
    model = sr.QNNClassifier(
        1, steps=60, device=qp.device("default.qubit"), **EARLY_STOPPING_PARAMS
    )
    non_stopping_model = clone(model).set_params(n_iter_no_change=100)
    with qp.Tracker(model.device) as tracker:
        non_stopping_model.fit(X, y)
    assert sr.plan(model.set_params(tol=10).fit, X, y).circuits == tracker.totals["executions"]


def test_weights_scale_partial_fit_update():
    def compute_update(sample_weight, class_weight):
        model = sr.QNNClassifier(
            optimizer="gd", strength=0, class_weight=class_weight, steps=0, random_state=0
        )
        initial_weights = model.partial_fit(X, y, classes=[0, 1]).weights_
        model.set_params(steps=1).partial_fit(X[:1], [0], sample_weight=[sample_weight])
        return model.weights_ - initial_weights

    weighted_update = compute_update(sample_weight=2, class_weight={0: 0.1})
    unweighted_update = compute_update(sample_weight=1, class_weight=None)
    np.testing.assert_allclose(weighted_update, 0.2 * unweighted_update, atol=1e-12)


def test_subsequent_partial_fit_preserves_group():
    model = sr.QNNClassifier(symmetry=sr.FeatureGroup([[2, 1, 0]], flips_label=[True]))
    original_movement = model.partial_fit(X, y, [0, 1]).movement_
    assert model.partial_fit([[1, 2, 1]], [0]).movement_ == original_movement


@pytest.mark.parametrize("class_weight", [[1, 2], {2: 1.0}, "even", {0: -1}])
def test_invalid_class_weight_raises(class_weight):
    with pytest.raises(ValueError, match="`class_weight`"):
        sr.QNNClassifier(class_weight=class_weight).fit(X, y)
