"""Random controls that have the structure of a symmetry, but no relation to the data."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import unitary_group

from ..symmetry import Symmetry
from ..symmetry.action import GroupAction
from ..symmetry.factor import Factor

_MAX_SHUFFLE_ATTEMPTS = 20


def unrelated_symmetry(symmetry: Symmetry, *, seed: int | Sequence[int] = 0) -> Symmetry:
    """Return an S with the same eigenvalues and wires as `symmetry`, but random eigenvectors.

    Each tensor factor gets its own Haar-random basis, so a local or product S costs no more than
    before. A permutation counts as one factor on the wires that it permutes.

    Args:
        symmetry: The S whose spectrum is preserved.
        seed: Seeds the eigenvectors.

    Examples:
        >>> from pennylane_symreg.symmetry import pauli_symmetry
        >>> unrelated_symmetry(pauli_symmetry("IXX")).support
        (1, 2)
    """
    rng = np.random.default_rng(seed)
    if symmetry.order is not None and symmetry.support:
        eigenvalues, _ = symmetry.restricted().get_eigenbasis()
        spectra = [(symmetry.support, eigenvalues)]
    else:
        spectra = [(factor.positions, factor.eigenbasis[0]) for factor in symmetry.factors]

    factors = []
    for positions, eigenvalues in spectra:
        eigenvectors = unitary_group.rvs(len(eigenvalues), random_state=rng)
        factors.append(Factor(positions, (eigenvalues, eigenvectors)))
    return replace(
        symmetry,
        name=f"unrelated to {symmetry.name}",
        kind="matrix",
        factors=tuple(factors),
        order=None,
        evidence=None,
    )


def unrelated_group(group: GroupAction, *, seed: int | Sequence[int] = 0) -> GroupAction | None:
    """Return the same group on shuffled features, or None if every shuffle gives `group` again.

    Args:
        group: A fitted model's `group_`, or `FeatureGroup.on(X)`.
        seed: Seeds the shuffle.

    Examples:
        >>> from pennylane_symreg import FeatureGroup
        >>> unrelated_group(FeatureGroup("rotations").on(np.zeros((1, 3, 3))))
        <Group 'unrelated to rotations' of 4 elements, on samples of shape (3, 3)>
    """
    rng = np.random.default_rng(seed)
    feature_count = math.prod(group.shape)
    for _ in range(_MAX_SHUFFLE_ATTEMPTS):
        shuffled_group = group.conjugate_by_permutation(rng.permutation(feature_count))
        if shuffled_group is not None:
            shuffled_group.name = f"unrelated to {group.name}"
            return shuffled_group
    return None
