"""Seeded classification tasks for angle encoding."""

import numpy as np

from .._core.arrays import split_range
from .._core.validation import validate_array, validate_integer
from ..circuits import Encoding
from ..errors import TooLargeError
from ..simulator import encode_samples

_MAX_WIRES = 12
_N_EVOLUTIONS = 5 * 2  # The paper's L times K.
_CHUNK_SIZE = 1024


def make_xy_chain(
    n_samples: int = 300, *, n_wires: int = 5, seed: int | None = 0
) -> tuple[np.ndarray, np.ndarray]:
    r"""Draw the symmetry paper's task: labels from the evolution of an XY spin chain.

    With $H = \sum_j (X_j X_{j+1} + Y_j Y_{j+1}) + \sum_j h_j Z_j$, a sample $x$ has the label 1 if
    $\langle Z_0 \rangle \ge 0$ in the state $e^{-itH} \bigotimes_j RY(x_j) |0\rangle$, else -1.
    Each $h_j$ is 1 or -1, and $t$ is the sum of ten draws from $[0, 2\pi)$.

    The seed draws the fields, the times and the samples, in that order. So one seed defines one
    task, and a larger `n_samples` only appends samples. Tasks differ widely in difficulty: average
    over seeds.

    Args:
        n_samples: Number of samples. The paper trains on 100 and tests on 200.
        n_wires: Length of the chain and number of features, at most 12.
        seed: Seed of the task and its samples.

    Returns:
        `X`, uniform on $[0, 2\pi)$ with shape `(n_samples, n_wires)`, and `y`, in {-1, 1}.

    Examples:
        >>> X, y = make_xy_chain(seed=1)
        >>> X.shape, np.unique(y)
        ((300, 5), array([-1,  1]))
    """
    n_samples = validate_integer(n_samples, "n_samples")
    n_wires = validate_integer(n_wires, "n_wires")
    if n_wires > _MAX_WIRES:
        raise TooLargeError(
            f"`n_wires` is {n_wires}, but the labels come from a dense evolution, which is "
            f"limited to {_MAX_WIRES} wires. Pass a shorter chain."
        )
    rng = np.random.default_rng(seed)
    fields = rng.choice([-1.0, 1.0], n_wires)
    time = rng.uniform(0, 2 * np.pi, _N_EVOLUTIONS).sum()
    X = rng.uniform(0, 2 * np.pi, (n_samples, n_wires))

    observable = _compute_evolved_readout(fields, time)
    encoding = Encoding("angle", n_wires)
    expectations = np.empty(n_samples)
    for chunk in split_range(n_samples, _CHUNK_SIZE):
        states = encode_samples(encoding, X[chunk]).real
        expectations[chunk] = np.sum((states @ observable) * states, axis=1)
    y = np.where(expectations >= 0, 1, -1)
    return X, y


def _compute_evolved_readout(fields: np.ndarray, time: float) -> np.ndarray:
    """Return the real part of exp(itH) Z_0 exp(-itH), for the chain with `fields` at t = `time`.

    The imaginary part has the expectation value 0 in every real state.
    """
    n_wires = len(fields)
    basis_states = np.arange(2**n_wires)
    wire_masks = 1 << np.arange(n_wires)[::-1]
    spins = np.where(basis_states[:, None] & wire_masks, -1, 1)
    hamiltonian = np.diag(spins @ fields)
    for wire in range(n_wires - 1):
        # XX + YY exchanges |01> and |10>, with the matrix element 2.
        antiparallel_states = basis_states[spins[:, wire] != spins[:, wire + 1]]
        exchanged_states = antiparallel_states ^ wire_masks[wire] ^ wire_masks[wire + 1]
        hamiltonian[antiparallel_states, exchanged_states] = 2

    # H conserves the magnetisation, so each sector evolves independently.
    magnetisations = spins.sum(axis=1)
    observable = np.zeros_like(hamiltonian)
    for magnetisation in np.unique(magnetisations):
        sector = basis_states[magnetisations == magnetisation]
        sector_block = np.ix_(sector, sector)
        energies, eigenvectors = np.linalg.eigh(hamiltonian[sector_block])
        evolution = (eigenvectors * np.exp(-1j * time * energies)) @ eigenvectors.T
        readout_diagonal = spins[sector, 0]
        observable[sector_block] = ((evolution.conj().T * readout_diagonal) @ evolution).real
    return observable


def make_shifted_majority(
    n_samples: int = 1000, *, n_features: int = 5, shift: float = 1.0, seed: int | None = 0
) -> tuple[np.ndarray, np.ndarray]:
    r"""Draw a task whose distribution and labels are invariant under permutations of the features.

    The label is the sign of $\sum_j \cos(x_j - s)$. Without the shift $s$, angle encoding alone
    would solve the task, and any regularisation towards the identity would appear to be a gain.

    Args:
        n_samples: Number of samples.
        n_features: Number of features.
        shift: The shift $s$.
        seed: Seed of the samples.

    Returns:
        `X`, uniform on $[s, s + \pi)$ with shape `(n_samples, n_features)`, and `y`, in {-1, 1}.

    Examples:
        >>> X, y = make_shifted_majority(20)
        >>> X.shape, y.shape
        ((20, 5), (20,))
    """
    n_samples = validate_integer(n_samples, "n_samples")
    n_features = validate_integer(n_features, "n_features")
    angles = np.random.default_rng(seed).uniform(0, np.pi, (n_samples, n_features))
    X = angles + validate_array(shift, "shift", ndim=0)
    y = np.where(np.cos(angles).sum(axis=1) >= 0, 1, -1)
    return X, y
