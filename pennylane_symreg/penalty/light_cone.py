"""One term of Eq. 13: a generator S, and the gates of W in its light cone."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.arrays import split_range
from ..simulator.compile.cones import Cone, ConeFinder, compute_pauli_masks
from ..simulator.program import compile_gates
from ..symmetry import Symmetry

_CHUNK_ENTRIES = 2**18  # 4 MiB for each working array.
_MAX_CACHED_WIRES = 8


class NormalizedSquare(NamedTuple):
    """||S W - W S||_F^2 / 2^n, with its gradient and its standard error."""

    value: float
    gradient: np.ndarray | None  # With respect to the angles of the cone, if it was requested.
    standard_error: float = 0.0


def find_light_cone(finder: ConeFinder, generator: Symmetry) -> Cone:
    """Return the narrower of the backward and the forward cone of `generator`.

    Either gives the penalty, since ||S W - W S|| = ||W† S W - S|| = ||S - W S W†||.
    """
    masks = dict.fromkeys(generator.support, 0)
    for factor in generator.factors:
        masks.update(zip(factor.positions, compute_pauli_masks(factor.matrix), strict=True))
    cones = [finder.find_cone(masks, backward=backward) for backward in (True, False)]
    return min(cones, key=lambda cone: (len(cone.wires), len(cone.gates)))


class ConeTerm:
    """The penalty term of one `generator`, computed on the wires and gates of its `cone`."""

    def __init__(self, cone: Cone, generator: Symmetry) -> None:
        self.cone = cone
        self.n_wires = len(cone.wires)
        self._dimension = 2**self.n_wires
        self._program = compile_gates(cone.gates, self.n_wires)
        self._symmetry = generator
        if self.n_wires != generator.n_wires:
            self._symmetry = generator.restricted(cone.wires)

    def compute_square(self, angles: np.ndarray, *, with_gradient: bool) -> NormalizedSquare:
        """Return ||W S W† - S||^2 / 2^n at the cone's `angles`, exactly.

        It applies W to S and then to the adjoint of W S, which takes O(4^n) time for each gate. A
        product of two matrices would take O(8^n).
        """
        program = self._program
        chunks = self._split_states(self._dimension)
        product = np.empty((self._dimension, self._dimension), complex)  # The transpose of W S.
        for chunk in chunks:
            product[chunk] = program.forward(angles, self._compute_columns(chunk, adjoint=False))
        product_cotangent = None
        if with_gradient:
            product_cotangent = np.empty_like(product)
        total = 0.0
        gradient = np.zeros(len(angles))
        for chunk in chunks:
            outputs = program.forward(angles, np.conjugate(product.T[chunk], order="C"))
            residual = self._compute_columns(chunk, adjoint=True)
            np.subtract(outputs, residual, out=residual)
            total += np.vdot(residual, residual).real
            if product_cotangent is not None:
                chunk_gradient, cotangent = program.vjp_states(angles, outputs, residual)
                np.conjugate(cotangent.T, out=product_cotangent[:, chunk])
                gradient += chunk_gradient
        if product_cotangent is None:
            return NormalizedSquare(total / self._dimension, None)
        gradient += program.vjp(angles, product, product_cotangent)
        return NormalizedSquare(total / self._dimension, 2 * gradient / self._dimension)

    def estimate_square(
        self, angles: np.ndarray, n_states: int, rng: np.random.Generator, *, with_gradient: bool
    ) -> NormalizedSquare:
        """Average |(S W - W S) psi|^2 over random unit states psi.

        The value and the gradient are unbiased.

        Args:
            angles: The angles of the cone.
            n_states: The number of states. With one state, the standard error is NaN.
            rng: The source of the states.
            with_gradient: Whether to compute the gradient.
        """
        program = self._program
        apply_symmetry = self._symmetry.apply
        squares = np.empty(n_states)
        gradient = np.zeros(len(angles))
        for chunk in self._split_states(n_states):
            chunk_size = chunk.stop - chunk.start
            states = rng.standard_normal((chunk_size, 2 * self._dimension)).view(complex)
            states /= np.sqrt(np.vecdot(states, states).real)[:, None]
            # The first half is W psi, and the second half is W S psi.
            outputs = program.forward(angles, np.concatenate([states, apply_symmetry(states)]))
            residual = apply_symmetry(outputs[:chunk_size]) - outputs[chunk_size:]
            squares[chunk] = np.vecdot(residual, residual).real
            if with_gradient:
                cotangent = np.concatenate([apply_symmetry(residual, adjoint=True), -residual])
                gradient += program.vjp(angles, outputs, cotangent)
        standard_error = np.nan
        if n_states > 1:
            standard_error = squares.std(ddof=1) / np.sqrt(n_states)
        if not with_gradient:
            return NormalizedSquare(squares.mean(), None, standard_error)
        return NormalizedSquare(squares.mean(), 2 * gradient / n_states, standard_error)

    def _split_states(self, n_states: int) -> list[slice]:
        return split_range(n_states, _CHUNK_ENTRIES // self._dimension)

    def _compute_columns(self, chunk: slice, *, adjoint: bool) -> np.ndarray:
        """Return the columns `chunk` of S, or with `adjoint` those of S†, as rows.

        With `adjoint`, the result is a new complex array, which the caller may overwrite.
        """
        if self._matrix is None:
            basis = np.eye(chunk.stop - chunk.start, self._dimension, chunk.start, complex)
            return self._symmetry.apply(basis, adjoint=adjoint)
        if adjoint:
            return np.conj(self._matrix[chunk], dtype=complex)
        return self._matrix.T[chunk]

    @cached_property
    def _matrix(self) -> np.ndarray | None:
        """The matrix of S, or None if S is large and its structure makes its columns cheap."""
        symmetry = self._symmetry
        if symmetry.is_dense and symmetry.factors[0].positions == symmetry.support:
            return symmetry.factors[0].matrix  # A copy would take 256 MiB at 12 wires.
        if self.n_wires <= _MAX_CACHED_WIRES:
            return symmetry.matrix()
        return None
