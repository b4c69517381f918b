"""Ground states of a spin chain, as samples that are quantum states."""

import numpy as np
from scipy.sparse import csr_array, diags_array, sparray
from scipy.sparse.linalg import eigsh

from .._core.validation import check_memory_limit, validate_array, validate_integer

_MAX_WIRES = 16


def make_ising_chain(
    n_samples: int = 100,
    *,
    n_wires: int = 8,
    field_range: tuple[float, float] = (0.0, 2.0),
    seed: int | None = 0,
    return_fields: bool = False,
) -> tuple[np.ndarray, ...]:
    r"""Draw ground states of the transverse-field Ising ring, labelled by their phase.

    The Hamiltonian is $H = -\sum_j Z_j Z_{j+1} - h \sum_j X_j$. The infinite chain is ordered for
    $h < 1$ and disordered for $h \ge 1$. Each state is the ground state that is invariant under
    a flip of all spins.

    Args:
        n_samples: Number of states.
        n_wires: Number of spins, from 2 to 16.
        field_range: The field $h$ is uniform between these two values, which are at least 0.
        seed: Seed of the fields.
        return_fields: Whether to return each state's $h$ too.

    Returns:
        `X`, complex with shape `(n_samples, 2**n_wires)`, and `y`, which is `"ordered"` or
        `"disordered"`. The imaginary parts are 0.

    Examples:
        >>> X, y = make_ising_chain(3, n_wires=4)
        >>> X.shape, y.tolist()
        ((3, 16), ['disordered', 'ordered', 'ordered'])
    """
    n_wires = validate_integer(n_wires, "n_wires", minimum=2, limit=_MAX_WIRES)
    bounds = validate_array(field_range, "field_range")
    n_samples = validate_integer(n_samples, "n_samples")
    dimension = 2**n_wires
    check_memory_limit(16 * dimension * n_samples, "The states", "Lower `n_samples` or `n_wires`.")
    if bounds.shape != (2,) or not 0 <= bounds[0] <= bounds[1]:
        raise ValueError(
            f"`field_range` is {field_range!r}. Pass (low, high) with 0 <= low <= high."
        )
    fields = np.random.default_rng(seed).uniform(bounds[0], bounds[1], n_samples)

    coupling_term, field_term = _build_even_sector_terms(n_wires)
    X = np.empty((n_samples, dimension), complex)
    for state, field in zip(X, fields, strict=True):
        negated_hamiltonian = coupling_term + field * field_term
        _, eigenvectors = eigsh(negated_hamiltonian, k=1, which="LA", v0=np.ones(dimension // 2))
        first_half = eigenvectors[:, 0]
        amplitudes = np.concatenate([first_half, first_half[::-1]])
        state[:] = np.abs(amplitudes) / np.sqrt(2)  # `abs` fixes the solver's arbitrary sign.
    y = np.where(fields < 1, "ordered", "disordered")
    if return_fields:
        return X, y, fields
    return X, y


def _build_even_sector_terms(n_wires: int) -> tuple[sparray, sparray]:
    """Return sum_j Z_j Z_{j+1} and sum_j X_j on the states that are even under a global spin flip.

    The first half of the amplitudes determines such a state, so both matrices have the dimension
    `2**(n_wires - 1)`. In this sector the ground state is unique.
    """
    dimension = 2**n_wires
    basis_states = np.arange(dimension // 2)[:, None]
    wire_masks = 1 << np.arange(n_wires)
    spins = np.where(basis_states & wire_masks, -1.0, 1.0)
    neighbour_products = spins * np.roll(spins, 1, axis=1)
    coupling_term = diags_array(neighbour_products.sum(axis=1))

    flipped_states = basis_states ^ wire_masks
    # A basis state in the second half is represented by its complement.
    column_indices = np.minimum(flipped_states, dimension - 1 - flipped_states).ravel()
    row_indices = basis_states.repeat(n_wires)
    field_term = csr_array((np.ones(column_indices.size), (row_indices, column_indices)))
    return coupling_term, field_term
