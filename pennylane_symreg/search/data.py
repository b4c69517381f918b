"""Infer the task of a search, and split its samples into training and validation sets."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._core.arrays import convert_to_numpy
from .._core.samples import FloatView
from ..training.preprocessing.inputs import RawDataset, append_samples
from ..training.preprocessing.targets import ClassEncoder, TargetEncoder, draw_validation_indices
from .scoring import Scoring, get_scorer_name

_REGRESSION_METRIC_PATTERN = re.compile(
    r"(make_scorer\()?(neg_)?(r2|explained_variance|d2_(absolute|pinball|tweedie)|max_error"
    r"|(root_mean|mean|median)_(absolute|squared|poisson|gamma|tweedie|pinball))"
)

# Integer targets that exceed both limits are regression targets, and not class labels.
_MAX_CLASSES = 20
_MAX_SINGLETON_CLASSES = 4


class ValidationSplit(NamedTuple):
    """All validated samples of a search, and the indices of those that candidates are scored on."""

    dataset: RawDataset  # The samples of `X`, then those of `X_val`, then those of `X_unlabeled`.
    target_encoder: TargetEncoder
    validation_indices: np.ndarray  # In random order.

    def get_checkpoint_data(self) -> tuple[object, ...]:
        """Return the values whose fingerprint identifies the data in a checkpoint."""
        X, targets, weights = self.dataset
        classes = None
        if isinstance(self.target_encoder, ClassEncoder):
            classes = self.target_encoder.classes.tolist()
        values = (FloatView(X), classes, targets, self.validation_indices)
        if weights is None:
            return values
        return (*values, weights)


def create_validation_split(
    estimator: BaseEstimator,
    dataset: RawDataset,
    target_encoder: TargetEncoder,
    *,
    X_unlabeled: ArrayLike | None,
    X_val: ArrayLike | None,
    y_val: ArrayLike | None,
    validation_fraction: float,
    seed: int,
) -> ValidationSplit:
    """Join all samples that `fit` received, and select the validation samples.

    Args:
        estimator: The search, against whose features `X_val` and `X_unlabeled` are validated.
        dataset: The validated `X`, targets and sample weights. Samples of weight 0 are dropped.
        target_encoder: The encoder that has read the targets.
        X_unlabeled: Unlabelled samples, or None.
        X_val: The validation samples, or None to hold out some of `dataset`.
        y_val: The labels or targets of `X_val`.
        validation_fraction: The fraction of `dataset` to hold out if `X_val` is None.
        seed: Seeds the selection and the order of the validation samples.
    """
    X, targets, weights = dataset.drop_zero_weights()
    rng = np.random.default_rng(seed)
    if X_val is None and y_val is None:
        validation_indices = draw_validation_indices(
            target_encoder, targets, validation_fraction, rng
        )
    elif X_val is None or y_val is None:
        raise ValueError("Only one of `X_val` and `y_val` was given. Pass both, or neither.")
    else:
        X = append_samples(estimator, X, X_val, "X_val")
        validation_indices = np.arange(len(targets), len(X))
        validation_targets = target_encoder.read_targets(y_val, len(validation_indices))
        targets = np.concatenate([targets, validation_targets])
        if weights is not None:
            weights = np.concatenate([weights, np.ones(len(validation_indices))])
    X = append_samples(estimator, X, X_unlabeled, "X_unlabeled")
    shuffled_indices = rng.permutation(validation_indices)
    return ValidationSplit(RawDataset(X, targets, weights), target_encoder, shuffled_indices)


def is_regression(task: str, scoring: Scoring, y: ArrayLike | None) -> bool:
    """Return whether a search is a regression. The first argument that implies a task decides.

    Args:
        task: `"classification"`, `"regression"` or `"auto"`.
        scoring: The `scoring` of the search.
        y: The labels or targets, or None if they are not known yet.
    """
    metric = get_scorer_name(scoring)
    is_regression_metric = bool(_REGRESSION_METRIC_PATTERN.match(metric))
    if task == "classification" and is_regression_metric:
        raise ValueError(
            f"`scoring` ({metric}) is for regression, but `task` is 'classification'. "
            "Change one of them."
        )
    if task != "auto":
        return task != "classification"
    if is_regression_metric:
        return True
    if isinstance(scoring, str) and scoring != "loss":
        return False
    return _are_regression_targets(y)


def _are_regression_targets(y: ArrayLike | None) -> bool:
    """Return whether `y` has fractions, non-binary columns, or integers that rarely repeat."""
    values = np.asarray(convert_to_numpy(y))
    if values.dtype.kind not in "iuf" or values.ndim not in (1, 2) or not np.isfinite(values).all():
        return False
    if values.ndim == 2 and values.shape[1] > 1:
        return not np.isin(values, (0, 1)).all()
    if (values % 1).any():
        return True
    _, value_counts = np.unique(values, return_counts=True)
    singleton_count = int(np.sum(value_counts == 1))
    return len(value_counts) > _MAX_CLASSES and singleton_count > _MAX_SINGLETON_CLASSES
