"""The statistics with which labels refute a candidate: validation errors, and a sign-flip test."""

import math
from typing import NamedTuple

import numpy as np

from ...density import Density
from ...density.samples import collect_states
from ...density.states import StateBlock, States
from ..symmetry import Symmetry
from .asymmetry import MIN_SQUARED_CHANGE, compute_difference_kernel
from .sampling import ClassIndices, subsample_classes

_RIDGE_FACTORS = np.array([0.03, 0.1, 0.3, 1, 3, 10])  # Relative to the kernel's mean eigenvalue.
_MAX_CLASS_SIZE = 1000  # The time of the sign-flip test is quadratic in the size of a class.
_MAX_BATCHES = 64  # Per class. The samples of a batch share one random sign.
_N_SIGN_PATTERNS = 999
_MAX_MERGED_DIMENSION = 128


def compute_leave_one_out_errors(
    kernel: np.ndarray, classes: ClassIndices, *, is_balanced: bool = True
) -> np.ndarray:
    """Return each sample's weighted leave-one-out squared error under kernel ridge regression.

    The targets are the one-hot classes, and the sample weights have mean 1. The ridge is the one
    with the lowest mean error on a small grid.

    Args:
        kernel: The kernel of the samples, of shape `(n_samples, n_samples)`.
        classes: The sample indices of each class.
        is_balanced: Whether each class has the same total weight, in the fit and in the error.
    """
    n_samples = len(kernel)
    targets = np.zeros((n_samples, len(classes)))
    for column, indices in enumerate(classes):
        if is_balanced:
            targets[indices, column] = np.sqrt(n_samples / len(classes) / len(indices))
        else:
            targets[indices, column] = 1
    sqrt_weights = targets.sum(axis=1)
    pair_weights = np.outer(sqrt_weights, sqrt_weights)
    centring = np.eye(n_samples) - pair_weights / n_samples
    eigenvalues, eigenvectors = np.linalg.eigh(centring @ (pair_weights * kernel) @ centring)
    eigenvalues = eigenvalues.clip(0)

    errors_by_ridge = []
    for ridge in _RIDGE_FACTORS * max(eigenvalues.mean(), MIN_SQUARED_CHANGE):
        shrinkage = eigenvalues / (eigenvalues + ridge)
        residual_matrix = centring - (eigenvectors * shrinkage) @ eigenvectors.T
        residuals = residual_matrix @ targets / residual_matrix.diagonal()[:, None]
        errors_by_ridge.append(np.square(residuals).sum(axis=1))
    return min(errors_by_ridge, key=np.mean)


class _ClassBatches(NamedTuple):
    """The samples of one class, in batches that share a sign."""

    states: States
    batch_starts: np.ndarray  # The index in `states` at which each batch starts.
    overlaps: np.ndarray  # Summed over each pair of batches.
    signs: np.ndarray  # One pattern per row. Row 0 is all ones, and gives the observed statistic.


class SignFlipTest:
    """A randomisation test of the hypothesis that S leaves the density of every class unchanged.

    Under it, S rho_i S^dagger - rho_i has mean zero over the samples of each class. The statistic
    is the squared norm of its sum in a class, divided by the class size and summed over the
    classes. It is compared with its values when batches of samples get random signs.

    Args:
        density: rho_in, with its samples.
        classes: The sample indices of each class.
        seed: Seeds the subsamples, the batches and the signs.
    """

    def __init__(self, density: Density, classes: ClassIndices, seed: int) -> None:
        assert density.rows is not None
        rng = np.random.default_rng(seed)
        self._batches_by_class = []
        for indices in subsample_classes(classes, _MAX_CLASS_SIZE, seed):
            shuffled_states = collect_states(density.rows, rng.permutation(indices))
            vectors = shuffled_states.compute_marginals(range(density.n_wires))
            states, batch_starts = _split_into_batches(vectors)
            n_batches = len(batch_starts)
            random_signs = rng.choice([-1, 1], (_N_SIGN_PATTERNS, n_batches))
            signs = np.vstack([np.ones(n_batches), random_signs])
            overlaps = _sum_over_batches(states.compute_overlaps(states), batch_starts)
            self._batches_by_class.append(_ClassBatches(states, batch_starts, overlaps, signs))

    def compute_p_value(self, symmetry: Symmetry) -> float:
        """Return the fraction of sign patterns whose statistic is at least the observed one."""
        statistics = np.zeros(_N_SIGN_PATTERNS + 1)
        for states, batch_starts, overlaps, signs in self._batches_by_class:
            cross_overlaps = symmetry.transform(states).compute_overlaps(states)
            cross_overlaps = _sum_over_batches(cross_overlaps, batch_starts)
            kernel = compute_difference_kernel(overlaps, cross_overlaps)
            statistics += np.sum(signs @ kernel * signs, axis=1)
        observed = statistics[0]
        return float(np.mean(statistics >= observed - MIN_SQUARED_CHANGE))


def _split_into_batches(vectors: np.ndarray) -> tuple[States, np.ndarray]:
    """Return the states of one class, scaled for the statistic, and the start of each batch.

    `vectors` has the shape `(n_samples, rank, dimension)`.
    """
    n_samples, _, dimension = vectors.shape
    batch_size = math.ceil(n_samples / _MAX_BATCHES)
    vectors = vectors / n_samples**0.25  # This divides each overlap by `n_samples`.
    states_per_batch = batch_size
    if dimension <= _MAX_MERGED_DIMENSION:
        # At a small dimension, one summed density per batch is cheaper than all pairs of samples.
        padding = -n_samples % batch_size
        vectors = np.pad(vectors, [(0, padding), (0, 0), (0, 0)])
        vectors = vectors.reshape(len(vectors) // batch_size, -1, dimension)
        states_per_batch = 1
    positions = tuple(range(dimension.bit_length() - 1))
    states = States((StateBlock(positions, vectors),))
    return states, np.arange(0, len(vectors), states_per_batch)


def _sum_over_batches(overlaps: np.ndarray, batch_starts: np.ndarray) -> np.ndarray:
    column_sums = np.add.reduceat(overlaps, batch_starts, axis=1)
    return np.add.reduceat(column_sums, batch_starts, axis=0)
