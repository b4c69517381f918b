"""Conversion of labels and regression targets to the decisions that a head trains on, and back.

`y` is the user's argument. `targets` are its validated form: class indices, or real numbers of
shape `(n_samples,)` or `(n_samples, n_targets)`. A decision is one real output of a model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.vq import kmeans, vq
from sklearn.preprocessing import label_binarize
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..._core.arrays import convert_to_numpy
from ..._core.storage import storable
from ..._core.validation import validate_array, validate_float
from ..heads import AffineParameters
from .inputs import RawDataset

ClassWeight = str | Mapping[Any, float] | None

_MAX_KMEANS_SAMPLES = 2000


@dataclass(frozen=True, eq=False)
class TargetEncoder:
    """The mapping between the targets of a sample and its decisions.

    Attributes:
        is_split: Whether each decision has a separate model.
    """

    is_split: bool

    @property
    def n_total_decisions(self) -> int:
        """The number of decisions per sample, over all models."""
        raise NotImplementedError

    @property
    def n_decisions(self) -> int:
        """The number of decisions per sample that one model makes."""
        if self.is_split:
            return 1
        return self.n_total_decisions

    @property
    def needs_multiple_outputs(self) -> bool:
        """Whether a built-in circuit measures several wires by default."""
        return self.n_decisions > 1

    def read_targets(self, y: ArrayLike | None, n_samples: int) -> np.ndarray:
        """Validate `y` against this encoder and `n_samples`, and return the input of `encode`."""
        raise NotImplementedError

    def fit_targets(
        self, data: RawDataset, previous: TargetEncoder | None, *, is_partial_fit: bool
    ) -> TargetEncoder:
        """Return the encoder to train with.

        Args:
            data: The training samples.
            previous: The encoder of a fit that this one continues. It is checked and returned.
            is_partial_fit: Whether `data` is one batch of `partial_fit`.
        """
        raise NotImplementedError

    def encode(self, targets: np.ndarray) -> np.ndarray:
        """Return the ideal decisions, with a second axis only if a sample has several."""
        raise NotImplementedError

    def encode_per_model(self, targets: np.ndarray) -> np.ndarray:
        """Return the ideal decisions of each model, along a new first axis."""
        decisions = self.encode(targets)
        if self.is_split:
            return np.ascontiguousarray(decisions.T)
        return decisions[None]

    def predict(self, decisions: np.ndarray) -> np.ndarray:
        """Convert `decisions`, in the units of the targets, to predictions in the form of `y`."""
        raise NotImplementedError

    def split_decisions(self) -> list[Self]:
        """Return the encoder of each model of a split encoder."""
        raise NotImplementedError

    def compute_strata(self, targets: np.ndarray) -> np.ndarray:
        """Return a discrete label for each sample, by which discovery can reject a symmetry."""
        return targets

    def remove_offset(self) -> Self:
        """Return an encoder in which a map that flips the label negates the decision."""
        raise NotImplementedError

    def convert_to_target_units(self, parameters: AffineParameters) -> AffineParameters:
        """Return a head's scale and offset in the units of the targets."""
        return parameters

    def convert_to_standard_units(self, parameters: AffineParameters) -> AffineParameters:
        """Invert `convert_to_target_units`."""
        return parameters


@storable("Classes")
@dataclass(frozen=True, eq=False)
class ClassEncoder(TargetEncoder):
    """The encoder of class labels. Two classes share one decision, and more have one each.

    Attributes:
        classes: The sorted labels. Targets are indices into them.
    """

    classes: np.ndarray

    @property
    def n_total_decisions(self) -> int:
        if len(self.classes) == 2:
            return 1
        return len(self.classes)

    def read_targets(self, y: ArrayLike | None, n_samples: int) -> np.ndarray:
        labels = _convert_labels(y, n_samples)
        unique_labels, inverse_indices = np.unique(labels, return_inverse=True)
        classes = self.classes.tolist()
        class_indices = []
        for label in unique_labels.tolist():
            if label not in classes:
                raise ValueError(
                    f"The labels hold {label!r}, but the training classes are {classes}. "
                    "Drop such samples, or train on that class too."
                )
            class_indices.append(classes.index(label))
        return np.array(class_indices)[inverse_indices]

    def fit_targets(
        self, data: RawDataset, previous: TargetEncoder | None, *, is_partial_fit: bool
    ) -> TargetEncoder:
        if not is_partial_fit and data.targets.min() == data.targets.max():
            raise ValueError("`sample_weight` leaves only one class. Give two classes a weight.")
        if previous is None:
            return self
        previous_classes = cast(ClassEncoder, previous).classes
        if not np.array_equal(self.classes, previous_classes):
            raise ValueError(
                f"The classes are {self.classes.tolist()}, but the model was fitted on "
                f"{previous_classes.tolist()}. Pass the same ones, or fit with `warm_start=False`."
            )
        return previous

    def encode(self, targets: np.ndarray) -> np.ndarray:
        return _build_sign_table(len(self.classes))[targets]

    def predict(self, decisions: np.ndarray) -> np.ndarray:
        if decisions.ndim == 1:
            class_indices = (decisions > 0).astype(int)
        else:
            class_indices = decisions.argmax(axis=1)
        return self.classes[class_indices]

    def split_decisions(self) -> list[Self]:
        binary_encoder = replace(self, is_split=False, classes=np.arange(2))
        return [binary_encoder] * self.n_total_decisions

    def remove_offset(self) -> Self:
        if self.n_total_decisions > 1:
            raise ValueError(
                f"`flips_label` swaps two classes, but `y` has {len(self.classes)}. Remove the "
                "maps that flip the label."
            )
        return self

    def apply_class_weight(
        self, targets: np.ndarray, class_weight: ClassWeight, sample_weights: np.ndarray | None
    ) -> np.ndarray | None:
        """Return the weight of each sample times the weight of its class, or None for equal ones.

        Args:
            targets: The class index of each sample.
            class_weight: `"balanced"`, a mapping from labels to weights, or None.
            sample_weights: The weight of each sample, or None for equal weights.
        """
        if class_weight is None:
            return sample_weights
        classes = self.classes.tolist()
        if isinstance(class_weight, Mapping) and set(class_weight) <= set(classes):
            listed_weights = [class_weight.get(label, 1) for label in classes]
            class_factors = validate_array(listed_weights, "class_weight")
        elif isinstance(class_weight, str) and class_weight == "balanced":
            class_totals = np.bincount(targets, sample_weights)
            class_factors = 1 / np.where(class_totals > 0, class_totals, 1)
        else:
            raise ValueError(
                f"`class_weight` is {class_weight!r}. Pass 'balanced', or a dict whose keys are "
                f"among the classes {classes}."
            )
        combined_weights = class_factors[targets]
        if sample_weights is not None:
            combined_weights = combined_weights * sample_weights
        return validate_sample_weights(combined_weights, len(targets), "class_weight")


@storable("Quantities", {"std": "spread"})
@dataclass(frozen=True, eq=False)
class RegressionEncoder(TargetEncoder):
    """The encoder of regression targets. It standardises them, so their units do not matter.

    Attributes:
        shape: The shape of one sample's entry in `y`.
        centre: The mean of the targets: a scalar, or an array if there are several.
        std: Their standard deviation, in the shape of `centre`.
    """

    shape: tuple[int, ...]
    centre: Any
    std: Any

    @classmethod
    def from_targets(cls, y: ArrayLike | None, n_samples: int) -> tuple[Self, np.ndarray]:
        """Validate `y`, and return an encoder for its shape, still unscaled, and the targets."""
        values = _convert_regression_targets(y, n_samples)
        encoder = cls(is_split=False, shape=values.shape[1:], centre=0.0, std=1.0)
        return encoder, _squeeze_single_column(values)

    @property
    def n_total_decisions(self) -> int:
        return math.prod(self.shape)

    @property
    def needs_multiple_outputs(self) -> bool:
        return True

    def read_targets(self, y: ArrayLike | None, n_samples: int) -> np.ndarray:
        values = _convert_regression_targets(y, n_samples)
        n_targets = values[0].size
        if n_targets != self.n_total_decisions:
            raise ValueError(
                f"There are {n_targets} targets for each row, but the model has "
                f"{self.n_total_decisions}. Pass the same targets as for training."
            )
        return _squeeze_single_column(values)

    def fit_targets(
        self, data: RawDataset, previous: TargetEncoder | None, *, is_partial_fit: bool
    ) -> TargetEncoder:
        if previous is not None:
            previous.read_targets(data.targets, len(data.targets))
            return previous
        if is_partial_fit and not np.ptp(data.targets, axis=0).all():
            raise ValueError(
                "A target is constant in the first batch, so its scale is not known. Begin with a "
                "larger batch."
            )
        return self.fit_scale(data.targets, data.weights)

    def fit_scale(self, targets: np.ndarray, sample_weights: np.ndarray | None) -> Self:
        """Return the encoder that standardises `targets` under `sample_weights`."""
        # The moments are taken relative to the largest magnitude, so that squares cannot overflow.
        magnitude = np.abs(targets).max(axis=0) + np.finfo(float).tiny
        relative_targets = targets / magnitude
        relative_mean = np.average(relative_targets, axis=0, weights=sample_weights)
        squared_deviations = (relative_targets - relative_mean) ** 2
        relative_std = np.sqrt(np.average(squared_deviations, axis=0, weights=sample_weights))
        constant_target_std = np.where(relative_mean, 1e-9 * magnitude, 1e-9)
        std = np.where(relative_std > 1e-14, relative_std * magnitude, constant_target_std)
        # Indexing with () turns a 0-d array into a scalar.
        return replace(self, centre=relative_mean * magnitude, std=std[()])

    def encode(self, targets: np.ndarray) -> np.ndarray:
        return (targets - self.centre) / self.std

    def predict(self, decisions: np.ndarray) -> np.ndarray:
        return decisions.reshape(-1, *self.shape)

    def split_decisions(self) -> list[Self]:
        return [
            replace(self, is_split=False, shape=(), centre=centre, std=std)
            for centre, std in zip(self.centre, self.std, strict=True)
        ]

    def compute_strata(self, targets: np.ndarray) -> np.ndarray:
        n_samples = len(targets)
        values = self.encode(targets).reshape(n_samples, -1)
        n_clusters = int(np.clip(n_samples // 8, 1, 2 + 2 * self.n_total_decisions))
        stride = math.ceil(n_samples / _MAX_KMEANS_SAMPLES)
        centroids, _ = kmeans(values[::stride], n_clusters, iter=1, rng=0)
        cluster_indices, _ = vq(values, centroids)
        return cluster_indices

    def remove_offset(self) -> Self:
        root_mean_square = np.hypot(self.centre, self.std)
        return replace(self, centre=0 * self.centre, std=root_mean_square)

    def convert_to_target_units(self, parameters: AffineParameters) -> AffineParameters:
        scale, offset = parameters
        return scale * self.std, offset * self.std + self.centre

    def convert_to_standard_units(self, parameters: AffineParameters) -> AffineParameters:
        scale, offset = parameters
        return scale / self.std, (offset - self.centre) / self.std


def validate_labels(y: ArrayLike | None, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of `y`, and the class index of each of its `n_samples` labels."""
    classes, class_indices = np.unique(_convert_labels(y, n_samples), return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"`y` holds only one class, {classes.tolist()[0]!r}. Pass samples of at least two "
            "classes."
        )
    return classes, class_indices


def validate_sample_weights(
    weights: ArrayLike | None, n_samples: int, name: str
) -> np.ndarray | None:
    """Return a non-negative weight for each sample, of which at least one is positive.

    Args:
        weights: A scalar, or one weight for each sample. None is returned unchanged.
        n_samples: The number of samples.
        name: The name of the argument, for error messages.
    """
    if weights is None:
        return None
    values: np.ndarray = validate_array(weights, name)
    if values.shape not in [(), (n_samples,)]:
        raise ValueError(
            f"`{name}` has shape {values.shape}, but `X` has {n_samples} rows. Pass one weight for "
            "each row."
        )
    if values.min() < 0 or not values.any():
        raise ValueError(
            f"`{name}` has a negative weight, or all its weights are zero. Pass non-negative "
            "weights, of which at least one is positive."
        )
    return np.broadcast_to(values, n_samples)


def draw_validation_indices(
    target_encoder: TargetEncoder, targets: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw the indices of a validation set, stratified by class.

    Args:
        target_encoder: The encoder of `targets`. Regression targets form one stratum.
        targets: The target of each sample.
        fraction: The fraction of each stratum to draw. At least one sample is drawn, and at least
            one remains for training.
        rng: The source of the draw.
    """
    if validate_float(fraction, "validation_fraction", positive=True) >= 1:
        raise ValueError(f"`validation_fraction` is {fraction!r}. Pass a number between 0 and 1.")
    if isinstance(target_encoder, ClassEncoder):
        strata = {
            f"The class {label!r}": np.flatnonzero(targets == class_index)
            for class_index, label in enumerate(target_encoder.classes.tolist())
        }
    else:
        strata = {"`X`": np.arange(len(targets))}

    validation_indices = []
    for description, indices in strata.items():
        if len(indices) < 2:
            raise ValueError(
                f"{description} has {len(indices)} sample, but one is needed to train on and one "
                "to validate on. Add samples, or drop such a class. For targets, search with "
                "`task='regression'`."
            )
        n_validation = np.clip(round(fraction * len(indices)), 1, len(indices) - 1)
        validation_indices.append(rng.permutation(indices)[:n_validation])
    return np.concatenate(validation_indices)


def _require_targets(y: ArrayLike | None) -> Any:
    """Return `y` with any tensor converted to NumPy, or raise if it is None."""
    if y is None:
        raise ValueError(
            "This model requires y to be passed, but the target y is None. Pass one for each row."
        )
    return convert_to_numpy(y)


def _check_length(y: np.ndarray, n_samples: int, noun: str) -> None:
    if len(y) != n_samples:
        raise ValueError(
            f"`X` has {n_samples} rows but `y` has {len(y)} {noun}s. Pass one {noun} for each row."
        )


def _convert_labels(y: ArrayLike | None, n_samples: int) -> np.ndarray:
    """Validate the class labels `y`, and return them with shape `(n_samples,)`."""
    labels = _require_targets(y)
    if isinstance(labels, list | tuple):
        # Without the object dtype, a NaN in a list of strings would become the label "nan".
        labels = np.array(labels, object)
    if hasattr(labels, "shape"):
        shape = labels.shape
    else:
        shape = np.asarray(labels).shape
    if len(shape) == 2 and shape[1] > 1:
        raise ValueError(
            f"`y` has shape {shape}, but a classifier takes one label for each row. If the labels "
            "are one-hot, pass `np.argmax(y, axis=1)`."
        )
    labels = column_or_1d(labels, warn=True)
    _check_length(labels, n_samples, "label")

    missing_indices = _find_missing_labels(labels)
    if missing_indices.size:
        raise ValueError(
            f"`y` holds NaN, infinity or a missing label, first at row {missing_indices[0]}. "
            "Drop such samples, or pass them as `X_unlabeled`."
        )
    if labels.dtype == object:
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError("`y` mixes strings and numbers. Convert the labels to one type.")
        labels = np.array(labels.tolist())
    _check_labels_are_discrete(labels)
    return labels


def _find_missing_labels(labels: np.ndarray) -> np.ndarray:
    """Return the indices of the labels that are None, NaN, infinite or pandas' NA."""
    if labels.dtype == object:
        # NaN is unequal to itself, and comparing NA gives NA, which has no truth value.
        is_present = [label is not None and str(label == label) == "True" for label in labels]
        return np.flatnonzero(np.logical_not(is_present))
    if labels.dtype.kind == "f":
        return np.flatnonzero(~np.isfinite(labels))
    return np.empty(0, int)


def _check_labels_are_discrete(labels: np.ndarray) -> None:
    if labels.dtype.kind in "iu" and len(np.unique(labels)) <= 10:
        return  # scikit-learn's check is slow, and always accepts these.
    try:
        check_classification_targets(labels)
    except ValueError as error:
        raise ValueError(f"{error} Use `QNNRegressor` or `QCNNRegressor` for those.") from error


def _convert_regression_targets(y: ArrayLike | None, n_samples: int) -> np.ndarray:
    """Validate `y`, and return it with shape `(n_samples,)` or `(n_samples, n_targets)`."""
    values: np.ndarray = validate_array(_require_targets(y), "y")
    if values.ndim not in (1, 2):
        raise ValueError(
            f"`y` has shape {values.shape}. Pass (n_samples,) or (n_samples, n_targets)."
        )
    _check_length(values, n_samples, "target")
    return values


def _squeeze_single_column(values: np.ndarray) -> np.ndarray:
    if values.shape[1:] == (1,):
        return values[:, 0]
    return values


@lru_cache(maxsize=4)  # The checks in `label_binarize` take as long as ten steps of a small fit.
def _build_sign_table(n_classes: int) -> np.ndarray:
    """Return the ideal decisions of each class: +1 for the class itself, and -1 for the others."""
    signs = label_binarize(range(n_classes), classes=range(n_classes), neg_label=-1)
    return _squeeze_single_column(signs.astype(float))
