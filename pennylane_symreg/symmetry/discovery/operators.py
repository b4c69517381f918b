"""Test single operators against rho_in and against the density of each class."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ...density import Density
from ...density.samples import draw_subsample
from ...density.states import States
from ..explicit import pauli_symmetry
from ..symmetry import Evidence, Symmetry
from .asymmetry import Asymmetry, compute_difference_kernel
from .labels import SignFlipTest
from .paulis import (
    compute_pauli_changes,
    compute_pauli_weights,
    find_independent_paulis,
    format_pauli_string,
    parse_pauli_string,
)
from .sampling import ClassIndices
from .status import VETO_LEVEL, Status, classify_interval, combine_statuses

_DEFAULT_TOLERANCE = 0.2
_N_KERNEL_SAMPLES = 128  # The standard error of a mismatch is estimated from this many samples.


class OperatorScorer:
    """Tests single operators against rho_in and against the density of each class.

    Args:
        density: rho_in.
        classes: The sample indices of each class.
        tolerance: The limit on the mismatch. With None it is 0.2, and `Asymmetry.ratio` can
            accept an operator too.
        seed: Seeds the test on the labels.
    """

    def __init__(
        self, density: Density, classes: ClassIndices, tolerance: float | None, seed: int
    ) -> None:
        self._density = density
        self._classes = classes
        self._seed = seed
        self._uses_ratio = tolerance is None
        if tolerance is None:
            tolerance = _DEFAULT_TOLERANCE
        self._tolerance = tolerance
        self._input_density = _DensityStack([density.matrix()])
        self._class_densities: _DensityStack | None = None
        if classes:
            # The weight sqrt(class size) gives the sampling noise of every class the same scale.
            self._class_densities = _DensityStack(
                [
                    np.sqrt(len(indices)) * density.compute_mean_matrix(indices)
                    for indices in classes
                ]
            )

    def find_best_paulis(self, count: int) -> list[Symmetry]:
        """Return the `count` best Pauli strings, and generators of all within the tolerance."""
        n_wires = self._density.n_wires
        mismatches = self._input_density.pauli_mismatches
        is_within_tolerance = mismatches < self._tolerance
        scores = mismatches.copy()
        if self._class_densities is not None:
            scores += self._class_densities.pauli_mismatches
        scores[0] = np.inf  # Index 0 is the identity.

        max_score = -1.0
        if count > 0:
            last_rank = min(count, len(scores)) - 1
            max_score = np.partition(scores, last_rank)[last_rank]
        indices = np.flatnonzero(is_within_tolerance | (scores <= max_score))
        indices = indices[indices > 0]
        # Sort by score, and break ties by the number of non-identity letters.
        order = np.lexsort((compute_pauli_weights(indices, n_wires), scores[indices].round(6)))
        indices = indices[order]

        best_indices = indices[:count].tolist()
        generator_indices = find_independent_paulis(indices[is_within_tolerance[indices]])
        unique_indices = dict.fromkeys(best_indices + generator_indices)
        return [pauli_symmetry(format_pauli_string(index, n_wires)) for index in unique_indices]

    def attach_evidence(self, symmetry: Symmetry) -> Symmetry:
        """Test `symmetry`, and return a copy that has the evidence and the wires of rho_in."""
        mismatch = self._input_density.compute_mismatch(symmetry)
        lower = mismatch
        upper = mismatch
        ratio = None
        ratio_status: Status = "rejected"
        asymmetry = self._estimate_asymmetry(symmetry, mismatch)
        if asymmetry is not None:
            lower, upper = asymmetry.compute_mismatch_bounds(self._input_density.squared_norm)
            lower = min(lower, mismatch)
            upper = max(upper, mismatch)
            ratio = asymmetry.ratio
            if self._uses_ratio:
                ratio_status = asymmetry.status
        status = combine_statuses(classify_interval(lower, upper, self._tolerance), ratio_status)

        class_mismatch = None
        p_value = None
        if self._class_densities is not None:
            class_mismatch = self._class_densities.compute_mismatch(symmetry)
            if status != "rejected":
                p_value = self._sign_flip_test.compute_p_value(symmetry)
                if p_value <= VETO_LEVEL:
                    status = "rejected"
        evidence = Evidence(status, mismatch, lower, upper, class_mismatch, p_value, ratio)
        return replace(symmetry, wires=self._density.wires, evidence=evidence)

    def _estimate_asymmetry(self, symmetry: Symmetry, mismatch: float) -> Asymmetry | None:
        """Estimate the mean of D = rho(x) - S rho(x) S^dagger for `symmetry`, given its `mismatch`.

        The result is None if rho_in is not a mean over samples, and so has no sampling noise.
        """
        if self._density.n_rows is None:
            return None
        states, overlaps = self._states_and_overlaps
        cross_overlaps = symmetry.transform(states).compute_overlaps(states)
        kernel = compute_difference_kernel(overlaps, cross_overlaps)
        empirical_squared_norm = mismatch**2 * self._input_density.squared_norm
        return Asymmetry.from_kernel(kernel, self._density.n_rows, empirical_squared_norm)

    @cached_property
    def _states_and_overlaps(self) -> tuple[States, np.ndarray]:
        states = self._density.get_subsample()
        states = states[draw_subsample(np.arange(len(states)), _N_KERNEL_SAMPLES)]
        return states, states.compute_overlaps(states)

    @cached_property
    def _sign_flip_test(self) -> SignFlipTest:
        return SignFlipTest(self._density, self._classes, self._seed)


class _DensityStack:
    """Hermitian matrices whose mismatch with an operator is measured in one joint norm."""

    def __init__(self, matrices: list[np.ndarray]) -> None:
        self._matrices = matrices
        self.squared_norm = sum(np.vdot(rho, rho).real for rho in matrices)
        pauli_changes = sum(map(compute_pauli_changes, matrices))
        self.pauli_mismatches = np.sqrt(pauli_changes / self.squared_norm)

    def compute_mismatch(self, symmetry: Symmetry) -> float:
        """Return the relative change of the matrices under conjugation by `symmetry`."""
        if symmetry.kind == "pauli":
            return float(self.pauli_mismatches[parse_pauli_string(symmetry.name)])
        squared_change = sum(
            np.linalg.norm(symmetry.conjugate(rho) - rho) ** 2 for rho in self._matrices
        )
        return float(np.sqrt(squared_change / self.squared_norm))
