"""Parse the `symmetry=` option."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import convert_to_numpy
from .._core.types import Operator
from .discovery import Discoveries
from .explicit import is_pauli_string
from .features import GroupLike, is_group
from .named import GROUP_NAMES
from .symmetry import Symmetry

type SymmetryLike = GroupLike | Symmetry | Operator | ArrayLike | Sequence["SymmetryLike"]
"""The type of the `symmetry=` option."""

type Derivation = str | tuple[str | None, ...] | None
"""How S is derived from rho_in: one name, a name per entry, or None if any entry is explicit."""

DERIVATIONS = ("spectral", "product", "local", "discover")
ENFORCEMENTS = ("unitary", "outputs", "twirl", "augment")


@dataclass(frozen=True, eq=False)
class SymmetrySpec:
    """A parsed `symmetry=` option, independent of any data. `parse_symmetry` builds it.

    Attributes:
        value: The option as the user passed it.
        entries: Its entries, with nested lists flattened.
        derivations: For each entry, its name in `DERIVATIONS` or None.
        group_count: The number of entries that are feature groups.

    Examples:
        >>> spec = parse_symmetry(["XX", "local"])
        >>> spec.derivations, spec.needs_data, spec.has_feature_group
        ((None, 'local'), True, False)
    """

    value: SymmetryLike
    entries: tuple[Any, ...]
    derivations: tuple[str | None, ...]
    group_count: int

    @property
    def has_feature_group(self) -> bool:
        """Whether any entry is a feature group."""
        return self.group_count > 0

    @property
    def is_single_group(self) -> bool:
        """Whether the option is one feature group, and not a list."""
        return self.has_feature_group and not isinstance(self.value, list | tuple)

    @property
    def needs_data(self) -> bool:
        """Whether any entry is derived from rho_in."""
        return any(self.derivations)

    @property
    def is_derived(self) -> bool:
        """Whether every entry is derived from rho_in."""
        return all(self.derivations)

    @property
    def is_stated_on_wires(self) -> bool:
        """Whether it specifies operators on wires, whose meaning depends on the encoding."""
        return not self.is_derived and not self.has_feature_group

    @property
    def is_spectral(self) -> bool:
        """Whether its only entry is the spectral S."""
        return self.derivations == ("spectral",)

    @property
    def is_discovery(self) -> bool:
        """Whether the option is exactly `"discover"`."""
        return isinstance(self.value, str) and self.value == "discover"

    @property
    def uses_labels(self) -> bool:
        """Whether any entry is discovered, which labels can veto."""
        return "discover" in self.derivations

    @property
    def derivation(self) -> Derivation:
        """A value that is equal for options that derive the same S from the same data."""
        if not self.is_derived:
            return None
        if len(self.derivations) == 1:
            return self.derivations[0]
        return self.derivations


def parse_symmetry(symmetry: SymmetryLike) -> SymmetrySpec:
    """Validate a `symmetry=` option, and classify each of its entries."""
    entries = tuple(_flatten_entries(symmetry))
    derivations = tuple(map(_get_derivation, entries))
    group_count = sum(map(is_group, entries))
    return SymmetrySpec(symmetry, entries, derivations, group_count)


def _get_derivation(entry: object) -> str | None:
    if isinstance(entry, str) and entry in DERIVATIONS:
        return entry
    return None


def _flatten_entries(symmetry: SymmetryLike) -> list[Any]:
    """Flatten nested lists. A nested list of numbers is one matrix."""
    symmetry = convert_to_numpy(symmetry)
    if is_group(symmetry) or is_pauli_string(symmetry):
        return [symmetry]
    if isinstance(symmetry, str) and symmetry not in DERIVATIONS:
        valid_names = ", ".join(map(repr, DERIVATIONS + GROUP_NAMES))
        raise ValueError(
            f"`symmetry` is {symmetry!r}. Pass one of {valid_names}, a `FeatureGroup`, a Pauli "
            "string, a `Symmetry`, a unitary matrix, a PennyLane operator or a list of these."
        )
    if isinstance(symmetry, np.ndarray) and symmetry.ndim == 3:
        return list(symmetry)
    if isinstance(symmetry, Discoveries) or not isinstance(symmetry, list | tuple):
        return [symmetry]
    if not symmetry:
        raise ValueError(
            "`symmetry` is an empty list. Pass a symmetry, or train without a penalty."
        )
    if isinstance(symmetry[0], Number):
        raise ValueError(
            "`symmetry` is a list of numbers. Pass a unitary matrix, or `FeatureGroup([indices])` "
            "for a permutation of the features."
        )
    if _is_matrix_row(symmetry[0]):
        return [np.asarray(symmetry)]
    return [entry for item in symmetry for entry in _flatten_entries(item)]


def _is_matrix_row(value: object) -> bool:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) == 0:
        return False
    return np.isscalar(value[0]) and not isinstance(value[0], str)
