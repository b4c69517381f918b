"""Cross-validate the enforcements of a symmetry and their controls, in paired fits."""

from collections.abc import Sequence

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline

from .._core.arrays import convert_to_numpy
from .._core.progress import create_progress_bar
from .._core.storage import PathLike
from .._core.storage.store import open_store
from .._core.validation import REAL_KINDS, validate_array, validate_float, validate_integer
from ..training.preprocessing.targets import validate_labels
from .folds import (
    Fold,
    FoldResult,
    Scorer,
    StudyConfig,
    create_folds,
    evaluate_fold,
    get_classifier,
)
from .methods import BASELINE, SOLE_PENALTY, resolve_controls, resolve_enforcements
from .study import StrengthStudy


def choose_strength(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    X_unlabeled: ArrayLike | None = None,
    *,
    strengths: Sequence[float] = (0, 0.02, 0.1, 0.5, 2.5),
    enforce: Sequence[str] | None = None,
    controls: Sequence[str] | None = None,
    scoring: str | Scorer | None = None,
    n_folds: int = 5,
    n_repeats: int = 2,
    level: float = 0.1,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> StrengthStudy:
    """Test whether a symmetry helps a classifier, and choose how to enforce it and how strongly.

    With a feature group, or one that is discovered, the study compares the twirl, the output
    penalty, augmentation and Eq. 13. With any other symmetry it tries Eq. 13.

    Within a fold, every fit has the same initial weights and batches, and the symmetry comes from
    that fold's training samples. A candidate is recommended only if its held-out score exceeds that
    without a symmetry, by a one-sided test with Bonferroni's correction for the number of
    candidates. The controls then show whether the symmetry causes the gain.

    Each fold makes one fit for each row of the study's table. By default that is 170 fits in all
    for Eq. 13, and 160 for a group.

    Args:
        estimator: A `QNNClassifier` or `QCNNClassifier`, or a `Pipeline` that ends in one. It is
            not changed. The study sets `enforce`, `strength`, `normalize` and `random_state` on its
            clones.
        X: The labelled samples.
        y: Their labels. Each class needs at least `n_folds` samples.
        X_unlabeled: Additional samples for rho_in, which every fold receives.
        strengths: Strengths to try. Each multiplies the output penalty, or the normalised Eq. 13.
            0 is always tried.
        enforce: The methods to compare: any of `"twirl"`, `"outputs"`, `"augment"` and
            `"unitary"`. By default, all that apply.
        controls: Any of `"weight decay"`, `"unrelated S"`, `"pull to identity"` and
            `"unrelated group"`. By default the first three for Eq. 13, and the first and the last
            for a group.
        scoring: A scikit-learn scorer or its name. The default is balanced accuracy, which is
            tested by `stats.compare_rows`. Any other is tested by `stats.compare_folds`.
        n_folds: The number of stratified folds.
        n_repeats: How often the samples are reshuffled and split.
        level: The significance level: the maximum probability of reporting a nonexistent gain.
        seed: Seeds the folds, the initial weights, S and the unrelated S.
        checkpoint: A directory that caches each finished device job until the study ends, so that
            a repeated call does not pay for it again. By default, the estimator's `checkpoint`.
        n_jobs: The number of joblib workers. It never changes the result.
        progress: Whether to show a progress bar. None shows it after two seconds.

    Examples:
        >>> import pennylane_symreg as sr
        >>> X, y = sr.datasets.make_xy_chain(30, n_wires=3)
        >>> model = sr.QNNClassifier(steps=20)
        >>> study = choose_strength(model, X, y, strengths=[0, 0.5], n_repeats=1, progress=False)
        >>> study.best_strength, study.verdict.splitlines()[0]
        (0.0, 'No evidence that the penalty helps: use strength 0.')
    """
    classifier = get_classifier(estimator)
    if validate_float(level, "level", positive=True) >= 0.5:
        raise ValueError(f"`level` is {level!r}. Pass a fraction below 0.5, such as 0.1.")
    enforcements = resolve_enforcements(classifier, enforce)
    positive_strengths = _validate_strengths(strengths)
    methods = enforcements + resolve_controls(enforcements, controls)
    scorer = None
    scoring_name = None
    if scoring not in (None, "balanced_accuracy"):
        scorer = get_scorer(scoring)
        scoring_name = str(getattr(scoring, "__name__", scoring))

    X = convert_to_numpy(X)
    X_unlabeled = convert_to_numpy(X_unlabeled)
    if not isinstance(estimator, Pipeline):
        # Inside a fold, the error would report an index into the fold instead of `X`.
        validate_array(X, "X", kinds=REAL_KINDS + "c")
    classes, class_indices = validate_labels(y, len(X))
    labels = classes[class_indices]
    seed = validate_integer(seed, "seed", minimum=0)
    folds = create_folds(classes, class_indices, n_folds, n_repeats, seed)

    config = StudyConfig(
        estimator=estimator,
        X=X,
        y=labels,
        X_unlabeled=X_unlabeled,
        strengths=positive_strengths,
        methods=methods,
        scorer=scorer,
    )
    if checkpoint is None:
        checkpoint = classifier.checkpoint
    fold_results = _evaluate_folds(
        config, folds, checkpoint=checkpoint, n_jobs=n_jobs, progress=progress
    )

    skip_reasons: dict[str, str] = {}
    for result in fold_results:
        skip_reasons.update(result.skip_reasons)
    if all(enforcement in skip_reasons for enforcement in enforcements):
        raise ValueError(skip_reasons[enforcements[0]])
    completed_methods = [method for method in methods if method not in skip_reasons]

    def collect_scores(method: str) -> np.ndarray:
        """Return, for each fit of `method`, the score per fold or the accuracy per sample."""
        scores = np.concatenate([result.scores[method] for result in fold_results], axis=1)
        if scorer is not None:
            return scores
        test_indices = np.concatenate([fold.test_indices for fold in folds])
        correct_counts = [np.bincount(test_indices, weights=is_correct) for is_correct in scores]
        return np.array(correct_counts) / n_repeats

    return StrengthStudy(
        strengths=positive_strengths,
        y=labels,
        baseline=collect_scores(BASELINE)[0],
        scores={method: collect_scores(method) for method in completed_methods},
        level=level,
        n_splits=len(folds),
        n_without_symmetry=sum(not result.has_symmetry for result in fold_results),
        penalty=_select_penalty(classifier, completed_methods),
        scoring=scoring_name,
        n_folds=n_folds,
        left_out=skip_reasons,
    )


def _validate_strengths(strengths: Sequence[float]) -> tuple[float, ...]:
    """Return the distinct positive values of `strengths`, in ascending order."""
    sorted_strengths = np.unique(validate_array(strengths, "strengths", ndim=1))
    if sorted_strengths[0] < 0 or sorted_strengths[-1] == 0:
        raise ValueError(
            f"`strengths` is {sorted_strengths.tolist()}. Pass at least one above 0, and none "
            "below."
        )
    return tuple(sorted_strengths[sorted_strengths > 0].tolist())


def _evaluate_folds(
    config: StudyConfig,
    folds: Sequence[Fold],
    *,
    checkpoint: PathLike | None,
    n_jobs: int | None,
    progress: bool | None,
) -> list[FoldResult]:
    """Evaluate `folds` in parallel, and delete the cached jobs in `checkpoint` on success."""
    store = open_store(checkpoint)
    if store is not None:
        store = store.get_unfinished("study")
    tasks = (delayed(evaluate_fold)(config, fold, store) for fold in folds)
    fold_results = []
    with create_progress_bar(
        progress, total=len(folds), label="choose_strength", unit="fold"
    ) as progress_bar:
        for result in Parallel(n_jobs, return_as="generator")(tasks):
            fold_results.append(result)
            progress_bar.update()
    if store is not None:
        store.clear()
    return fold_results


def _select_penalty(classifier: BaseEstimator, methods: Sequence[str]) -> str | None:
    """Return the penalty in `methods`, preferring the one that `classifier` uses by default."""
    default_enforcement = clone(classifier).set_params(strength=1.0)._resolve_enforcement()
    if default_enforcement == "unitary":
        candidates = (SOLE_PENALTY, "unitary", "outputs")
    else:
        candidates = (SOLE_PENALTY, "outputs", "unitary")
    return next((method for method in candidates if method in methods), None)
