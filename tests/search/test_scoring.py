"""Scorers, class and sample weights, and regression targets."""

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import is_regressor
from sklearn.datasets import load_diabetes, load_iris
from sklearn.metrics import balanced_accuracy_score, fbeta_score, get_scorer, make_scorer

import pennylane_symreg as sr

IRIS = load_iris(return_X_y=True)


@pytest.mark.parametrize(
    "scoring",
    [
        "roc_auc",
        "neg_log_loss",
        "f1",
        make_scorer(fbeta_score, beta=2),
        lambda model, X, y: model.score(X, y),
    ],
)
def test_scorer_ranks_candidates(create_search, split_in_half, digits, scoring, tmp_path):
    X, y = digits
    data = split_in_half(X, y == 5)
    search = create_search(scoring=scoring).fit(**data)
    expected = get_scorer(scoring)(search.best_estimator_, data["X_val"], data["y_val"])
    assert search.best_score_ == pytest.approx(expected)
    scores = [row["score"] for row in search.leaderboard_ if row["status"] != "dropped"]
    assert scores == sorted(scores, reverse=True)

    search.save(tmp_path / "search.npz")
    assert sr.load(tmp_path / "search.npz").best_score_ == search.best_score_


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("best", "get_scorer_names"),
        ("roc_auc", "multi_class"),
        (lambda model, X, y: model.score(X[:1], y[:1]), "only predict"),
    ],
)
def test_unsuitable_scorer_raises_before_execution(create_search, scoring, message):
    device = qp.device("default.qubit")
    with qp.Tracker(device) as tracker, pytest.raises(ValueError, match=message):
        create_search(scoring=scoring, device=device).fit(*IRIS)
    assert not tracker.totals


def test_checkpoint_rejects_different_scorer(create_search, digits, tmp_path):
    f1_scorer = make_scorer(fbeta_score, beta=1, pos_label=5)
    f2_scorer = make_scorer(fbeta_score, beta=2, pos_label=5)
    create_search(scoring=f1_scorer, checkpoint=tmp_path).fit(*digits)
    with pytest.raises(sr.errors.CheckpointError, match="scorer"):
        create_search(scoring=f2_scorer, checkpoint=tmp_path).fit(*digits)


@pytest.mark.parametrize("preset", ["default", "paper", "accurate"])
def test_imbalanced_classes_use_balanced_accuracy(create_search, split_in_half, preset):
    X = np.random.default_rng(0).normal(size=(400, 3))
    data = split_in_half(X, np.arange(400) < 20)
    search = create_search(preset=preset).fit(**data)
    expected = balanced_accuracy_score(data["y_val"], search.predict(data["X_val"]))
    assert search.metric_ == "balanced_accuracy"
    assert search.best_score_ == pytest.approx(expected)
    assert search.best_score_ < 0.75


def test_weights_apply_to_training_and_scoring(create_search):
    X = np.zeros((200, 2))
    y = np.arange(200) < 40
    class_weighted = create_search(class_weight={True: 20}, steps=60, refit_steps=50).fit(X, y)
    sample_weighted = create_search(scoring="accuracy", steps=60, refit_steps=50)
    sample_weighted.fit(X, y, sample_weight=1 + 19 * y)
    assert class_weighted.predict(X).all()
    assert sample_weighted.predict(X).all()
    assert sample_weighted.best_score_ == pytest.approx(40 * 20 / (40 * 20 + 160))


@pytest.mark.parametrize("preset", ["default", "accurate"])
@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize(
    ("scoring", "metric"), [(None, "r2"), ("neg_mean_absolute_error", "neg_mean_absolute_error")]
)
def test_regression_targets(create_search, split_in_half, preset, n_targets, scoring, metric):
    X, y = load_diabetes(return_X_y=True)
    if n_targets == 2:
        y = np.column_stack([y, X[:, 0]])
    data = split_in_half(X, y)
    X_val = data["X_val"]
    y_val = data["y_val"]
    scorer = get_scorer(metric)

    search = create_search(preset=preset, scoring=scoring, n_gates=8, steps=100, refit_steps=200)
    search.fit(**data)
    assert is_regressor(search)
    assert not hasattr(search, "predict_proba")
    assert search.score(X_val, y_val) > 0.25
    assert search.best_score_ == pytest.approx(scorer(search, X_val, y_val))

    script = {}
    exec(search.export(), script)
    np.testing.assert_allclose(script["predict"](X[:3]), search.predict(X[:3]), strict=True)

    search.rerank(X_val[:20], y_val[:20], device="symreg.qubit")
    assert search.best_score_ == pytest.approx(scorer(search, X_val[:20], y_val[:20]))


def test_rerank_requires_original_scorer(create_search, digits, tmp_path):
    X, y = digits
    scorer = make_scorer(fbeta_score, beta=2, pos_label=5)
    create_search(scoring=scorer).fit(X, y).save(tmp_path / "search.npz")
    search = sr.load(tmp_path / "search.npz")
    with pytest.raises(ValueError, match="scorer again"):
        search.rerank(X[:30], y[:30], device="symreg.qubit")
    search.set_params(scoring=scorer).rerank(X[:30], y[:30], device="symreg.qubit")
    assert search.best_score_ == pytest.approx(scorer(search, X[:30], y[:30]))


def test_task_inferred_from_scorer_or_targets(create_search):
    X, y = IRIS
    assert is_regressor(create_search(scoring=get_scorer("r2")).fit(X, y))
    # Integers that repeat are class labels, and the last of these classes is too small.
    with pytest.raises(ValueError, match="has 1 sample"):
        create_search().fit(X[:51], np.arange(51) // 2)
