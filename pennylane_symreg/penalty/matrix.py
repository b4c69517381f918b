"""Eq. 13 from the matrix of a small W, which a training step has often built already."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._core.types import Tensor, ValueAndGradient
from .algorithm import MIN_SQUARE, Algorithm, Blocks, get_zero_error
from .reference import compute_block_matrix, compute_exact_penalty


class MatrixPenalty(Algorithm):
    """Computes Eq. 13 from the matrix W, in the eigenbasis of each generator.

    With S = V diag(l) V†, the square of Eq. 13 is the sum of |l_i - l_j|^2 |(V† W V)_ij|^2. If
    there is one generator, running W on its eigenvectors saves two of the four matrix products.
    """

    def __call__(self, blocks: Blocks, step: int | None) -> Tensor:
        """Return the penalty of `blocks` of any gates that have a matrix. `step` is unused."""
        self._error_getters = [get_zero_error]
        return self.evaluate_matrices([compute_block_matrix(block, self.wires) for block in blocks])

    def evaluate_matrices(self, matrices: Sequence[Tensor]) -> Tensor:
        """Return the mean penalty of `matrices` in their framework, by the reference formula."""
        identity_norm = 2 ** (len(self.wires) / 2)
        norms = [
            compute_exact_penalty(matrix, generator.matrix()) / identity_norm
            for matrix in matrices
            for generator in self.generators
        ]
        total = sum(norm ** (2 * self.power) for norm in norms)
        return self.scale * total / max(1, len(norms))

    @cached_property
    def basis(self) -> np.ndarray:
        """The input states for `evaluate_on_basis`, as rows."""
        if len(self.generators) > 1:
            return np.eye(2 ** len(self.wires))
        return np.ascontiguousarray(self._eigenvectors[0].T)

    @cached_property
    def real_basis(self) -> np.ndarray:
        """The input states for `evaluate_on_real_basis`, as columns."""
        basis = self.basis
        if np.iscomplexobj(basis):
            basis = np.eye(len(basis))
        return np.array(basis.T, order="C")

    def evaluate_on_basis(
        self, outputs: np.ndarray, strength: float, _basis: object = None
    ) -> ValueAndGradient:
        """Return the penalty, and the gradient of `strength` times it with respect to `outputs`.

        Args:
            outputs: W applied to each state of `basis`, as rows, of shape `(2**n, 2**n)`.
            strength: The multiplier of the gradient.
            _basis: Unused. The training objective passes its basis to every regulariser.
        """
        if len(self.generators) > 1:
            return self._evaluate_transposes(outputs[None], strength)
        to_eigenbasis, from_eigenbasis, squared_gaps = self._single_generator_arrays
        # As pairs of floats, which NumPy multiplies by real numbers without a conversion.
        overlaps = outputs.dot(to_eigenbasis).view(float)
        cotangent = overlaps * squared_gaps
        square = float(np.vdot(overlaps, cotangent)) / len(outputs)
        if square < MIN_SQUARE:
            return 0.0, 0 * outputs
        value = self.scale * square**self.power  # `scale_squares`, without the cost of arrays.
        cotangent *= 2 * strength * self.power * value / square / len(outputs)
        return value, cotangent.view(complex).dot(from_eigenbasis)

    def evaluate_on_real_basis(self, outputs: np.ndarray, strength: float) -> ValueAndGradient:
        """Return the mean penalty of real circuits, and the gradient of `strength` times it.

        Args:
            outputs: Each circuit applied to the states of `real_basis`, as columns, of shape
                `(n_circuits, 2**n, 2**n)`.
            strength: The multiplier of the gradient.
        """
        if len(self.generators) > 1 or np.iscomplexobj(self.basis):
            # A real W and its transpose have the same penalty.
            value, cotangent = self._evaluate_transposes(outputs, strength)
            return value, np.ascontiguousarray(cotangent.real).reshape(outputs.shape)
        overlaps = self.basis @ outputs
        value, cotangent = self._evaluate_overlaps(overlaps[:, None], strength)
        return value, self.real_basis @ cotangent[:, 0]

    def _evaluate_transposes(self, transposes: np.ndarray, strength: float) -> ValueAndGradient:
        """Like `_evaluate_overlaps`, for the `transposes` of a stack of matrices W."""
        transposed_vectors = self._eigenvectors.swapaxes(1, 2)
        conjugate_vectors = self._eigenvectors.conj()
        overlaps = transposed_vectors @ transposes[:, None] @ conjugate_vectors
        value, cotangent = self._evaluate_overlaps(overlaps, strength)
        generator_cotangents = conjugate_vectors @ cotangent @ transposed_vectors
        return value, generator_cotangents.sum(axis=1).squeeze()

    def _evaluate_overlaps(self, overlaps: np.ndarray, strength: float) -> ValueAndGradient:
        """Return the mean penalty, and the gradient of `strength` times it.

        `overlaps` is V† W V, of shape `(n_circuits, n_generators, 2**n, 2**n)`.
        """
        n_circuits, n_generators, dimension, _ = overlaps.shape
        cotangent = overlaps * self._squared_gaps
        flat_shape = (n_circuits, n_generators, dimension * dimension)
        sums = np.vecdot(overlaps.reshape(flat_shape), cotangent.reshape(flat_shape))
        values, derivatives = self.scale_squares(sums.real / dimension)
        cotangent *= (2 * strength / dimension / n_circuits * derivatives)[..., None, None]
        return sum(values.tolist()) / n_circuits, cotangent

    @cached_property
    def _eigenvectors(self) -> np.ndarray:
        """V for each generator, of shape `(n_generators, 2**n, 2**n)`."""
        bases = []
        for generator in self.generators:
            _, eigenvectors = generator.get_eigenbasis()
            if eigenvectors is None:
                eigenvectors = np.eye(2 ** len(self.wires))
            bases.append(eigenvectors)
        return np.array(bases)

    @cached_property
    def _squared_gaps(self) -> np.ndarray:
        """|l_i - l_j|^2 for each generator, of shape `(n_generators, 2**n, 2**n)`."""
        spectra = [generator.get_eigenbasis()[0] for generator in self.generators]
        return np.abs([np.subtract.outer(spectrum, spectrum) for spectrum in spectra]) ** 2

    @cached_property
    def _single_generator_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The changes of basis for row vectors, and the squared gaps for pairs of floats."""
        eigenvectors = self._eigenvectors[0].astype(complex)
        to_eigenbasis = eigenvectors.conj()
        from_eigenbasis = np.ascontiguousarray(eigenvectors.T)
        squared_gaps = np.repeat(self._squared_gaps[0], 2, axis=1)
        return to_eigenbasis, from_eigenbasis, squared_gaps
