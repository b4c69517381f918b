"""Test a whole group on the samples and their labels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from ..._core.storage import storable
from ..action import GroupAction, SignedAction
from ..representations import EncodableSamples
from .asymmetry import Asymmetry, compute_orbit_kernel
from .labels import compute_leave_one_out_errors
from .sampling import (
    N_LABELED_SAMPLES,
    ClassIndices,
    draw_balanced_classes,
    draw_proportional_classes,
    gather_classes,
)
from .status import VETO_LEVEL, Status

_N_RATIO_SAMPLES = 400  # The ratio is estimated from this many samples,
_N_RATIO_ELEMENTS = 8  # and this many group elements per sample.
_N_LABEL_TEST_STATES = 4096  # The total size of the labelled samples' orbits.

# A group on more features than this uses fewer random elements per sample. See `_is_expensive`.
_MAX_CHEAP_FEATURES = 2**14
_N_COARSE_RATIO_ELEMENTS = 2
_N_COARSE_LABEL_TEST_ELEMENTS = 4

_DECISIVE_STANDARD_ERRORS = 3  # A veto of this significance also applies to every supergroup.
_MIN_CLASS_ERROR_CHANGE = 0.1  # The smallest increase in one class's error that is a veto.
_MIN_TESTABLE_CLASS_SIZE = 8  # A class is rare if it is smaller than this,
_RARE_CLASS_FACTOR = 4  # and smaller than the largest class by more than this factor.
_MIN_CONFIRMING_CLASS_SIZE = 5  # A smaller rare class, out of two, cannot confirm a group.
_ROUNDING_TOLERANCE = 1e-9


@storable("GroupEvidence")
@dataclass(frozen=True)
class GroupEvidence:
    """What discovery measured for a whole group.

    Attributes:
        group: The group, which can be passed as `symmetry=`.
        status: `"accepted"`, `"rejected"`, `"undecided"`, or `"vetoed"` by the labels.
        ratio: The squared distance of rho_in from its group average, relative to that of one
            sample. It ranges from 0 to 1.
        movement: The mean squared distance of a sample's state from its group average, relative
            to the variance of the states.
        error_change: The increase in a kernel model's leave-one-out error when it is averaged over
            the group. It is None if the label test did not run.
    """

    group: GroupAction
    status: Status
    ratio: float
    movement: float
    error_change: float | None = None

    @property
    def name(self) -> str:
        """The name of the group."""
        return self.group.name


class _ErrorChange(NamedTuple):
    """The mean of paired differences between two models' errors, and its standard error."""

    mean: float
    standard_error: float

    @classmethod
    def from_errors(cls, errors: np.ndarray, baseline_errors: np.ndarray) -> Self:
        differences = errors - baseline_errors
        standard_error = differences.std() / np.sqrt(len(differences))
        return cls(float(differences.mean()), float(standard_error))

    def is_above(self, *, n_standard_errors: int) -> bool:
        return self.mean > n_standard_errors * self.standard_error + _ROUNDING_TOLERANCE


class GroupScorer:
    """Tests whole groups on the samples and their labels.

    A group must first leave rho_in unchanged. The label test then compares the leave-one-out errors
    of a kernel model with and without averaging over the group.

    Args:
        samples: The samples and their encoding.
        classes: The sample indices of each class.
        seed: Seeds the labelled subsample and the random group elements.
        is_stratified: Whether the label test gives all classes the same weight, and also tests
            them separately.

    Attributes:
        decisive_vetoes: The groups scored so far whose veto also applies to every supergroup.
    """

    def __init__(
        self,
        samples: EncodableSamples,
        classes: ClassIndices,
        seed: int,
        *,
        is_stratified: bool = True,
    ) -> None:
        self._is_stratified = is_stratified
        self._seed = seed
        self._ratio_samples = samples.draw_subset(_N_RATIO_SAMPLES)
        self._state_variance = compute_state_variance(self._ratio_samples)
        if is_stratified:
            classes = draw_balanced_classes(classes, seed)
        else:
            classes = draw_proportional_classes(classes, seed)
        self._labeled_samples, self._classes = gather_classes(samples, classes)
        self._errors_by_group: dict[GroupAction, np.ndarray] = {}
        self.decisive_vetoes: set[GroupAction] = set()

    def score_group(self, group: GroupAction, *, is_strict: bool = False) -> GroupEvidence:
        """Test a group, and return its evidence.

        Args:
            group: The candidate.
            is_strict: Whether the group was selected from thousands of candidates. It must then
                have no significant asymmetry, and lower the error by a standard error.
        """
        rng = np.random.default_rng(self._seed)
        asymmetry = estimate_group_asymmetry(group, self._ratio_samples, rng)
        status = asymmetry.status
        is_significant = asymmetry.squared_norm > 2 * asymmetry.margin + _ROUNDING_TOLERANCE
        if is_strict and status == "accepted" and is_significant:
            status = "undecided"
        error_change = None
        if status == "accepted" and len(self._classes) > 1:
            status, error_change = self._run_label_test(group, rng, is_strict=is_strict)
        movement = asymmetry.sample_change / self._state_variance
        return GroupEvidence(group, status, asymmetry.ratio, movement, error_change)

    def veto_inferior_groups(self, table: list[GroupEvidence]) -> list[GroupEvidence]:
        """Veto each accepted group in `table` whose error is significantly above the lowest."""
        error_changes = {
            index: evidence.error_change
            for index, evidence in enumerate(table)
            if evidence.status == "accepted" and evidence.error_change is not None
        }
        updated_table = list(table)
        if not error_changes:
            return updated_table
        best_index = min(error_changes, key=lambda index: error_changes[index])
        best_errors = self._errors_by_group[table[best_index].group]
        for index in error_changes:
            if self._is_inferior(table[index].group, best_errors):
                updated_table[index] = replace(table[index], status="vetoed")
        return updated_table

    def _run_label_test(
        self, group: GroupAction, rng: np.random.Generator, *, is_strict: bool
    ) -> tuple[Status, float]:
        """Return the status of `group` given the labels, and its mean change of the error."""
        errors = self._compute_errors(group, rng, is_coarse=True)
        self._errors_by_group[group] = errors
        change = _ErrorChange.from_errors(errors, self._baseline_errors)
        is_decisive = change.is_above(n_standard_errors=_DECISIVE_STANDARD_ERRORS)
        if is_decisive or self._has_degraded_class(errors):
            self.decisive_vetoes.add(group)
            return "vetoed", change.mean
        if change.is_above(n_standard_errors=1):
            return "vetoed", change.mean
        if is_strict and change.is_above(n_standard_errors=-1):
            return "undecided", change.mean
        if self._may_degrade_rare_class(errors):
            return "undecided", change.mean
        return "accepted", change.mean

    def _compute_errors(
        self, group: GroupAction, rng: np.random.Generator, *, is_coarse: bool
    ) -> np.ndarray:
        """Return each labelled sample's leave-one-out error after averaging over a group.

        Args:
            group: The group to average over.
            rng: Draws the group elements.
            is_coarse: Whether an expensive group uses only a few elements per sample.
        """
        n_samples = len(self._labeled_samples.X)
        max_elements = _N_LABEL_TEST_STATES // n_samples
        if _is_expensive(group):
            if is_coarse:
                max_elements = _N_COARSE_LABEL_TEST_ELEMENTS
            else:
                max_elements = min(max_elements, _N_LABEL_TEST_STATES // N_LABELED_SAMPLES)
        elements = group.sample_elements(n_samples, max_elements, rng)
        n_elements = elements.shape[1]
        states = self._labeled_samples.encode_orbits(group, elements)
        kernel = compute_orbit_kernel(states, np.full(n_elements, 1 / n_elements))
        return compute_leave_one_out_errors(kernel, self._classes, is_balanced=self._is_stratified)

    def _has_degraded_class(self, errors: np.ndarray) -> bool:
        """Return whether the `errors` of a single class are significantly above the baseline.

        With three or more classes, gains in the others can mask a loss in one.
        """
        n_classes = len(self._classes)
        if n_classes < 3 or not self._is_stratified:
            return False
        for indices in self._classes:
            if len(indices) < 3:
                continue
            change = _ErrorChange.from_errors(errors[indices], self._baseline_errors[indices])
            sample_weight = len(self._labeled_samples.X) / n_classes / len(indices)
            t_quantile = stats.t.isf(VETO_LEVEL / n_classes, len(indices) - 1)
            limit = max(t_quantile * change.standard_error, _MIN_CLASS_ERROR_CHANGE * sample_weight)
            if change.mean > limit:
                return True
        return False

    def _may_degrade_rare_class(self, errors: np.ndarray) -> bool:
        """Return whether a class is too small for a significance test, and its error may rise."""
        largest_class_size = max(map(len, self._classes))
        size_limit = min(_MIN_TESTABLE_CLASS_SIZE, largest_class_size / _RARE_CLASS_FACTOR)
        rare_classes = [indices for indices in self._classes if len(indices) < size_limit]
        if not self._is_stratified or not rare_classes:
            return False
        differences = errors - self._baseline_errors
        if len(self._classes) == 2 and len(rare_classes[0]) < _MIN_CONFIRMING_CLASS_SIZE:
            return bool(abs(differences).max() > _ROUNDING_TOLERANCE)
        return any(differences[indices].mean() > _ROUNDING_TOLERANCE for indices in rare_classes)

    def _is_inferior(self, group: GroupAction, best_errors: np.ndarray) -> bool:
        """Return whether the errors of `group` exceed `best_errors` by two standard errors."""
        change = _ErrorChange.from_errors(self._errors_by_group[group], best_errors)
        if _is_expensive(group) and change.is_above(n_standard_errors=2):
            # The difference may be only the sampling noise of a few elements, so repeat with more.
            rng = np.random.default_rng(self._seed)
            errors = self._compute_errors(group, rng, is_coarse=False)
            release_element_table(group)
            change = _ErrorChange.from_errors(errors, best_errors)
        return change.is_above(n_standard_errors=2)

    @cached_property
    def _baseline_errors(self) -> np.ndarray:
        """Each labelled sample's leave-one-out error without a group."""
        states = self._labeled_samples.compute_states(self._labeled_samples.X)
        kernel = states.compute_overlaps(states)
        return compute_leave_one_out_errors(kernel, self._classes, is_balanced=self._is_stratified)


def release_element_table(group: GroupAction) -> None:
    """Free the cached random elements of a scored group, which take up to 64 MiB."""
    if isinstance(group, SignedAction) and not group.is_complete:
        del group.table


def _is_expensive(group: GroupAction) -> bool:
    """Return whether `group` has only random elements, and acts on many features."""
    return not group.is_complete and math.prod(group.shape) > _MAX_CHEAP_FEATURES


def estimate_group_asymmetry(
    group: GroupAction, samples: EncodableSamples, rng: np.random.Generator
) -> Asymmetry:
    """Estimate the mean of D = rho(x) - mean_g rho(g x).

    Args:
        group: The group of the elements g.
        samples: The samples x.
        rng: Draws the elements, if the group is too large to use all of them.
    """
    n_samples = len(samples.X)
    max_elements = _N_RATIO_ELEMENTS
    if _is_expensive(group):
        max_elements = _N_COARSE_RATIO_ELEMENTS
    elements = group.sample_elements(n_samples, max_elements, rng)
    n_elements = elements.shape[1]
    weights = np.full(n_elements, -1 / n_elements)
    if n_elements == len(group):
        weights[0] += 1  # Element 0 is the identity.
    else:
        elements = np.column_stack([np.zeros(n_samples, int), elements])
        weights = np.r_[1, weights]
    kernel = compute_orbit_kernel(samples.encode_orbits(group, elements), weights)
    if n_elements < len(group):
        # Random elements are independent between samples, so they bias only the diagonal.
        kernel[np.diag_indices(n_samples)] /= 1 + 1 / n_elements
    return Asymmetry.from_kernel(kernel, n_samples)


def compute_state_variance(samples: EncodableSamples) -> float:
    """Return the mean squared distance of the densities from their mean, at least 1e-12."""
    states = samples.compute_states(samples.X)
    overlaps = states.compute_overlaps(states)
    variance = float(overlaps.diagonal().mean() - overlaps.mean())
    return max(variance, 1e-12)
