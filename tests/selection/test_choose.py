"""The cross-validation in `choose_strength`, with the penalty of Eq. 13."""

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import pennylane_symreg as sr
from pennylane_symreg.errors import SymmetryWarning

X, y = sr.datasets.make_xy_chain(24, n_wires=3)
SMALL_STUDY = {"strengths": [0, 0.5], "n_folds": 3, "n_repeats": 1, "progress": False}


def build_classifier(**params):
    return sr.QNNClassifier(**{"steps": 5} | params)


def stack_scores(study):
    return np.concatenate([[study.baseline], *study.scores.values()])


def compute_first_fold_weights(estimator, labels=y, **options):
    """Return the final weights of `estimator` for each fit of the first fold, baseline first."""
    final_states = []

    def record_final_state(fitted, step):
        if step == 2:
            final_states.append(fitted.run_.state)

    classifier = estimator
    if isinstance(estimator, Pipeline):
        classifier = estimator[-1]
    classifier.set_params(steps=2, callbacks=record_final_state)
    sr.choose_strength(estimator, X, labels, X_unlabeled=X[:5] + 0.1, **SMALL_STUDY | options)
    fits_per_fold = len(final_states) // SMALL_STUDY["n_folds"]
    return np.array([state.weights for state in final_states[:fits_per_fold]])


def test_fits_share_initial_weights_and_batches():
    estimator = build_classifier(batch_size=4, optimizer="gd")

    baseline_weights, *method_weights = compute_first_fold_weights(estimator, strengths=[1e-13, 1])

    distances = np.abs(np.array(method_weights) - baseline_weights).max(axis=1)
    # The fits alternate between the negligible and the large strength.
    assert distances[::2].max() < 1e-10
    assert distances[1::2].min() > 1e-4


def test_scores_equal_held_out_balanced_accuracy():
    # Zero weights give W = I, so the prediction is the sign of cos(x0) in every fold.
    classifier = build_classifier(preset="paper", steps=0, init=np.zeros(12))

    study = sr.choose_strength(classifier, X, y, **SMALL_STUDY | {"n_repeats": 2})

    expected = balanced_accuracy_score(y, np.sign(np.cos(X[:, 0])))
    assert [row["score"] for row in study.table()] == pytest.approx([expected] * 5)


def test_detects_real_gain_but_none_on_shuffled_labels():
    # The label is the sign of cos(x0), which every W that commutes with Z predicts.
    # The loss alone does not converge in so few steps at this learning rate.
    X = np.random.default_rng(0).uniform(0, 2 * np.pi, (60, 1))
    y = np.sign(np.cos(X[:, 0]))
    initial_weights = np.array([1.5, 0])
    classifier = build_classifier(
        depth=1, preset="paper", symmetry="Z", init=initial_weights, optimizer="gd", steps=20
    )
    classifier.set_params(learning_rate=0.01)
    options = SMALL_STUDY | {"strengths": [30], "controls": ()}

    assert sr.choose_strength(classifier, X, y, **options).best_strength == 30
    shuffled_labels = np.random.default_rng(1).permutation(y)
    assert sr.choose_strength(classifier, X, shuffled_labels, **options).best_strength == 0


def test_fold_derives_symmetry_from_training_and_unlabeled_samples():
    X_unlabeled = np.random.default_rng(0).uniform(0, 1, (7, 3))
    fitted_models = []
    transformer_inputs = []  # Per fold: the training, test and unlabelled samples.

    def record_input(samples):
        transformer_inputs.append(samples)
        return samples

    classifier = build_classifier(
        steps=1, preprocess=None, callbacks=lambda fitted, _: fitted_models.append(fitted)
    )
    pipeline = make_pipeline(FunctionTransformer(record_input), classifier)
    sr.choose_strength(pipeline, X, y, X_unlabeled, controls=(), **SMALL_STUDY)

    penalized_models = [fitted for fitted in fitted_models if fitted.strength]
    assert len(penalized_models) == 3
    for fitted, X_train in zip(penalized_models, transformer_inputs[::3], strict=True):
        assert len(X_train) == 16
        half_angles = np.concatenate([X_train, X_unlabeled]) / 2
        kets = np.stack([np.cos(half_angles), np.sin(half_angles)], axis=-1)
        states = np.einsum("ra,rb,rc->rabc", *kets.transpose(1, 0, 2)).reshape(-1, 8)
        rho = states.T @ states
        S = fitted.symmetry_[0].matrix()
        np.testing.assert_allclose(S @ rho, rho @ S, atol=1e-9)


def test_explicit_generators_run_with_default_controls():
    X, y = sr.datasets.make_shifted_majority(60, seed=1)
    swaps = [qp.SWAP([wire, wire + 1]) for wire in range(4)]
    classifier = sr.QNNClassifier(6, symmetry=swaps, preprocess=None, steps=5)

    study = sr.choose_strength(classifier, X, y, **SMALL_STUDY)

    assert [row["method"] for row in study.table()] == [
        "none",
        "symmetry",
        "weight decay",
        "unrelated S",
        "pull to identity",
    ]


def test_scores_independent_of_n_jobs_and_input_types():
    expected = stack_scores(sr.choose_strength(build_classifier(), X, y, **SMALL_STUDY))
    frame = pd.DataFrame(X, columns=list("abc"), index=range(50, 74))
    string_labels = pd.Series(np.where(y > 0, "yes", "no"), index=frame.index)

    for samples, labels, n_jobs in [(frame, string_labels, 2), (X.tolist(), y.tolist(), None)]:
        study = sr.choose_strength(
            build_classifier(), samples, labels, n_jobs=n_jobs, **SMALL_STUDY
        )
        np.testing.assert_allclose(stack_scores(study), expected, atol=1e-12)


def queue_user_circuit(x, w):
    qp.AngleEmbedding(x, range(3), "Y")
    qp.BasicEntanglerLayers(w, range(3))
    return qp.expval(qp.Z(0))


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (sr.QCNNClassifier("hkp1", steps=5), y),
        (build_classifier(symmetry="local"), y),
        (build_classifier(), np.arange(24) % 3),
        (make_pipeline(StandardScaler(), build_classifier()), y),
        (build_classifier(circuit=queue_user_circuit, weight_shapes={"w": (1, 3)}, steps=2), y),
    ],
    ids=["qcnn", "local", "three classes", "pipeline", "user circuit"],
)
def test_methods_train_distinct_weights_per_classifier_type(estimator, labels):
    weights = compute_first_fold_weights(estimator, labels)

    assert len(weights) >= 5
    assert len(np.unique(weights, axis=0)) == len(weights)


def test_estimator_and_checkpoint_unchanged(tmp_path):
    estimator = build_classifier(strength=0.3, checkpoint=tmp_path / "fit")

    sr.choose_strength(estimator, X, y, controls=(), **SMALL_STUDY)

    assert estimator.strength == 0.3
    assert not hasattr(estimator, "weights_")
    assert not list(tmp_path.iterdir())


def test_verdict_counts_folds_without_discovered_symmetry():
    with pytest.warns(SymmetryWarning):
        study = sr.choose_strength(build_classifier(symmetry="discover"), X, y, **SMALL_STUDY)

    assert study.best_strength == 0
    assert "No symmetry was found in 3 of 3 folds" in study.verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strengths": [0]}, "at least one above 0"),
        ({"strengths": [-1, 1]}, "none below"),
        ({"strengths": [np.nan]}, "NaN"),
        ({"controls": ["dropout"]}, "weight decay"),
        ({"level": 0.95}, "below 0.5"),
        ({"n_folds": 20}, "smaller `n_folds`"),
        ({"y": np.ones(24)}, "one class"),
        ({"y": y[:5]}, "one label for each row"),
        ({"X": X * np.nan}, "NaN"),
        ({"estimator": SVC()}, "QNNClassifier"),
    ],
)
def test_invalid_input_raises(options, message):
    arguments = {"estimator": build_classifier(), "X": X, "y": y} | SMALL_STUDY | options
    with pytest.raises((TypeError, ValueError), match=message):
        sr.choose_strength(**arguments)


def test_constant_gate_after_encoding_defaults_to_encoding():
    def circuit(x, w):
        qp.AngleEmbedding(x, range(3), "Y")
        qp.CNOT([0, 1])
        qp.BasicEntanglerLayers(w, range(3))
        return qp.expval(qp.Z(0))

    def fit_weights(**params):
        estimator = build_classifier(circuit=circuit, weight_shapes={"w": (1, 3)}, **params)
        return compute_first_fold_weights(estimator, controls=["unrelated S"])

    default_weights = fit_weights()

    np.testing.assert_array_equal(
        default_weights, fit_weights(penalty_options={"fixed_gates": "encoding"})
    )
    assert not np.allclose(default_weights, fit_weights(penalty_options={"fixed_gates": "ansatz"}))


def test_nan_error_reports_index_in_full_dataset():
    X_with_nan = X.copy()
    X_with_nan[21, 1] = np.nan
    with pytest.raises(ValueError, match=r"index \(21, 1\)"):
        sr.choose_strength(build_classifier(), X_with_nan, y, **SMALL_STUDY)
