"""The classification and regression interfaces of a `CircuitModel`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from ..training.losses import compute_probabilities
from ..training.preprocessing.targets import (
    ClassEncoder,
    ClassWeight,
    RegressionEncoder,
    TargetEncoder,
    validate_labels,
)
from .model import CircuitModel


def create_regression_presets(presets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return a regressor's presets from a classifier's `presets`. The papers only classify."""
    regression_settings = {"loss": "squared_error", "batch_size": 64}
    return {name: presets[name] | regression_settings for name in ("default", "hardware")}


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, CircuitModel):
    """A model whose decisions choose among classes."""

    loss: str | None = None
    train_readout: bool | None = None
    multi_class: str = "auto"
    class_weight: ClassWeight = None

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        X_unlabeled: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Continue training on a batch, for `steps` or else for one epoch.

        The first call also fits the preprocessing and the symmetry. They then stay fixed, except
        that the preprocessing includes a previously constant feature once it varies.

        Args:
            X: Samples, as in `fit`.
            y: Their labels, which need not cover all classes.
            classes: All the classes. The first call needs them.
            X_unlabeled: More samples like `X`, for the preprocessing and the input density matrix.
            sample_weight: A weight for each sample's loss.
        """
        if isinstance(self.class_weight, str):
            raise ValueError(
                "One batch cannot give the weights of `class_weight='balanced'`. Pass a dict, as "
                "from `sklearn.utils.compute_class_weight` on a large sample."
            )
        if classes is None:
            classes = getattr(self, "classes_", None)
        if classes is None:
            raise ValueError("The first call of `partial_fit` needs all the `classes`. Pass them.")
        return self._fit_samples(
            X, y, X_unlabeled, sample_weight, is_partial_fit=True, classes=classes
        )

    def decision_function(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return `np.dot(to_qnode()(prepare(X), weights_), scale_) + offset_`, from the device.

        Several measurements are first concatenated, as by `np.column_stack`. A twirled model
        averages the circuit's output over its group.

        Args:
            X: Raw samples, like those of `fit`.
            return_std: Whether to return standard errors from shot noise too. They come from the
                same shots, and are 0 without shots.

        Returns:
            Shape `(n_samples,)`, positive for `classes_[1]`; with more than two classes,
            `(n_samples, n_classes)`. With `return_std`, that and the errors in the same shape.
        """
        decisions, standard_errors = self._compute_decisions(X, with_errors=return_std)
        if return_std:
            return decisions, standard_errors
        return decisions

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each sample in `X`."""
        return self._get_fitted_config().target_encoder.predict(self.decision_function(X))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return each class's probability, with shape `(n_samples, n_classes)`.

        After training a read-out by cross-entropy, it is the softmax or the logistic function of
        the decisions d. Otherwise it is (1 + d) / 2, clipped. Each row is scaled to sum to 1.
        """
        loss = self._get_fitted_config().head.loss_function
        return compute_probabilities(loss, self.decision_function(X))

    def _is_head_trainable(self) -> bool:
        if self.train_readout is None and self._get_setting("loss") == "linear":
            return False
        return self._get_setting("train_readout")

    def _validate_targets(
        self, y: ArrayLike, sample_count: int, classes: ArrayLike | None
    ) -> tuple[TargetEncoder, np.ndarray]:
        if classes is None:
            sorted_classes, class_indices = validate_labels(y, sample_count)
            return ClassEncoder(is_split=False, classes=sorted_classes), class_indices
        # scikit-learn warns that labels may be regression targets if most of them are unique.
        repeated_classes = np.unique(np.asarray(classes)).repeat(2)
        sorted_classes, _ = validate_labels(repeated_classes, len(repeated_classes))
        target_encoder = ClassEncoder(is_split=False, classes=sorted_classes)
        return target_encoder, target_encoder.read_targets(y, sample_count)


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, CircuitModel):
    """A model whose decisions are one or more targets, trained on their squared error."""

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        X_unlabeled: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Continue training on a batch, for `steps` or else for one epoch.

        The first call also fits the preprocessing, the scale of the targets and the symmetry. They
        then stay fixed, except that the preprocessing includes a previously constant feature once
        it varies.

        Args:
            X: Samples, as in `fit`.
            y: One or more targets for each sample.
            X_unlabeled: More samples like `X`, for the preprocessing and the input density matrix.
            sample_weight: A weight for each sample's loss.
        """
        return self._fit_samples(X, y, X_unlabeled, sample_weight, is_partial_fit=True)

    def predict(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return `np.dot(to_qnode()(prepare(X), weights_), scale_) + offset_`, shaped like `y`.

        Args:
            X: Raw samples, like those of `fit`.
            return_std: Whether to return standard errors from shot noise too. They are 0 without
                shots, and say nothing of the error of the fit.
        """
        target_encoder = self._get_fitted_config().target_encoder
        decisions, standard_errors = self._compute_decisions(X, with_errors=return_std)
        predictions = target_encoder.predict(decisions)
        if return_std:
            return predictions, target_encoder.predict(standard_errors)
        return predictions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        return replace(tags, target_tags=replace(tags.target_tags, multi_output=True))

    def _validate_targets(
        self, y: ArrayLike, sample_count: int, classes: ArrayLike | None
    ) -> tuple[TargetEncoder, np.ndarray]:
        return RegressionEncoder.from_targets(y, sample_count)
