"""Score a candidate's decisions on validation samples, by a built-in metric or any scorer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isfinite
from typing import NamedTuple, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names, r2_score, recall_score

from ..training.losses import Loss, compute_mean_loss, compute_probabilities
from ..training.preprocessing.inputs import RawDataset
from ..training.preprocessing.targets import ClassEncoder, TargetEncoder

type SklearnScorer = Callable[..., float]
"""A scikit-learn scorer: a function `(estimator, X, y)` whose result is higher if better."""

type Scoring = str | SklearnScorer | None
"""The `scoring` parameter of a search."""

_BUILTIN_METRICS = ("accuracy", "balanced_accuracy", "r2")
# Devices agree to rounding error. Without rounding, that error would break ties between candidates.
_LOSS_DECIMALS = 8
# The ratio of the largest class to the smallest, above which plain accuracy is misleading.
_MAX_CLASS_RATIO = 1.5


class Scores(NamedTuple):
    """The validation results of one candidate."""

    loss: float
    accuracy: float | None  # None for regression.
    score: float  # By the search's metric. Higher is better.


@dataclass(frozen=True, eq=False)
class CandidateScorer:
    """Scores the decisions of a model's head against the targets of the validation samples.

    Attributes:
        target_encoder: Converts between targets and decisions.
        data: The validation samples. `data.X` is empty unless `sklearn_scorer` needs it.
        loss_weights: The sample weights times the class weights, or None if they are uniform.
        metric: The name of the score.
        sklearn_scorer: The user's scorer, or None for a built-in metric.
    """

    target_encoder: TargetEncoder
    data: RawDataset
    loss_weights: np.ndarray | None
    metric: str
    sklearn_scorer: SklearnScorer | None

    @classmethod
    def from_scoring(
        cls,
        scoring: Scoring,
        target_encoder: TargetEncoder,
        data: RawDataset,
        loss_weights: np.ndarray | None = None,
    ) -> CandidateScorer:
        """Validate `scoring`, and create its scorer.

        Args:
            scoring: None, `"loss"`, or a scikit-learn scorer or its name.
            target_encoder: Converts between targets and decisions.
            data: The validation samples.
            loss_weights: The weight of each sample in the loss.
        """
        builtin_metric = _select_builtin_metric(scoring, target_encoder, data)
        if builtin_metric is not None:
            data = data._replace(X=np.empty(0))  # The workers do not need the raw samples.
            return cls(target_encoder, data, loss_weights, builtin_metric, sklearn_scorer=None)
        if not callable(scoring) and scoring not in get_scorer_names():
            raise ValueError(
                f"`scoring` is {scoring!r}. Pass 'loss', a scikit-learn scorer, or one of "
                "`sklearn.metrics.get_scorer_names()`."
            )
        metric = get_scorer_name(scoring)
        return cls(target_encoder, data, loss_weights, metric, get_scorer(scoring))

    def restore_metric(self, metric: str) -> CandidateScorer:
        """Return a scorer with the `metric` of an earlier search, for comparable scores."""
        if self.sklearn_scorer is None and metric in _BUILTIN_METRICS:
            return replace(self, metric=metric)
        if metric != self.metric:
            raise ValueError(
                f"The search was scored by {metric}, and files hold no code. Pass that scorer "
                "again, with `set_params(scoring=...)`."
            )
        return self

    def compute_scores(self, loss: Loss, decisions: np.ndarray) -> Scores:
        """Score a model's `decisions` on the first samples, given the `loss` of its training.

        Raises:
            FloatingPointError: If a decision, the loss or the scorer's result is not finite.
        """
        sample_count = len(decisions)
        targets = self.data.targets[:sample_count]
        encoded_targets = self.target_encoder.encode(targets)
        weights = _slice_weights(self.data.weights, sample_count)

        mean_loss = self._compute_mean_loss(loss, decisions, encoded_targets)
        if not (isfinite(mean_loss) and np.isfinite(decisions).all()):
            raise FloatingPointError("The validation loss is NaN or infinite.")

        accuracy = None
        if isinstance(self.target_encoder, ClassEncoder):
            labels = self.target_encoder.classes[targets]
            is_correct = self.target_encoder.predict(decisions) == labels
            accuracy = float(np.average(is_correct, weights=weights))

        if self.sklearn_scorer is not None:
            score = self._apply_sklearn_scorer(self.sklearn_scorer, loss, decisions)
        elif self.metric == "r2":
            score = _compute_r2(decisions, encoded_targets, weights)
        elif self.metric == "balanced_accuracy":
            score = self._compute_balanced_accuracy(decisions, targets, weights)
        else:
            assert accuracy is not None
            score = accuracy
        return Scores(round(mean_loss, _LOSS_DECIMALS), accuracy, score)

    def score_synthetic_decisions(self, loss: Loss) -> float:
        """Return the score of fixed, noisy decisions.

        An unsuitable scorer raises here, before any circuit runs. The result also identifies the
        scorer in a checkpoint.
        """
        encoded_targets = self.target_encoder.encode(self.data.targets)
        noise = np.random.default_rng(0).normal(size=encoded_targets.shape)
        if not isinstance(self.target_encoder, ClassEncoder):
            noise = abs(noise)  # Some regression metrics reject negative predictions.
        scores = self.compute_scores(loss, encoded_targets + noise)
        return float(f"{scores.score:.8g}")

    def _compute_mean_loss(
        self, loss: Loss, decisions: np.ndarray, encoded_targets: np.ndarray
    ) -> float:
        weights = _slice_weights(self.loss_weights, len(decisions))
        model_columns = [(decisions, encoded_targets)]
        if self.target_encoder.is_split:  # Each column belongs to a separate model.
            model_columns = list(zip(decisions.T, encoded_targets.T, strict=True))
        model_losses = []
        for model_decisions, model_targets in model_columns:
            model_loss, _ = compute_mean_loss(loss, model_decisions, model_targets, weights)
            model_losses.append(model_loss)
        return float(np.mean(model_losses))

    def _compute_balanced_accuracy(
        self, decisions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
    ) -> float:
        """Return the mean recall of the classes that occur in `targets`."""
        assert isinstance(self.target_encoder, ClassEncoder)
        predicted_labels = self.target_encoder.predict(decisions)
        predictions = np.searchsorted(self.target_encoder.classes, predicted_labels)
        mean_recall = recall_score(
            targets, predictions, labels=np.unique(targets), average="macro", sample_weight=weights
        )
        return float(mean_recall)

    def _apply_sklearn_scorer(
        self, sklearn_scorer: SklearnScorer, loss: Loss, decisions: np.ndarray
    ) -> float:
        X, targets, weights = self.data
        target_encoder = self.target_encoder
        estimator: _PrecomputedEstimator
        if isinstance(target_encoder, ClassEncoder):
            estimator = _PrecomputedClassifier(X, target_encoder, loss, decisions)
            y = target_encoder.classes[targets]
        else:
            scale, offset = target_encoder.convert_to_target_units((1.0, 0.0))
            estimator = _PrecomputedRegressor(X, target_encoder, loss, scale * decisions + offset)
            y = target_encoder.predict(targets)

        try:
            if weights is None:  # A user's function may not accept `sample_weight`.
                score = float(sklearn_scorer(estimator, X, y))
            else:
                score = float(sklearn_scorer(estimator, X, y, sample_weight=weights))
        except Exception as error:
            error.add_note(f"`scoring` ({self.metric}) failed. Pass a scorer that suits this task.")
            raise
        if not isfinite(score):
            raise FloatingPointError(
                f"`scoring` ({self.metric}) returned {score}. Pass another scorer."
            )
        return score


def get_scorer_name(scoring: Scoring) -> str:
    """Return a name for `scoring` that is the same in every process."""
    if not callable(scoring):
        return str(scoring)
    description = repr(scoring)
    has_memory_address = " at 0x" in description
    if description.startswith("make_scorer(") and not has_memory_address:
        return description
    return getattr(scoring, "__name__", type(scoring).__name__)


def _select_builtin_metric(
    scoring: Scoring, target_encoder: TargetEncoder, data: RawDataset
) -> str | None:
    """Return the built-in metric for `scoring`, or None if it needs a scikit-learn scorer."""
    is_classification = isinstance(target_encoder, ClassEncoder)
    if is_classification and scoring == "accuracy":
        return "accuracy"
    if scoring is not None and scoring != "loss":
        return None
    if not is_classification:
        return "r2"
    if _is_imbalanced(data):
        return "balanced_accuracy"
    return "accuracy"


def _is_imbalanced(data: RawDataset) -> bool:
    class_sizes = np.bincount(data.targets, data.weights)
    smallest_size = class_sizes[class_sizes > 0].min()
    return bool(class_sizes.max() > _MAX_CLASS_RATIO * smallest_size)


def _slice_weights(weights: np.ndarray | None, sample_count: int) -> np.ndarray | None:
    if weights is None:
        return None
    return weights[:sample_count]


def _compute_r2(decisions: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> float:
    if len(targets) < 2:  # R^2 is undefined for one sample.
        return 0.0
    return float(r2_score(targets, decisions, sample_weight=weights))


@dataclass(eq=False, repr=False)
class _PrecomputedEstimator(BaseEstimator):
    """Presents a candidate's `decisions` on `X` to a scorer, so that no circuit runs twice."""

    X: np.ndarray
    target_encoder: TargetEncoder
    loss: Loss
    decisions: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.target_encoder.predict(self._get_decisions(X))

    def _get_decisions(self, X: np.ndarray) -> np.ndarray:
        if X is not self.X and not np.array_equal(X, self.X):
            raise ValueError("In a search, a scorer can only predict the `X` that it is given.")
        return self.decisions


class _PrecomputedRegressor(RegressorMixin, _PrecomputedEstimator):
    pass


class _PrecomputedClassifier(ClassifierMixin, _PrecomputedEstimator):
    @property
    def classes_(self) -> np.ndarray:
        return cast(ClassEncoder, self.target_encoder).classes

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return self._get_decisions(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return compute_probabilities(self.loss, self._get_decisions(X))
