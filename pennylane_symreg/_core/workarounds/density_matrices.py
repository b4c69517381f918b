"""Measure on `default.mixed` through density matrices, which keeps the gradients finite."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np
import pennylane as qp

from ..tensors import has_traced_parameters
from ..types import Measurement, Tape, Tensor, TransformResult

type _DensityReader = Callable[[Tensor], Tensor]
"""Maps the reduced density matrix on a measurement's wires to the measurement's result."""


@qp.transform
def measure_density_matrices(tape: Tape) -> TransformResult:
    """Compute the probabilities and expectation values of `tape` from reduced density matrices.

    `default.mixed` computes them through a square root, whose derivative at 0 is NaN. A tape with
    any other measurement is returned unchanged.
    """
    readers = []
    for measurement in tape.measurements:
        reader = _build_density_reader(measurement)
        if reader is None:
            return (tape,), itemgetter(0)
        readers.append(reader)

    def combine_results(results: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
        (matrices,) = results
        if len(readers) == 1:
            return readers[0](matrices)
        return tuple(reader(rho) for reader, rho in zip(readers, matrices, strict=True))

    measurements = [qp.density_matrix(measurement.wires) for measurement in tape.measurements]
    return (tape.copy(measurements=measurements),), combine_results


def _build_density_reader(measurement: Measurement) -> _DensityReader | None:
    """Return the reader of probabilities or of a constant Pauli sum, and otherwise None."""
    observable = measurement.obs
    if isinstance(measurement, qp.measurements.ProbabilityMP) and observable is None:
        indices = np.arange(2 ** len(measurement.wires))
        return lambda rho: qp.math.real(rho[..., indices, indices])
    if not isinstance(measurement, qp.measurements.ExpectationMP) or observable is None:
        return None
    sentence = observable.pauli_rep
    if sentence is None or has_traced_parameters(observable):
        return None
    matrix = sentence.to_mat(wire_order=measurement.wires, format="coo", buffer_size=2**20)

    def compute_expectation(rho: Tensor) -> Tensor:
        terms = rho[..., matrix.col, matrix.row] * qp.math.convert_like(matrix.data, rho)
        return qp.math.real(qp.math.sum(terms, -1))

    return compute_expectation
