"""Select the candidate groups, and rank them by their evidence."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..._core.samples import find_spatial_axes
from ..action import GroupAction
from ..features import FeatureGroup
from ..named import list_candidate_names
from ..representations import EncodableSamples, find_feature_group
from ..stabilizer_chain import find_generators
from ..subgroups import find_subgroups
from ..symmetry import Symmetry
from .groups import GroupEvidence, GroupScorer, release_element_table
from .sampling import ClassIndices

_MAX_OPERATORS = 24  # The number of accepted operators that are tried as generators.


def rank_groups(
    samples: EncodableSamples, classes: ClassIndices, operators: Sequence[Symmetry], seed: int
) -> list[GroupEvidence]:
    """Score the named groups, and one group that accepted operators generate.

    Args:
        samples: The samples and their encoding.
        classes: The sample indices of each class.
        operators: The accepted operators, best first.
        seed: Seeds the labelled subsample and the random group elements.

    Returns:
        The evidence on each group. The best accepted group comes first.
    """
    scorer = GroupScorer(samples, classes, seed)
    table: list[GroupEvidence] = []
    for shape in _list_candidate_shapes(samples.X):
        table += _score_named_groups(scorer, samples.X, shape)
    n_named = len(table)
    generated = _find_generated_group(scorer, operators, samples)
    if generated is not None:
        table.append(generated)
    if _is_stored_group_missing(samples, table):
        # A resumed fit may have begun with a group that the unstratified test picked.
        unstratified_scorer = GroupScorer(samples, classes, seed, is_stratified=False)
        generated = _find_generated_group(unstratified_scorer, operators, samples)
        if generated is not None:
            table.append(replace(generated, status="undecided"))

    subgroups = find_subgroups([evidence.group for evidence in table])
    table = _inherit_refutations(table, subgroups, scorer.decisive_vetoes)
    table[:n_named] = scorer.veto_inferior_groups(table[:n_named])
    # The best group is chosen before subgroups inherit acceptance, so it has passed its own test.
    best_index = min(range(len(table)), key=lambda index: _get_rank_key(table[index]), default=None)
    table = _inherit_acceptance(table, subgroups)
    order = sorted(
        range(len(table)), key=lambda index: (index != best_index, _get_rank_key(table[index]))
    )
    return [table[index] for index in order]


def _get_rank_key(evidence: GroupEvidence) -> tuple[bool, float]:
    """Return a key that sorts accepted groups first, and then by descending movement."""
    return evidence.status != "accepted", -round(evidence.movement, 2)


def _list_candidate_shapes(X: np.ndarray) -> list[tuple[int, ...]]:
    """Return the shape of a sample, and that of each square image that a flat sample may be."""
    sample_shape = X.shape[1:]
    shapes = [sample_shape]
    if len(sample_shape) != 1:
        return shapes
    # Trailing constant features may be padding for an encoding.
    varying_features = np.flatnonzero((X[0] != X).any(axis=0))
    unpadded_size = int(varying_features.max(initial=0)) + 1
    for size in dict.fromkeys([sample_shape[0], unpadded_size]):
        side = math.isqrt(size)
        if side > 2 and side * side == size:
            shapes.append((side, side))
    return shapes


def _is_stored_group_missing(samples: EncodableSamples, table: list[GroupEvidence]) -> bool:
    """Return whether the fit on `samples` resumes with a group that is not in `table`."""
    is_stored = samples.is_stored
    if is_stored is None or is_stored(None):
        return False
    return not any(is_stored(evidence.group) for evidence in table)


def _inherit_refutations(
    table: list[GroupEvidence], subgroups: list[list[int]], decisive_vetoes: set[GroupAction]
) -> list[GroupEvidence]:
    """Give each group the status of any subgroup that is rejected or decisively vetoed.

    Args:
        table: The evidence on each group.
        subgroups: For each group, the indices in `table` of its subgroups.
        decisive_vetoes: The groups whose veto also applies to every supergroup.
    """
    updated_table = []
    for evidence, subgroup_indices in zip(table, subgroups, strict=True):
        if any(table[index].status == "rejected" for index in subgroup_indices):
            evidence = replace(evidence, status="rejected")
        elif any(table[index].group in decisive_vetoes for index in subgroup_indices):
            evidence = replace(evidence, status="vetoed")
        updated_table.append(evidence)
    return updated_table


def _inherit_acceptance(
    table: list[GroupEvidence], subgroups: list[list[int]]
) -> list[GroupEvidence]:
    """Accept the subgroups of accepted groups, and veto undecided supergroups of vetoed ones.

    Args:
        table: The evidence on each group.
        subgroups: For each group, the indices in `table` of its subgroups.
    """
    updated_table = list(table)
    for evidence, subgroup_indices in zip(table, subgroups, strict=True):
        if evidence.status == "accepted":
            for index in subgroup_indices:
                updated_table[index] = replace(table[index], status="accepted")
    for index, subgroup_indices in enumerate(subgroups):
        subgroup_statuses = [updated_table[subgroup].status for subgroup in subgroup_indices]
        if "vetoed" in subgroup_statuses and updated_table[index].status == "undecided":
            updated_table[index] = replace(updated_table[index], status="vetoed")
    return updated_table


def _score_named_groups(
    scorer: GroupScorer, X: np.ndarray, shape: tuple[int, ...]
) -> list[GroupEvidence]:
    """Score the named groups that apply to the samples `X` when they are read in `shape`."""
    evidence_by_name: dict[str, GroupEvidence] = {}

    def may_be_symmetry(name: str) -> bool:
        return name in evidence_by_name and evidence_by_name[name].status != "rejected"

    for name in list_candidate_names(shape):
        # A group can be a symmetry only if the subgroups that generate it are symmetries.
        if name.startswith("shifts+") and not all(map(may_be_symmetry, name.split("+", 1))):
            continue
        group = FeatureGroup(name, axes=find_spatial_axes(shape), shape=shape).on(X)
        if shape != X.shape[1:]:
            group.name = f"{name}, as {shape[0]} by {shape[1]} images"
        with suppress(ValueError):  # The encoding may reject the transformed samples.
            evidence_by_name[name] = scorer.score_group(group)
        release_element_table(group)
    return list(evidence_by_name.values())


def _find_generated_group(
    scorer: GroupScorer, operators: Sequence[Symmetry], samples: EncodableSamples
) -> GroupEvidence | None:
    """Build a group greedily, while its elements can be enumerated and its error does not rise.

    Args:
        scorer: Tests each intermediate group.
        operators: The candidate generators, best first.
        samples: The samples on which operators are converted to maps of the features.

    Returns:
        The evidence on the group, or None if no operator generates such a group.
    """

    def score_generators(generators: Sequence[Symmetry]) -> GroupEvidence | None:
        group = find_feature_group(generators, samples)
        if group is None or not group.is_complete:
            return None
        return scorer.score_group(group, is_strict=True)

    scored_operators = []
    for operator in operators[:_MAX_OPERATORS]:
        evidence = score_generators([operator])
        if evidence is not None:
            scored_operators.append((operator, evidence))
    if not scored_operators:
        return None
    scored_operators.sort(key=lambda pair: _get_error_key(pair[1]))

    best_operator, best_evidence = scored_operators[0]
    generators = [best_operator]
    for operator, operator_evidence in scored_operators[1:]:
        if operator_evidence.status != "accepted":
            continue
        extended_generators = [*generators, operator]
        if len(find_generators(extended_generators)) <= len(generators):
            continue  # The group already contains this operator.
        evidence = score_generators(extended_generators)
        if evidence is not None and _get_error_key(evidence) <= _get_error_key(best_evidence):
            generators = extended_generators
            best_evidence = evidence
    return best_evidence


def _get_error_key(evidence: GroupEvidence) -> tuple[bool, float]:
    """Return a key that sorts accepted groups first, and then by ascending error."""
    error_change = 0.0
    if evidence.error_change is not None:
        error_change = round(evidence.error_change, 9)
    return evidence.status != "accepted", error_change
