"""Split the samples into cross-validation folds, and run the paired fits of one fold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from .._core.storage.store import CheckpointStore
from .._core.validation import validate_array, validate_integer
from ..errors import TooLargeError
from ..estimators import QCNNClassifier, QNNClassifier
from ..hardware.journal import cache_job_results
from .methods import BASELINE, BASELINE_PARAMETERS, SOLE_PENALTY, build_parameter_grid

type Scorer = Callable[[BaseEstimator, ArrayLike, np.ndarray], float]
"""A scikit-learn scorer: maps a fitted estimator, samples and labels to a score."""

_UNITARY_METHODS = frozenset({SOLE_PENALTY, "unitary", "unrelated S"})


@dataclass(frozen=True, kw_only=True, eq=False)
class StudyConfig:
    """The inputs that all folds share. `choose_strength` describes the fields."""

    estimator: BaseEstimator
    X: ArrayLike
    y: np.ndarray
    X_unlabeled: ArrayLike | None
    strengths: tuple[float, ...]
    methods: tuple[str, ...]
    scorer: Scorer | None  # None selects balanced accuracy.


class Fold(NamedTuple):
    """One split of the samples, with the seed that all of its fits share."""

    train_indices: np.ndarray
    test_indices: np.ndarray
    seed: int


class FoldResult(NamedTuple):
    """The held-out scores of one fold.

    Attributes:
        scores: For each method, shape `(n_fits, 1)` with a scorer. Without one, whether each
            prediction is correct, with shape `(n_fits, n_test_samples)`.
        skip_reasons: For each method that cannot run, the reason.
        has_symmetry: Whether the training samples yielded a group or an S.
    """

    scores: dict[str, np.ndarray]
    skip_reasons: dict[str, str]
    has_symmetry: bool


def create_folds(
    classes: np.ndarray, class_indices: np.ndarray, n_folds: int, n_repeats: int, seed: int
) -> list[Fold]:
    """Return `n_folds * n_repeats` stratified folds.

    Args:
        classes: The distinct labels.
        class_indices: For each sample, the index of its label in `classes`.
        n_folds: The number of folds in one repeat.
        n_repeats: The number of independent shuffles.
        seed: Seeds the shuffles and the seed of each fold.
    """
    class_sizes = np.bincount(class_indices)
    if class_sizes.min() < validate_integer(n_folds, "n_folds", minimum=2):
        smallest_class = classes.tolist()[class_sizes.argmin()]
        raise ValueError(
            f"Class {smallest_class!r} has {class_sizes.min()} samples, but each of the {n_folds} "
            "folds needs one. Pass more samples, or a smaller `n_folds`."
        )
    split_count = n_folds * validate_integer(n_repeats, "n_repeats")
    seed_sequence = np.random.SeedSequence(seed)
    shuffle_seed, *fold_seeds = seed_sequence.generate_state(1 + split_count).tolist()
    splitter = RepeatedStratifiedKFold(
        n_splits=n_folds, n_repeats=n_repeats, random_state=shuffle_seed
    )
    splits = splitter.split(class_indices, class_indices)
    return [
        Fold(train_indices, test_indices, fold_seed)
        for (train_indices, test_indices), fold_seed in zip(splits, fold_seeds, strict=True)
    ]


def get_classifier(estimator: BaseEstimator) -> QNNClassifier | QCNNClassifier:
    """Return `estimator` or its last pipeline step, which must be a quantum classifier."""
    classifier = estimator
    if isinstance(estimator, Pipeline):
        classifier = estimator[-1]
    if not isinstance(classifier, QNNClassifier | QCNNClassifier):
        raise TypeError(
            f"`estimator` is a {type(classifier).__name__}. Pass a `QNNClassifier` or "
            "`QCNNClassifier`, such as `QNNClassifier(circuit=qnode, ...)` or a search's "
            "`best_estimator_`."
        )
    return classifier


def evaluate_fold(config: StudyConfig, fold: Fold, store: CheckpointStore | None) -> FoldResult:
    """Fit and score the classifier without a symmetry, and then with each method.

    Args:
        config: The inputs of the study.
        fold: The split to evaluate.
        store: Caches the results of device jobs, if not None.
    """
    fold_store = None
    if store is not None:
        fold_store = store.get_child(str(fold.seed))
    with cache_job_results(fold_store):
        return _FoldEvaluator(config, fold).evaluate_methods()


class _FoldEvaluator:
    """Fits clones of the classifier on one fold, all with the same initial weights and batches."""

    def __init__(self, config: StudyConfig, fold: Fold) -> None:
        self._config = config
        self._seed = fold.seed
        self._X_train = _safe_indexing(config.X, fold.train_indices)
        self._X_test = _safe_indexing(config.X, fold.test_indices)
        self._y_train = config.y[fold.train_indices]
        self._y_test = config.y[fold.test_indices]
        self._X_unlabeled = config.X_unlabeled
        if isinstance(config.estimator, Pipeline):
            self._apply_transformers(config.estimator)

        self._template = clone(get_classifier(config.estimator))
        self._symmetry = self._template.symmetry
        self._has_penalty_options = bool(getattr(self._template, "penalty_options", None))
        self._template.set_params(**BASELINE_PARAMETERS, normalize=True, random_state=fold.seed)
        self._template.set_params(checkpoint=None, track_penalty=False, progress=False)
        self._skip_reasons: dict[str, str] = {}

    def evaluate_methods(self) -> FoldResult:
        """Score the baseline and every fit of every method that can run."""
        group_model = self._derive_group()
        unitary_model = self._derive_unitary(is_required=group_model is None)
        has_feature_group = group_model is not None and group_model.group_ is not None
        has_unitary = unitary_model is not None and bool(unitary_model.symmetry_)

        baseline_score = self._score_model(self._fit_model())
        scores = {BASELINE: np.array([baseline_score])}
        for method in self._config.methods:
            if method in self._skip_reasons:
                continue
            reference_model = group_model
            if method in _UNITARY_METHODS or group_model is None:
                reference_model = unitary_model
            grid = build_parameter_grid(method, self._config.strengths, reference_model, self._seed)
            method_scores = []
            for parameters in grid:
                if parameters:
                    method_scores.append(self._score_model(self._fit_model(**parameters)))
                else:
                    method_scores.append(baseline_score)
            scores[method] = np.array(method_scores)
            if method == "unrelated group" and has_feature_group and not grid[0]:
                self._skip_reasons[method] = "Every shuffle of the features gives the same group."
        return FoldResult(scores, self._skip_reasons, has_symmetry=has_feature_group or has_unitary)

    def _apply_transformers(self, pipeline: Pipeline) -> None:
        """Fit the transformers of `pipeline` on the training samples, and transform all samples."""
        for _, step in pipeline.steps[:-1]:
            if step in (None, "passthrough"):
                continue
            transformer = clone(step)
            self._X_train = transformer.fit_transform(self._X_train, self._y_train)
            self._X_test = transformer.transform(self._X_test)
            if self._X_unlabeled is not None:
                self._X_unlabeled = transformer.transform(self._X_unlabeled)

    def _derive_group(self) -> BaseEstimator | None:
        """Return an untrained model that holds the fold's group, or None if no method needs it."""
        if SOLE_PENALTY in self._config.methods:
            return None
        try:
            return self._fit_model(symmetry=self._symmetry, enforce="twirl", steps=0)
        except TooLargeError as error:
            if "twirl" in self._config.methods:
                self._skip_reasons["twirl"] = str(error)
            return self._fit_model(symmetry=self._symmetry, enforce="augment", steps=0)

    def _derive_unitary(self, *, is_required: bool) -> BaseEstimator | None:
        """Return an untrained model that holds the fold's S, or None if no method needs it.

        If S cannot be derived, the methods that need it are skipped, unless `is_required`.
        """
        methods = [method for method in self._config.methods if method in _UNITARY_METHODS]
        if not methods:
            return None
        try:
            return self._fit_model(
                symmetry=self._symmetry, enforce="unitary", steps=0, track_penalty=True
            )
        except ValueError as error:
            if is_required:
                raise
            self._skip_reasons |= dict.fromkeys(methods, str(error))
            return None

    def _fit_model(self, **parameters: object) -> BaseEstimator:
        # `penalty_options` applies only to Eq. 13.
        if self._has_penalty_options and parameters.get("enforce") not in (None, "unitary"):
            parameters["penalty_options"] = None
        model = clone(self._template).set_params(**parameters)
        return model.fit(self._X_train, self._y_train, self._X_unlabeled)

    def _score_model(self, model: BaseEstimator) -> np.ndarray:
        scorer = self._config.scorer
        if scorer is None:
            return model.predict(self._X_test) == self._y_test
        score = scorer(model, self._X_test, self._y_test)
        return validate_array([score], "scoring", ndim=1)
