"""Generators and membership tests for permutation groups that are too large to list."""

from collections.abc import Iterable, Sequence

import numpy as np

from .symmetry import Symmetry

type Permutation = tuple[int, ...]
"""The image of each point."""

# How conjugation by each Pauli permutes the four points +X, -X, +Z and -Z of one wire.
_PAULI_PERMUTATIONS = {"I": (0, 1, 2, 3), "X": (0, 1, 3, 2), "Y": (1, 0, 3, 2), "Z": (1, 0, 2, 3)}


def find_generators(symmetries: Iterable[Symmetry]) -> tuple[Symmetry, ...]:
    """Return those of `symmetries` that are not products of earlier ones, up to a phase.

    A symmetry that is neither a permutation nor a Pauli string is always included.

    Examples:
        >>> from pennylane_symreg.symmetry import pauli_symmetry, permutation_symmetry
        >>> symmetries = [pauli_symmetry("XI"), permutation_symmetry([1, 0]), pauli_symmetry("XX")]
        >>> [symmetry.name for symmetry in find_generators(symmetries)]
        ['XI', 'swap (0 1)']
    """
    group = _StabilizerChain()
    generators = []
    for symmetry in symmetries:
        permutation = _convert_to_permutation(symmetry)
        if permutation is None or group.add_generator(permutation):
            generators.append(symmetry)
    return tuple(generators)


def are_group_members(
    permutations: Iterable[Sequence[int]], *, generators: Iterable[Sequence[int]]
) -> bool:
    """Return whether all `permutations` are products of `generators`."""
    group = _StabilizerChain()
    for generator in generators:
        group.add_generator(tuple(generator))
    return all(tuple(permutation) in group for permutation in permutations)


class _StabilizerChain:
    """A permutation group as a chain of stabilisers (Schreier-Sims, in Knuth's form).

    It tests membership without listing the elements, of which 12 wires can have 12! * 4^12.
    """

    def __init__(self) -> None:
        self._generators: list[Permutation] = []
        self._base_point = 0
        # For each point in the orbit of the base point, an element that maps it to the base point.
        self._inverses: dict[int, Permutation] = {}
        self._stabilizer: _StabilizerChain | None = None  # None for the trivial group.

    def __contains__(self, element: Permutation) -> bool:
        if self._stabilizer is None:
            return element == tuple(range(len(element)))
        inverse = self._inverses.get(element[self._base_point])
        return inverse is not None and _compose_permutations(element, inverse) in self._stabilizer

    def add_generator(self, element: Permutation) -> bool:
        """Extend the group by `element`, and return whether the group grew."""
        if element in self:
            return False
        if self._stabilizer is None:
            self._base_point = next(point for point, image in enumerate(element) if point != image)
            self._inverses = {self._base_point: tuple(range(len(element)))}
            self._stabilizer = _StabilizerChain()
        self._generators.append(element)
        pending = [
            _compose_permutations(_invert_permutation(inverse), element)
            for inverse in self._inverses.values()
        ]
        while pending:
            product = pending.pop()
            image = product[self._base_point]
            if image in self._inverses:
                schreier_generator = _compose_permutations(product, self._inverses[image])
                self._stabilizer.add_generator(schreier_generator)
            else:
                self._inverses[image] = _invert_permutation(product)
                for generator in self._generators:
                    pending.append(_compose_permutations(product, generator))
        return True


def _convert_to_permutation(symmetry: Symmetry) -> Permutation | None:
    """Return how conjugation by S permutes +X, -X, +Z and -Z of all wires, or None."""
    if symmetry.order is not None:
        targets = np.argsort(symmetry.order).tolist()
        return tuple(4 * target + point for target in targets for point in range(4))
    if symmetry.kind != "pauli":
        return None
    return tuple(
        4 * position + point
        for position, letter in enumerate(symmetry.name)
        for point in _PAULI_PERMUTATIONS[letter]
    )


def _compose_permutations(first: Permutation, second: Permutation) -> Permutation:
    """Return the permutation that applies `first`, then `second`."""
    return tuple(map(second.__getitem__, first))


def _invert_permutation(permutation: Permutation) -> Permutation:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
