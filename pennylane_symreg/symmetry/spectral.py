"""Symmetries from the eigenbasis of rho_in, or of its marginals."""

from collections.abc import Hashable, Iterable

import numpy as np
import scipy.linalg

from .._core.types import WireOrder
from .._core.validation import check_memory_limit, validate_choice, validate_integer
from ..density import Density, convert_to_density
from ..density.density import DensityLike, find_equal_runs
from .factor import ZERO_TOLERANCE, Eigenbasis, Factor, diagonalize_unitary
from .symmetry import Symmetry


def spectral_symmetry(density: DensityLike, *, seed: int = 0, blocks: str = "phases") -> Symmetry:
    """Return S = V diag(exp(i phi)) V^dagger, where V diagonalises rho_in.

    S commutes with rho_in, and depends on rho_in and the seed alone. Eigenvalues are sorted in
    descending order, and count as equal when their gap is below 1e-10. Inside an eigenspace the
    basis diagonalises diag(sqrt(1), ..., sqrt(2^n)), in ascending order. The phases are
    `2 pi default_rng(seed).random(2**n)`, but a one-wire S has eigenvalues 1 and -1.
    It takes O(8^n) time and O(4^n) memory, on at most 13 wires.

    Args:
        density: A `Density` or a density matrix.
        seed: The seed of the phases.
        blocks: `"phases"`, or `"haar"` for a Haar-random unitary on each eigenspace.

    Examples:
        >>> rho = [[0.5, 0.25], [0.25, 0.5]]
        >>> symmetry = spectral_symmetry(rho)
        >>> np.allclose(symmetry.matrix(), [[0, 1], [1, 0]]), symmetry.mismatch(rho) < 1e-12
        (True, True)
    """
    validate_choice(blocks, "blocks", ("phases", "haar"))
    seed = validate_integer(seed, "seed", minimum=0)
    wire_labels = _get_wire_labels(density)
    density = convert_to_density(density)
    _check_width(density.n_wires)
    spectrum, eigenvectors = density.compute_eigenbasis()
    eigenbasis = _build_commuting_unitary(spectrum, eigenvectors, seed, blocks)
    factor = Factor(range(density.n_wires), eigenbasis)
    return Symmetry("spectral", "spectral", density.n_wires, (factor,), wires=wire_labels)


def product_symmetry(density: DensityLike) -> Symmetry:
    """Return the tensor product of the spectral symmetries of the one-wire marginals.

    It commutes with rho_in when that is a product (Eq. 9). Otherwise `.mismatch(density)` measures
    the deviation. It never forms rho_in, and takes O(n) time per sample of a product encoding.

    Examples:
        >>> product_symmetry(np.diag([0.4, 0.3, 0.2, 0.1])).matrix().diagonal().tolist()
        [1.0, -1.0, -1.0, 1.0]
    """
    factors = tuple(symmetry.factors[0] for symmetry in local_symmetries(density))
    return Symmetry("product", "product", len(factors), factors, wires=_get_wire_labels(density))


def local_symmetries(
    density: DensityLike, *, groups: Iterable[WireOrder] | None = None, seed: int = 0
) -> tuple[Symmetry, ...]:
    """Return one generator per wire or group of wires: the spectral symmetry of its marginal.

    Args:
        density: A `Density` or a density matrix.
        groups: Lists of wires, which may overlap. The default is each wire alone.
        seed: The seed of the phases, for groups of several wires.

    Examples:
        >>> local_symmetries(np.eye(8) / 8, groups=[[0, 1], [2]])
        (Symmetry('local (0 1)', n_wires=3), Symmetry('local (2)', n_wires=3))
    """
    seed = validate_integer(seed, "seed", minimum=0)
    wire_labels = _get_wire_labels(density)
    density = convert_to_density(density)
    positions = {wire: position for position, wire in enumerate(density.wires)}
    if groups is None:
        groups = [[wire] for wire in density.wires]
    wire_groups = list(groups)
    for group in wire_groups:
        if not isinstance(group, Iterable) or not set(group) <= set(positions):
            raise ValueError(f"`groups` holds {group!r}. Pass lists of wires of {density.wires}.")
        _check_width(len(group))
    supports = [[positions[wire] for wire in group] for group in wire_groups]
    marginals = density.marginals(supports)
    generators = []
    for group, support, marginal in zip(wire_groups, supports, marginals, strict=True):
        spectrum, eigenvectors = np.linalg.eigh(marginal)  # In ascending order.
        descending_vectors = eigenvectors[:, ::-1].copy()
        eigenbasis = _build_commuting_unitary(spectrum[::-1], descending_vectors, seed, "phases")
        factor = Factor(support, eigenbasis)
        name = f"local ({' '.join(map(str, group))})"
        generators.append(Symmetry(name, "local", density.n_wires, (factor,), wires=wire_labels))
    return tuple(generators)


def _get_wire_labels(density: DensityLike) -> tuple[Hashable, ...] | None:
    """Return the wire labels of a `Density`, or None for a bare matrix."""
    if isinstance(density, Density):
        return density.wires
    return None


def _check_width(n_wires: int) -> None:
    remedy = "Use `symmetry='product'` or `symmetry='local'`."
    check_memory_limit(80 * 4**n_wires, f"A spectral symmetry on {n_wires} wires", remedy)


def _build_commuting_unitary(
    spectrum: np.ndarray, basis: np.ndarray, seed: int, blocks: str
) -> Eigenbasis:
    """Return the eigenbasis of a unitary S that commutes with rho.

    Args:
        spectrum: The eigenvalues of rho, in descending order.
        basis: The eigenvectors of rho, as columns. It is overwritten.
        seed: The seed of the phases, and of the Haar-random blocks.
        blocks: As in `spectral_symmetry`.
    """
    rng = np.random.default_rng(seed)
    eigenvalues = np.exp(2j * np.pi * rng.random(len(basis)))
    degenerate_runs = [run for run in find_equal_runs(spectrum) if run.stop - run.start > 1]
    for run in degenerate_runs:
        _canonicalize_basis(basis[:, run])
    if blocks == "haar" and degenerate_runs:
        basis = basis.astype(complex, copy=False)
        for run in degenerate_runs:
            haar_unitary = _sample_haar_unitary(run.stop - run.start, rng)
            eigenvalues[run], rotation = diagonalize_unitary(haar_unitary)
            basis[:, run] = basis[:, run] @ rotation
    if len(basis) == 2:
        eigenvalues = np.array([1.0, -1.0])
    return _simplify_eigenbasis(eigenvalues, basis)


def _canonicalize_basis(basis: np.ndarray) -> None:
    """Overwrite the orthonormal columns of `basis` with a basis that depends only on their span."""
    dimension, n_vectors = basis.shape
    if n_vectors == dimension:
        basis[:] = np.eye(dimension)
        return
    indices = np.arange(1.0, dimension + 1)[:, None]
    # This is diag(sqrt(indices)) restricted to the span. The transposed product is in the solver's
    # memory order, which saves a copy.
    tie_breaker = (basis.T @ (np.sqrt(indices) * basis.conj())).T
    eigenvalues, rotation = scipy.linalg.eigh(tie_breaker, overwrite_a=True, driver="evd")
    basis[:] = basis @ rotation
    # Gram-Schmidt on the projections of fixed vectors determines remaining ties and all phases.
    for run in find_equal_runs(eigenvalues):
        tied_vectors = basis[:, run]
        fixed_vectors = np.cos(indices**1.5 * np.arange(1, tied_vectors.shape[1] + 1))
        overlaps = tied_vectors.conj().T @ fixed_vectors
        tied_vectors[:] = tied_vectors @ _orthonormalize_columns(overlaps)


def _sample_haar_unitary(dimension: int, rng: np.random.Generator) -> np.ndarray:
    real, imaginary = rng.normal(size=(2, dimension, dimension))
    return _orthonormalize_columns(real + 1j * imaginary)


def _orthonormalize_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the result of Gram-Schmidt, which is QR with a positive diagonal in R."""
    q, r = np.linalg.qr(matrix)
    return q * np.where(r.diagonal() == 0, 1, np.sign(r.diagonal()))


def _simplify_eigenbasis(eigenvalues: np.ndarray, basis: np.ndarray) -> Eigenbasis:
    """Return `eigenvalues` as a diagonal if `basis` only permutes the computational basis."""
    is_nonzero = np.abs(basis) > ZERO_TOLERANCE
    if np.count_nonzero(is_nonzero) == len(basis):
        return eigenvalues[is_nonzero.argmax(axis=1)], None
    return eigenvalues, basis
