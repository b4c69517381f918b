"""The input density matrix and its spectrum. A large matrix is formed only on request."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special
from numpy.typing import ArrayLike

from .._core.table import format_count
from .._core.types import ArrayPair, WireOrder
from .._core.validation import check_memory_limit
from ..errors import TooLargeError
from ..simulator.lowering import convert_to_real_if_possible
from .samples import EncodedSamples, draw_subsample, encode_subsample, restrict_to_marginals
from .states import States, permute_wires

MAX_CACHED_MATRIX_WIRES = 10
"""Up to this number of wires, the matrix is cheap enough to form for a report and to cache."""

# With many samples, the matrix is cheaper than pairwise overlaps up to this number of wires.
_MAX_MATRIX_WIRES_FOR_MANY_SAMPLES = 12
_EIGENVALUE_TOLERANCE = 1e-10
_SIGNIFICANCE_LEVEL = 0.01
_N_REPORTED_EIGENVALUES = 6
_NO_SIGNAL_TEXT = "S says nothing about the data"


class Density:
    """The input density matrix rho_in. `input_density` creates it.

    Attributes:
        wires: The wire order. The first wire is the most significant bit.
        n_rows: The number of samples, or None if rho_in has no sampling noise.
        origin: A description of the source, for reports.
        rows: The encoded samples, or None if rho_in was given as a matrix.
    """

    def __init__(
        self,
        wires: WireOrder,
        source: EncodedSamples | np.ndarray,
        origin: str,
        *,
        exact: bool = False,
    ) -> None:
        self.wires = tuple(wires)
        self.origin = origin
        self.rows: EncodedSamples | None = None
        self.n_rows: int | None = None
        self._matrix: np.ndarray | None = None
        self._spectrum: np.ndarray | None = None
        self._subsample: States | None = None
        if isinstance(source, np.ndarray):
            self._matrix = source
        else:
            self.rows = source
            if not exact:
                self.n_rows = len(source)

    def __repr__(self) -> str:
        return f"Density(n_wires={self.n_wires}, from {self.origin})"

    @property
    def n_wires(self) -> int:
        """The number of wires."""
        return len(self.wires)

    def prefers_matrix(self, max_rows: int) -> bool:
        """Return whether the matrix is cached, or preferable to overlaps of `max_rows` samples."""
        if self._matrix is not None:
            return True
        if self.n_rows is not None and self.n_rows > max_rows:
            return self.n_wires <= _MAX_MATRIX_WIRES_FOR_MANY_SAMPLES
        return self.n_wires <= MAX_CACHED_MATRIX_WIRES

    def matrix(self) -> np.ndarray:
        """Return rho_in as a `(2**n, 2**n)` array, which is real if possible."""
        if self._matrix is None:
            if self.n_wires > MAX_CACHED_MATRIX_WIRES:
                return self.compute_mean_matrix(indices=None)
            self._matrix = self.compute_mean_matrix(indices=None)
        return self._matrix.copy()

    def compute_mean_matrix(self, indices: np.ndarray | None) -> np.ndarray:
        """Return Eq. 7 for the samples at `indices`, or for all samples if it is None."""
        check_memory_limit(
            64 * 4**self.n_wires,
            f"The density matrix on {self.n_wires} wires",
            "Use `symmetry='product'` or `symmetry='local'`, which need only its marginals.",
        )
        (matrix,) = self._compute_mean_marginals([range(self.n_wires)], indices)
        return matrix

    def marginals(self, groups: Iterable[Sequence[int]]) -> list[np.ndarray]:
        """Return the reduced density matrix on each group, in one pass over the samples.

        This forms neither rho_in nor a joint state vector of wires that the encoding does not
        connect.

        Args:
            groups: For each marginal, distinct positions in the wire order.

        Examples:
            >>> from pennylane_symreg.density import convert_to_density
            >>> convert_to_density(np.diag([0.36, 0, 0, 0.64])).marginals([[1]])[0].tolist()
            [[0.36, 0.0], [0.0, 0.64]]
        """
        groups = [list(group) for group in groups]
        for group in groups:
            valid_positions = set(group).intersection(range(self.n_wires))
            if not group or len(valid_positions) != len(group):
                raise ValueError(
                    f"`groups` contains {group}. Pass distinct positions below {self.n_wires}."
                )
            check_memory_limit(
                64 * 4 ** len(group), f"A marginal on {len(group)} wires", "Use smaller groups."
            )
        if self._matrix is None:
            return self._compute_mean_marginals(groups, indices=None)
        return [_compute_partial_trace(self._matrix, group) for group in groups]

    def compute_eigenbasis(self) -> ArrayPair:
        """Return the eigenvalues in descending order, and the eigenvectors as columns."""
        # Negation makes the solver's ascending order descending, which avoids a reversed copy.
        negated_matrix = self.matrix()
        negated_matrix *= -1
        # The transpose is in Fortran order, so it can be overwritten. It conjugates the vectors.
        negated_eigenvalues, eigenvectors = scipy.linalg.eigh(
            negated_matrix.T, overwrite_a=True, driver="evd"
        )
        np.conjugate(eigenvectors, out=eigenvectors)
        self._spectrum = -negated_eigenvalues
        return self._spectrum.copy(), eigenvectors

    def spectrum(self) -> np.ndarray:
        """Return the eigenvalues in descending order."""
        if self._spectrum is None:
            self._spectrum = np.linalg.eigvalsh(self.matrix())[::-1]
        return self._spectrum.copy()

    def compute_noise_p_value(self) -> float | None:
        """Return the p-value of "the population has rho_in = I / 2^n", or None if rho_in is exact.

        Unless it is small, the eigenvectors of rho_in, and so a spectral S, may be pure noise.
        """
        if self.n_rows is None:
            return None
        matrix = self.matrix()
        subsample = self.get_subsample()
        return _compute_maximally_mixed_p_value(
            matrix, subsample.compute_overlaps(subsample), self.n_rows
        )

    def get_subsample(self) -> States:
        """Return the cached states of up to 256 samples, from which variances are estimated."""
        assert self.rows is not None
        if self._subsample is None:
            self._subsample = encode_subsample(self.rows)
        return self._subsample

    def compute_relative_change(
        self, transform: Callable[[States], States], *, max_rows: int
    ) -> float:
        """Return ||T(rho) - rho||_F / ||rho||_F, without forming rho.

        Its square is 2 - 2 tr(rho T(rho)) / tr(rho^2), and each trace is a mean over sample pairs.

        Args:
            transform: The unitary map T.
            max_rows: The maximum number of samples from which the traces are estimated.
        """
        assert self.rows is not None
        n_samples = len(self.rows)
        indices = draw_subsample(np.arange(n_samples), max_rows)
        # Entry 0 accumulates tr(rho_i rho_j), and entry 1 accumulates tr(T(rho_i) rho_j).
        total_sums = np.zeros(2)
        diagonal_sums = np.zeros(2)
        for i, left_batch in enumerate(self.rows.iterate_batches(indices)):
            transformed_batch = transform(left_batch)
            for j, right_batch in enumerate(self.rows.iterate_batches(indices)):
                overlaps = left_batch.compute_overlaps(right_batch)
                transformed_overlaps = transformed_batch.compute_overlaps(right_batch)
                total_sums += [overlaps.sum(), transformed_overlaps.sum()]
                if i == j:
                    diagonal_sums += [overlaps.trace(), transformed_overlaps.trace()]

        # A subsample over-represents the pairs of a sample with itself, so the others are rescaled.
        off_diagonal_sums = total_sums - diagonal_sums
        rescaled_sums = off_diagonal_sums * (n_samples - 1) / max(len(indices) - 1, 1)
        purity, cross_overlap = diagonal_sums + rescaled_sums
        if purity < 1e-290:
            raise TooLargeError("The norm of this rho_in underflows. Compare fewer wires.")
        squared_change = 2 - 2 * cross_overlap / purity
        return float(np.sqrt(max(squared_change, 0)))

    def describe(self) -> str:
        """Report the origin and the spectrum of rho_in, and whether it exceeds sampling noise."""
        lines = [f"rho_in: {format_count(self.n_wires, 'wire')}, from {self.origin}"]
        if self.n_wires > MAX_CACHED_MATRIX_WIRES and self._spectrum is None:
            lines += self._describe_marginals()
        else:
            spectrum = self.spectrum()
            lines.append(f"spectrum: {_describe_spectrum(spectrum)}")
            lines.append(f"degeneracies: {_describe_degeneracies(spectrum)}")
            lines.append(f"sampling noise: {self._describe_noise(spectrum)}")
        return "\n".join(lines)

    def precompute_statistics(self) -> None:
        """Cache the matrix and the subsample, so that later changes to the data have no effect."""
        self._matrix = self.compute_mean_matrix(indices=None)
        self.get_subsample()

    def _compute_mean_marginals(
        self, groups: Sequence[Sequence[int]], indices: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return the mean marginal on each of `groups`, over the samples at `indices` or all."""
        assert self.rows is not None
        samples, groups = restrict_to_marginals(self.rows, groups)
        totals: list[Any] = [0] * len(groups)
        for states in samples.iterate_batches(indices):
            for index, group in enumerate(groups):
                totals[index] = totals[index] + states.sum_densities(group)
        n_samples = len(self.rows)
        if indices is not None:
            n_samples = len(indices)
        means = [np.divide(total, n_samples, out=total) for total in totals]
        return [convert_to_real_if_possible(mean) for mean in means]

    def _describe_noise(self, spectrum: np.ndarray) -> str:
        if spectrum[0] - spectrum[-1] < _EIGENVALUE_TOLERANCE:
            return f"rho_in is proportional to the identity, so {_NO_SIGNAL_TEXT}"
        p_value = self.compute_noise_p_value()
        if p_value is None:
            return "none, as rho_in does not come from a sample"
        p_value_text = _format_p_value(p_value)
        if p_value < _SIGNIFICANCE_LEVEL:
            return f"rho_in differs from I / 2^n by more than chance ({p_value_text})"
        return f"rho_in is within sampling noise of I / 2^n ({p_value_text}), so {_NO_SIGNAL_TEXT}"

    def _describe_marginals(self) -> list[str]:
        """Return the report lines on the one-wire marginals, which replace a wide spectrum."""
        groups = [[position] for position in range(self.n_wires)]
        marginals = self.marginals(groups)
        larger_eigenvalues = np.linalg.eigvalsh(marginals)[:, 1]
        is_uninformative = larger_eigenvalues < 0.5 + _EIGENVALUE_TOLERANCE
        if self.n_rows is not None:
            subsample = self._encode_marginal_subsample(groups)
            for position, marginal in enumerate(marginals):
                wire_states = subsample.reduce_to([position])
                overlaps = wire_states.compute_overlaps(wire_states)
                p_value = _compute_maximally_mixed_p_value(marginal, overlaps, self.n_rows)
                is_uninformative[position] |= p_value >= _SIGNIFICANCE_LEVEL

        spectrum_line = (
            "spectrum: not computed at this width; the larger eigenvalue of a one-wire marginal "
            f"is {larger_eigenvalues.min():.3g} to {larger_eigenvalues.max():.3g}"
        )
        noise_line = (
            f"sampling noise: {is_uninformative.sum()} of {self.n_wires} marginals are within "
            "sampling noise of I / 2"
        )
        if is_uninformative.any():
            noise_line += f", and there {_NO_SIGNAL_TEXT}"
        return [spectrum_line, noise_line]

    def _encode_marginal_subsample(self, groups: Sequence[Sequence[int]]) -> States:
        """Return the states of a subsample, restricted to `groups` if the encoding is too wide."""
        assert self.rows is not None
        samples, _ = restrict_to_marginals(self.rows, groups)
        if samples is self.rows:
            return self.get_subsample()
        return encode_subsample(samples)


type DensityLike = Density | ArrayLike
"""A `Density`, or a density matrix."""


def find_equal_runs(values: np.ndarray) -> list[slice]:
    """Split the sorted `values` into runs in which neighbours differ by less than 1e-10."""
    differences = np.abs(np.diff(values))
    run_starts = np.flatnonzero(differences >= _EIGENVALUE_TOLERANCE) + 1
    boundaries = [0, *run_starts.tolist(), len(values)]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def _compute_partial_trace(rho: np.ndarray, positions: list[int]) -> np.ndarray:
    """Return the marginal of `rho` on `positions`, in that order."""
    n_wires = len(rho).bit_length() - 1
    traced_out = [position for position in range(n_wires) if position not in positions]
    # Each row lists the basis states in which the traced-out wires have one value.
    basis_states = permute_wires(np.arange(len(rho)), traced_out + positions)
    basis_states = basis_states.reshape(-1, 2 ** len(positions))
    diagonal_blocks = rho[basis_states[:, :, None], basis_states[:, None, :]]
    return convert_to_real_if_possible(diagonal_blocks.sum(axis=0))


def _compute_maximally_mixed_p_value(
    rho: np.ndarray, overlaps: np.ndarray, n_samples: int
) -> float:
    """Test whether the samples come from a population whose density matrix is I / d.

    If so, `n_samples * ||rho - I / d||^2` is approximately a weighted sum of chi-squared variables.
    The p-value is that of a gamma distribution with the same mean and variance.

    Args:
        rho: The mean density matrix of the samples, of shape `(d, d)`.
        overlaps: The matrix tr(rho_i rho_j) of a subsample, which gives the mean and the variance.
        n_samples: The number of samples in `rho`.
    """
    dimension = len(rho)
    subsample_size = len(overlaps)
    centred_overlaps = overlaps - 1 / dimension
    diagonal = centred_overlaps.diagonal()
    mean = diagonal.mean()
    if subsample_size < 2 or mean < _EIGENVALUE_TOLERANCE:
        return 1.0

    off_diagonal = centred_overlaps[~np.eye(subsample_size, dtype=bool)]
    pair_variance = 2 * (1 - 1 / n_samples) * np.mean(off_diagonal**2)
    variance = pair_variance + diagonal.var() / n_samples + 1e-300
    purity = np.vdot(rho, rho).real
    statistic = n_samples * (purity - 1 / dimension)
    gamma_shape = mean**2 / variance
    scaled_statistic = max(statistic, 0) * mean / variance
    return float(scipy.special.gammaincc(gamma_shape, scaled_statistic))


def _describe_spectrum(spectrum: np.ndarray) -> str:
    """Format the leading eigenvalues and the rank of the descending `spectrum`."""
    rounded_spectrum = np.where(spectrum < _EIGENVALUE_TOLERANCE, 0, spectrum)
    entries = [f"{value:.3g}" for value in rounded_spectrum[:_N_REPORTED_EIGENVALUES]]
    if len(spectrum) > _N_REPORTED_EIGENVALUES:
        entries.append("...")
    rank = np.count_nonzero(spectrum >= _EIGENVALUE_TOLERANCE)
    return f"{', '.join(entries)} (rank {rank} of {len(spectrum)})"


def _describe_degeneracies(spectrum: np.ndarray) -> str:
    dimension_counts = Counter(run.stop - run.start for run in find_equal_runs(spectrum))
    eigenspaces = [
        f"{count} of dimension {dimension}"
        for dimension, count in sorted(dimension_counts.items())
        if dimension > 1
    ]
    if not eigenspaces:
        return "none"
    return f"eigenspaces: {', '.join(eigenspaces)}; there the data leaves S's basis open"


def _format_p_value(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.2g}"
