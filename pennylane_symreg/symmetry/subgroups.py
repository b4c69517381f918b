"""Find which of discovery's candidate groups contain each other."""

from collections.abc import Sequence

from .action import GroupAction, SignedAction
from .signed_map import SignedMap


def find_subgroups(groups: Sequence[GroupAction]) -> list[list[int]]:
    """Return, for each of `groups`, the indices of the groups that it provably contains.

    A group that is too large to list provably contains its generators, and whatever the other
    `groups` generate from those.
    """
    # The generators of all groups are numbered consecutively.
    generators: list[tuple[SignedMap, bool]] = []
    generating_sets: list[set[int]] = []
    for group in groups:
        start = len(generators)
        generators += [(generator, group.on_features) for generator in group.maps]
        generating_sets.append(set(range(start, len(generators))))

    member_sets: list[set[int]] = [set() for _ in groups]
    for index, (generator, on_features) in enumerate(generators):
        for group, members in zip(groups, member_sets, strict=True):
            assert isinstance(group, SignedAction)
            if group.on_features == on_features and group.has_element(generator):
                members.add(index)

    # A group that contains the generators of another group contains all its members.
    for members in member_sets:
        for _ in groups:  # No chain of subgroups is longer.
            for generating_set, other_members in zip(generating_sets, member_sets, strict=True):
                if generating_set <= members:
                    members.update(other_members)
    return [
        [index for index, generating_set in enumerate(generating_sets) if generating_set <= members]
        for members in member_sets
    ]
