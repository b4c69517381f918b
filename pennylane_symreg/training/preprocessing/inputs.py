"""Validation of an estimator's samples, and the dataset that pairs them with their targets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ..._core.arrays import convert_to_numpy
from ..._core.samples import has_state_length, join_samples
from ..._core.validation import REAL_KINDS, validate_array, validate_unmasked

# The floating-point, Boolean and integer dtypes. Any other is converted to the first, float64.
_PRESERVED_DTYPES = [np.dtype(code) for code in "dfe?bBhHiIlLqQ"]
_NUMERIC_KINDS = REAL_KINDS + "c"


class RawDataset(NamedTuple):
    """Samples before preprocessing, with their targets.

    Attributes:
        X: The labelled samples, followed by any unlabelled ones.
        targets: The target of each labelled sample.
        weights: The weight of each labelled sample, or None for equal weights.
    """

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None

    def select_samples(self, indices: np.ndarray, *, with_unlabelled: bool = False) -> RawDataset:
        """Return the labelled samples at `indices`, and all unlabelled if `with_unlabelled`."""
        n_labelled = len(self.targets)
        if with_unlabelled:
            unlabelled_indices = np.arange(n_labelled, len(self.X))
        else:
            unlabelled_indices = np.arange(0)
        sample_indices = np.concatenate([indices, unlabelled_indices])
        weights = None
        if self.weights is not None:
            weights = self.weights[indices]
        return RawDataset(self.X[sample_indices], self.targets[indices], weights)

    def drop_zero_weights(self) -> RawDataset:
        """Return the dataset without the samples of weight 0."""
        if self.weights is None or self.weights.all():
            return self
        return self.select_samples(np.flatnonzero(self.weights), with_unlabelled=True)

    def split_off_validation(self, validation_indices: np.ndarray) -> tuple[RawDataset, RawDataset]:
        """Return the training set, which has all unlabelled samples, and the validation set."""
        training_indices = np.setdiff1d(np.arange(len(self.targets)), validation_indices)
        return self.select_samples(training_indices, with_unlabelled=True), self.select_samples(
            validation_indices
        )


def validate_samples(
    estimator: BaseEstimator,
    X: ArrayLike,
    *,
    reset: bool,
    name: str = "X",
    takes_states: bool = True,
    takes_any_array: bool = False,
) -> np.ndarray:
    """Return a table, images or quantum states as a finite array in their original dtype.

    Args:
        estimator: The estimator that receives the samples.
        X: The samples, along the first axis.
        reset: Whether to record the number and names of the columns on `estimator`. Otherwise they
            are checked against the recorded ones.
        name: The name of the argument, for error messages.
        takes_states: Whether to accept complex state vectors.
        takes_any_array: Whether a sample may have any shape and numeric dtype, as for a user's
            circuit.
    """
    X = validate_unmasked(convert_to_numpy(X), name)
    # Object arrays, such as a data frame of mixed dtypes, are left to scikit-learn, which converts
    # them to floating point.
    if takes_any_array and np.asarray(X).dtype.kind in _NUMERIC_KINDS:
        samples = validate_array(X, name, kinds=_NUMERIC_KINDS)
        if samples.ndim == 0:
            raise ValueError(f"`{name}` is one number. Pass an array of samples.")
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return samples

    if takes_states:
        states = np.asarray(X)
        if states.dtype.kind == "c":
            _check_state_length(states, name)
            validate_data(estimator, X, reset=reset, skip_check_array=True)
            return validate_array(states, name, kinds="c")

    samples = validate_data(
        estimator,
        X,
        reset=reset,
        dtype=_PRESERVED_DTYPES,
        allow_nd=True,
        ensure_all_finite=False,
        ensure_min_samples=0,
    )
    return validate_array(samples, name, kinds=REAL_KINDS)


def append_samples(
    estimator: BaseEstimator,
    X: np.ndarray,
    extra_samples: ArrayLike | None,
    name: str,
    *,
    takes_any_array: bool = False,
) -> np.ndarray:
    """Validate `extra_samples`, and return them appended to `X`.

    Args:
        estimator: The estimator, on which the columns of `X` are recorded.
        X: Samples that are already validated.
        extra_samples: More samples of the same kind, or None.
        name: The name of the argument that holds `extra_samples`, for error messages.
        takes_any_array: As for `validate_samples`.
    """
    if extra_samples is None:
        return X
    validated_samples = validate_samples(
        estimator, extra_samples, reset=False, name=name, takes_any_array=takes_any_array
    )
    return join_samples(X, validated_samples, name)


def _check_state_length(states: np.ndarray, name: str) -> None:
    if not has_state_length(states):
        raise ValueError(
            f"Complex data not supported in the shape {states.shape} of `{name}`. Pass state "
            "vectors as (n_states, 2**n_wires), or split the real and imaginary parts."
        )
