"""`choose_strength` and `StrengthStudy` with a feature group."""

import numpy as np
import pennylane as qp
import pytest
from sklearn.metrics import f1_score, make_scorer, roc_auc_score

import pennylane_symreg as sr
from pennylane_symreg.plots.style import create_panels
from pennylane_symreg.selection import StrengthStudy
from tests.groups.common import IMAGES, LABELS, SIGNED_GROUP, TABULAR_SAMPLES, create_qnode
from tests.guarantees.common import assert_close, build_classifier_circuit

SMALL_STUDY = {"strengths": [0.5], "n_folds": 2, "n_repeats": 1, "progress": False}


def build_synthetic_study(**gains):
    """Return a study in which each method has the specified mean gain at each strength."""
    rng = np.random.default_rng(0)
    scores = {}
    for method, method_gains in gains.items():
        noise = rng.normal(0, 0.05, 400)
        scores[method] = 0.5 + np.array(method_gains)[:, None] + noise
    return StrengthStudy(
        strengths=(0.1, 1.0),
        y=np.arange(400) % 2,
        baseline=np.full(400, 0.5),
        scores=scores,
        level=0.1,
        n_splits=5,
        penalty="outputs",
    )


def test_methods_train_distinct_models():
    weights = []
    model = sr.QNNClassifier(symmetry="rotations", encoding="amplitude", steps=1, optimizer="gd")
    model.set_params(callbacks=lambda fitted, _: weights.append(fitted.weights_))
    study = sr.choose_strength(model, IMAGES, LABELS, **SMALL_STUDY)
    methods = ["none", "twirl", "outputs", "augment", "unitary", "weight decay", "unrelated group"]
    assert [row["method"] for row in study.table()] == methods
    assert len(np.unique(weights, axis=0)) == 2 * len(methods)
    _, axes = create_panels()
    assert len(study.plot(axes[0, 0]).containers) == len(methods) - 1


def test_detects_real_gain_and_returns_usable_parameters():
    X, y = sr.datasets.make_tic_tac_toe()
    indices = np.random.default_rng(0).permutation(len(y))[:120]
    model = sr.QNNClassifier(6, symmetry="rotations+mirror", encoding="amplitude", steps=150)
    options = {"enforce": ["twirl"], "controls": (), "n_repeats": 1, "progress": False}
    study = sr.choose_strength(model, X[indices], y[indices], **options)
    assert study.best_enforce == "twirl"
    assert model.set_params(**study.best_params).fit(X[indices], y[indices]).enforce_ == "twirl"
    shuffled_study = sr.choose_strength(model, X[indices], y[indices[::-1]], **options)
    assert model.set_params(**shuffled_study.best_params).fit(X[indices], y[indices]).group_ is None


def test_unsupported_enforcement_reports_skip_reason():
    model = sr.QNNClassifier(circuit=create_qnode("symreg.qubit"), weight_shapes={"w": 6}, steps=1)
    study = sr.choose_strength(
        model.set_params(symmetry=SIGNED_GROUP), TABULAR_SAMPLES, LABELS, **SMALL_STUDY
    )
    assert list(study.left_out) == ["unitary"]
    assert "Left out: unitary" in study.verdict


@pytest.mark.parametrize("scoring", ["roc_auc", make_scorer(f1_score, pos_label="yes")])
def test_scorer_receives_original_labels_per_fold(scoring):
    # Zero weights give W = I, so the decision is cos(x0) in every fold.
    model = sr.QNNClassifier(preset="paper", steps=0, init=np.zeros(12))
    X = np.repeat([[0.5, 0, 0], [2.5, 0, 0]], [8, 4], axis=0)
    for labels, expected in ((["yes"] * 8 + ["no"] * 4, 1), (["no"] * 8 + ["yes"] * 4, 0)):
        study = sr.choose_strength(model, X, labels, scoring=scoring, controls=(), **SMALL_STUDY)
        assert_close(study.baseline, [expected] * 2)


def test_callable_scorer_uses_per_fold_test():
    def compute_auc(model, X, y):
        return roc_auc_score(y, model.decision_function(X))

    model = sr.QNNClassifier(symmetry="reversal", steps=2)
    study = sr.choose_strength(model, TABULAR_SAMPLES, LABELS, scoring=compute_auc, **SMALL_STUDY)
    assert study.gains("twirl")[0].test == "corrected resampled t"
    assert repr(study).startswith("compute_auc on 12 rows")


def test_verdict_compares_best_enforcement_with_augmentation():
    study = build_synthetic_study(
        twirl=[0.1], outputs=[0.2, 0.05], augment=[0.1], unitary=[0, -0.1]
    )
    assert study.best_params == {"enforce": "outputs", "strength": 0.1}
    assert "It beats augmentation." in study.verdict
    assert "These hurt: unitary at 1." in study.verdict
    assert "not shown to beat" in build_synthetic_study(twirl=[0.105], augment=[0.1]).verdict


@pytest.mark.parametrize("normalize", [False, True])
def test_regularize_accepts_study_at_both_scales(normalize, tmp_path):
    study = build_synthetic_study(outputs=[0.1, 0], unitary=[0, 0.1])
    w = np.ones((1, 3))
    circuit = create_qnode(function=build_classifier_circuit())
    U = qp.matrix(qp.BasicEntanglerLayers(w, range(3)))
    S = qp.matrix(qp.SWAP([0, 2]), range(3))
    penalty = sr.symmetry_penalty(
        circuit,
        {"x": TABULAR_SAMPLES},
        {"w": w},
        symmetry="reversal",
        enforce="unitary",
        normalize=normalize,
    )
    for strength in (study, study.best_strength_for("unitary")):
        cost = sr.regularize(lambda w: 0, penalty, strength)
        assert_close(cost(w), np.linalg.norm(S @ U @ S - U) / 8**0.5)
    with pytest.raises(ValueError, match="Pass the study itself"):
        sr.regularize(lambda w: 0, penalty, study.best_strength)
    output_penalty = sr.symmetry_penalty(
        circuit, {"x": TABULAR_SAMPLES}, {"w": w}, symmetry="reversal"
    )
    assert_close(sr.regularize(lambda w: 0, output_penalty, study)(w), 0.1 * output_penalty(w))
    model = sr.QNNClassifier(strength=study.best_strength, steps=1).fit(TABULAR_SAMPLES, LABELS)
    model.save(tmp_path / "model.npz")
    assert sr.load(tmp_path / "model.npz").strength == 0.1
