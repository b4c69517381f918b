"""Estimate the mean change of the samples' densities under a candidate, with confidence bounds."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..._core.arrays import split_range
from ...density.states import States
from .status import MAX_RATIO, Status, classify_interval

MIN_SQUARED_CHANGE = 1e-10
"""A smaller squared change of a density is rounding error."""

_NORMAL_QUANTILE = 1.645  # One-sided 95%.
_MIN_SAMPLES = 20  # With fewer, the confidence interval is unbounded.
_MAX_DENSE_DIMENSION = 128  # The largest dimension at which density matrices are built.
_MAX_CHUNK_OVERLAPS = 2**20


class Asymmetry(NamedTuple):
    """An estimate of the squared norm of the mean of D, the change of a sample's density.

    With the kernel K_ij = tr(D_i D_j), the off-diagonal mean of K is an unbiased estimate of the
    squared norm of the population's mean D. That norm is 0 for a symmetry.

    Attributes:
        squared_norm: That estimate, which can be negative.
        margin: 1.645 standard errors of `squared_norm`.
        sample_change: The mean of the diagonal of K, which is the squared change of one sample.
        n_samples: The number of samples in the estimate.
    """

    squared_norm: float
    margin: float
    sample_change: float
    n_samples: int

    @classmethod
    def from_kernel(
        cls, kernel: np.ndarray, n_samples: int, empirical_squared_norm: float | None = None
    ) -> Self:
        """Estimate the asymmetry from the kernel of a subsample.

        Args:
            kernel: K on some or all of the samples.
            n_samples: The total number of samples.
            empirical_squared_norm: The squared norm of the mean D of all samples, if it is known.
        """
        kernel_size = len(kernel)
        sample_change = float(kernel.diagonal().mean())
        if kernel_size < _MIN_SAMPLES:
            return cls(0.0, np.inf, sample_change, n_samples)

        off_diagonal = kernel - np.diag(kernel.diagonal())
        row_means = off_diagonal.sum(axis=1) / (kernel_size - 1)
        if empirical_squared_norm is None:
            squared_norm = row_means.mean()
        else:
            squared_norm = (n_samples * empirical_squared_norm - sample_change) / (n_samples - 1)

        # The variance of a U-statistic has a component from pairs and one from single samples.
        mean_square = np.vdot(off_diagonal, off_diagonal) / kernel_size / (kernel_size - 1)
        pair_variance = max(mean_square - row_means.mean() ** 2, 0)
        sample_variance = max(row_means.var(ddof=1) - pair_variance / (kernel_size - 1), 0)
        weighted_variance = 4 * (n_samples - 2) * sample_variance + 2 * pair_variance
        variance = weighted_variance / n_samples / (n_samples - 1)
        margin = _NORMAL_QUANTILE * math.sqrt(variance)
        return cls(float(squared_norm), margin, sample_change, n_samples)

    @property
    def ratio(self) -> float:
        """`squared_norm / sample_change`: 0 for a symmetry, and 1 if all samples change equally."""
        if self.sample_change > MIN_SQUARED_CHANGE:
            return self.squared_norm / self.sample_change
        return 0.0

    @property
    def status(self) -> Status:
        """The result of comparing the confidence bounds on `ratio` with `MAX_RATIO`."""
        if self.sample_change <= MIN_SQUARED_CHANGE and self.margin < np.inf:
            return "accepted"
        lower = self.squared_norm - self.margin
        upper = self.squared_norm + self.margin
        return classify_interval(lower, upper, MAX_RATIO * self.sample_change)

    def compute_mismatch_bounds(self, purity: float) -> tuple[float, float]:
        """Return one-sided 95% bounds on ||mean D||_F / ||rho_in||_F, given rho_in's `purity`."""
        squared_lower = max(self.squared_norm - self.margin, 0)
        squared_upper = max(self.squared_norm, 0) + self.margin
        max_mismatch = math.sqrt(2)
        lower = min(math.sqrt(squared_lower / purity), max_mismatch)
        upper = min(math.sqrt(squared_upper / purity), max_mismatch)
        return lower, upper


def compute_difference_kernel(overlaps: np.ndarray, cross_overlaps: np.ndarray) -> np.ndarray:
    """Return tr(D_i D_j) for D = rho - S rho S^dagger.

    Args:
        overlaps: tr(rho_i rho_j).
        cross_overlaps: tr(S rho_i S^dagger rho_j).
    """
    return 2 * overlaps - cross_overlaps - cross_overlaps.T


def compute_orbit_kernel(states: States, weights: np.ndarray) -> np.ndarray:
    """Return tr(A_i A_j), where A_i is the weighted sum of the densities in the i-th orbit.

    Args:
        states: The orbits, as consecutive blocks of `len(weights)` states.
        weights: The weight of each state of an orbit.
    """
    n_wires = sum(map(len, states.groups))
    dimension = 2**n_wires
    orbit_size = len(weights)
    n_orbits = len(states) // orbit_size
    if dimension > min(orbit_size**2, _MAX_DENSE_DIMENSION):
        kernel = np.empty((n_orbits, n_orbits))
        for chunk in split_range(n_orbits, _MAX_CHUNK_OVERLAPS // (orbit_size * len(states))):
            chunk_states = states[chunk.start * orbit_size : chunk.stop * orbit_size]
            overlaps = chunk_states.compute_overlaps(states)
            overlaps = overlaps.reshape(-1, orbit_size, n_orbits, orbit_size)
            kernel[chunk] = weights @ (overlaps @ weights)
        return kernel

    vectors = states.compute_marginals(range(n_wires)).reshape(n_orbits, orbit_size, -1, dimension)
    weighted_vectors = (vectors * weights[:, None, None]).reshape(n_orbits, -1, dimension)
    matrices = weighted_vectors.swapaxes(1, 2) @ vectors.reshape(weighted_vectors.shape).conj()
    flat_matrices = matrices.reshape(n_orbits, -1).view(float)
    return flat_matrices @ flat_matrices.T
