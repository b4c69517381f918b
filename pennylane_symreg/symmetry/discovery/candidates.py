"""Find the wire permutations, Pauli strings and named groups that leave the data unchanged."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arrays import convert_to_numpy
from ..._core.samples import join_samples
from ..._core.types import Operator, QuantumFunction, WireOrder
from ..._core.validation import check_memory_limit, validate_float, validate_integer
from ...circuits.capture.arguments import is_distribution
from ...density import Density, input_density
from ...density.build import encode_states, validate_columns
from ...density.states import States
from ..explicit import convert_to_symmetry, permutation_symmetry
from ..representations import EncodableSamples
from ..symmetry import Symmetry, list_standard_orders
from .operators import OperatorScorer
from .ranking import rank_groups
from .results import Discoveries
from .sampling import group_by_class

type Candidate = Sequence[int] | str | Operator | ArrayLike | Symmetry
"""A wire order as in `qp.Permute`, a Pauli string, an operator, a matrix or a symmetry."""


def discover_symmetries(
    encoding: QuantumFunction,
    X: Any,
    y: ArrayLike | None = None,
    *,
    X_unlabeled: Any = None,
    candidates: Iterable[Candidate] = (),
    tolerance: float | None = None,
    n_paulis: int = 32,
    wires: Iterable[Hashable] | None = None,
    seed: int = 0,
) -> Discoveries:
    """Find the symmetries of the encoded samples: single operators, and whole groups.

    A candidate changes each sample's density by some D. It is accepted when a 95% upper bound on
    the squared norm of the mean D is below 0.05 of one sample's squared change, or when it changes
    no sample. A single operator is also accepted when such a bound on its mismatch,
    ||S rho S^dagger - rho||_F / ||rho||_F, is below 0.2. A candidate is rejected when the lower
    bounds are above these limits, and is otherwise undecided. Labels can veto it.

    It takes O(n^2 4^n) time beyond that of rho_in, and O(4^n) memory, on at most 13 wires.

    Args:
        encoding: As in `input_density`.
        X: Samples, or distributions if there are no labels.
        y: The class of each sample of `X`.
        X_unlabeled: Additional samples, which contribute to rho_in.
        candidates: Additional operators to test: orders as in `qp.Permute`, Pauli strings,
            operators, matrices or symmetries. All swaps, shifts and reflections of the wires are
            always tested.
        tolerance: If given, single operators are tested only against this limit on their mismatch.
        n_paulis: The number of best Pauli strings to list. All 4^n are scored, and generators of
            all whose mismatch is within the limit are listed too.
        wires: The wire order.
        seed: Seeds the tests on the labels, and any random elements of a group.

    Returns:
        A list of operators without the identity, in ascending order of mismatch. With labels, the
        accepted operators come first, and the mismatch with the class densities counts too. Its
        `group` is the best whole group, and `groups` has the evidence on each group.

    Examples:
        >>> import pennylane as qp
        >>> X = np.random.default_rng(0).uniform([0, 0, 0], [1, 1, 2], size=(2000, 3))
        >>> result = discover_symmetries(lambda x: qp.AngleEmbedding(x + 0.5, range(3), "Y"), X)
        >>> result[0].name, result[0].status
        ('swap (0 1)', 'accepted')
    """
    if y is not None:
        _validate_label_count(X, y)
    if isinstance(X, Iterator):
        X = list(X)
    if X_unlabeled is not None:
        X = _append_unlabeled_samples(X, X_unlabeled)
    density = input_density(encoding, X, wires=wires, seed=seed)
    samples = create_encodable_samples(encoding, X, density.wires)
    return discover_from_density(
        density,
        y,
        samples,
        candidates=candidates,
        tolerance=tolerance,
        n_paulis=n_paulis,
        seed=seed,
    )


def create_encodable_samples(
    encoding: QuantumFunction, data: Any, wires: WireOrder
) -> EncodableSamples | None:
    """Pair a copy of the samples with their encoding, so that a group can act on them.

    Args:
        encoding: As in `input_density`.
        data: As in `input_density`.
        wires: The wire order of the states.

    Returns:
        None if `data` is a distribution or has several arguments.
    """
    is_named = isinstance(data, Mapping)
    if not is_named:
        data = {"x": data}
    if len(data) != 1 or any(map(is_distribution, data.values())):
        return None
    ((name, X),) = validate_columns(data).items()

    def encode_batch(batch: np.ndarray) -> States:
        if is_named:
            return encode_states(encoding, {name: batch}, wires)
        return encode_states(encoding, batch, wires)

    return EncodableSamples(X.copy(), encode_batch)


def discover_from_density(
    density: Density,
    labels: ArrayLike | None = None,
    samples: EncodableSamples | None = None,
    *,
    candidates: Iterable[Candidate] = (),
    tolerance: float | None = None,
    n_paulis: int = 32,
    seed: int = 0,
) -> Discoveries:
    """Run `discover_symmetries` on an existing rho_in.

    Args:
        density: rho_in.
        labels: The classes of the first samples of `density`.
        samples: The samples of `density`. Whole groups are scored only if they are given.
        candidates: As in `discover_symmetries`.
        tolerance: As in `discover_symmetries`.
        n_paulis: As in `discover_symmetries`.
        seed: As in `discover_symmetries`.
    """
    if tolerance is not None:
        tolerance = validate_float(tolerance, "tolerance", positive=True)
    n_paulis = validate_integer(n_paulis, "n_paulis", minimum=0)
    check_memory_limit(
        96 * 4**density.n_wires,
        f"Discovery on {density.n_wires} wires",
        "Use `symmetry='local'`, or check a symmetry of your own with its `.mismatch(density)`.",
    )
    if isinstance(candidates, str | Symmetry | Operator):
        candidates = [candidates]  # Iterating over an operator product would yield its factors.
    user_symmetries = [_convert_candidate(candidate, density.wires) for candidate in candidates]
    seed = validate_integer(seed, "seed", minimum=0)
    classes = group_by_class(labels, density)

    scorer = OperatorScorer(density, classes, tolerance, seed)
    permutations = map(permutation_symmetry, list_standard_orders(density.n_wires))
    paulis = scorer.find_best_paulis(n_paulis)
    symmetries = _remove_duplicates([*permutations, *paulis, *user_symmetries])
    scored_symmetries = [
        scorer.attach_evidence(symmetry) for symmetry in symmetries if not symmetry.is_trivial
    ]
    discoveries = Discoveries(sorted(scored_symmetries, key=_get_rank_key))
    if samples is None:
        return discoveries
    rank = partial(rank_groups, samples, classes, discoveries.accepted, seed)
    return Discoveries(discoveries, rank)


def _validate_label_count(X: Any, y: ArrayLike) -> None:
    if isinstance(X, Mapping):
        X = next(iter(X.values()), ())
    if is_distribution(X) or np.shape(y)[:1] != np.shape(X)[:1]:
        raise ValueError(
            f"`y` has shape {np.shape(y)}, but it needs one class for each sample of `X`. "
            "Pass samples without a label as `X_unlabeled`, and distributions without `y`."
        )


def _append_unlabeled_samples(X: Any, X_unlabeled: Any) -> np.ndarray | dict[str, Any]:
    if isinstance(X, Mapping):
        return {name: _append_unlabeled_samples(X[name], X_unlabeled[name]) for name in X}
    if hasattr(X, "columns") and hasattr(X_unlabeled, "columns"):
        columns = list(X.columns)
        unlabeled_columns = list(X_unlabeled.columns)
        if unlabeled_columns != columns:
            raise ValueError(
                "`X_unlabeled` has other columns than `X`. Pass `X_unlabeled[X.columns]`."
            )
    X = np.asarray(convert_to_numpy(X))
    X_unlabeled = np.asarray(convert_to_numpy(X_unlabeled))
    return join_samples(X, X_unlabeled, "X_unlabeled")


def _convert_candidate(candidate: Any, wires: WireOrder) -> Symmetry:
    if isinstance(candidate, Integral):
        raise ValueError(
            f"`candidates` contains the number {candidate}. Pass a list of orders, such as "
            "[[1, 0, 2]]."
        )
    if isinstance(candidate, list | tuple | range | np.ndarray) and np.ndim(candidate) == 1:
        candidate = permutation_symmetry(list(candidate))
    return convert_to_symmetry(candidate, wires)


def _remove_duplicates(symmetries: list[Symmetry]) -> list[Symmetry]:
    """Deduplicate Pauli strings and permutations by name, and other symmetries by identity."""
    symmetries_by_key: dict[str | int, Symmetry] = {}
    for symmetry in symmetries:
        if symmetry.kind in ("pauli", "permutation"):
            symmetries_by_key[symmetry.name] = symmetry
        else:
            symmetries_by_key[id(symmetry)] = symmetry
    return list(symmetries_by_key.values())


def _get_rank_key(symmetry: Symmetry) -> tuple[bool, float, int]:
    """Return a key that sorts by acceptance if there are labels, then by mismatch and support."""
    evidence = symmetry.evidence
    assert evidence is not None
    is_ranked_last = False
    mismatch = evidence.mismatch
    if evidence.class_mismatch is not None:
        is_ranked_last = evidence.status != "accepted"
        mismatch += evidence.class_mismatch
    return is_ranked_last, round(mismatch, 6), len(symmetry.support)
