"""Exact measurements of a batch of states, each with its vector-Jacobian product.

A reader maps states of shape `(n_rows, 2**n)` to values of shape `(n_rows, size)`. Its `vjp` maps
the gradient of a loss L with respect to those values to c, where dL = Re(vdot(c, d states)).
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Protocol

import numpy as np
import pennylane as qp

from ..._core.tensors import is_traced
from ..._core.types import Measurement, Tensor
from .observables import (
    KernelReader,
    LinearMap,
    NotHermitianError,
    PauliTerms,
    WireIndices,
    build_linear_map,
    compute_pauli_terms,
)

type _Location = tuple[int, int | slice]
"""The index of a reader, and the column or columns of its values that hold one result."""


class Reader(Protocol):
    """A differentiable function from each final state to `size` numbers of type `dtype`."""

    size: int
    dtype: type

    def forward(self, states: np.ndarray) -> np.ndarray:
        """Return the values, shape `(n_rows, size)`."""

    def vjp(self, states: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """Pull `cotangent`, shaped like the values, back to `states`."""


class ExpectationReader:
    """The expectation value of any Hermitian observable H."""

    size = 1
    dtype: type = float

    def __init__(self, apply_observable: LinearMap) -> None:
        self.apply_observable = apply_observable

    def forward(self, states: np.ndarray) -> np.ndarray:
        """Return <H>."""
        return _compute_overlaps(states, self.apply_observable(states))

    def vjp(self, states: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """Return 2 H `states`, weighted by `cotangent`."""
        return 2 * cotangent * self.apply_observable(states)


class VarianceReader(ExpectationReader):
    """The variance of any Hermitian observable H."""

    def forward(self, states: np.ndarray) -> np.ndarray:
        """Return <H^2> - <H>^2."""
        transformed = self.apply_observable(states)
        second_moments = _compute_overlaps(transformed, transformed)
        means = _compute_overlaps(states, transformed)
        return second_moments - means**2

    def vjp(self, states: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """Return 2 (H^2 - 2 <H> H) `states`, weighted by `cotangent`."""
        transformed = self.apply_observable(states)
        means = _compute_overlaps(states, transformed)
        return 2 * cotangent * (self.apply_observable(transformed) - 2 * means * transformed)


class AmplitudeReader:
    """The reader whose values are the states themselves."""

    dtype: type = complex

    def __init__(self, n_wires: int) -> None:
        self.size = 2**n_wires

    def forward(self, states: np.ndarray) -> np.ndarray:
        """Return `states`."""
        return states

    def vjp(self, states: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        """Return `cotangent`."""
        return cotangent


class MeasurementPlan:
    """The readers that some PennyLane measurements need, and the location of each result.

    A measurement without a reader, such as an entropy or a trainable observable, is left to
    PennyLane. It computes the result from the amplitudes in the user's framework, which therefore
    differentiates it too.

    Args:
        measurements: The measurements of a tape.
        wire_indices: The index of each wire label in the state.

    Attributes:
        readers: Any `KernelReader` comes first, and any `AmplitudeReader` last.
    """

    def __init__(self, measurements: Sequence[Measurement], wire_indices: WireIndices) -> None:
        self._measurements = measurements
        self._wire_indices = wire_indices
        readouts = [_select_readout(measurement, wire_indices) for measurement in measurements]
        pauli_sums = [readout for readout in readouts if isinstance(readout, dict)]
        marginals = [readout for readout in readouts if isinstance(readout, list)]
        self.readers: list[Reader] = []
        if pauli_sums or marginals:
            self.readers.append(KernelReader(pauli_sums, marginals, len(wire_indices)))

        # A location of None means that PennyLane computes the result from the amplitudes.
        self._locations: list[_Location | None] = []
        next_sum_column = 0
        next_marginal_column = len(pauli_sums)
        for readout in readouts:
            if isinstance(readout, dict):
                self._locations.append((0, next_sum_column))
                next_sum_column += 1
            elif isinstance(readout, list):
                stop = next_marginal_column + 2 ** len(readout)
                self._locations.append((0, slice(next_marginal_column, stop)))
                next_marginal_column = stop
            elif readout is None:
                self._locations.append(None)
            else:
                self._locations.append((len(self.readers), 0))
                self.readers.append(readout)
        if None in readouts:
            self.readers.append(AmplitudeReader(len(wire_indices)))

    def build_results(self, values: Sequence[Tensor], batched: bool) -> list[Tensor]:
        """Return the result of each measurement.

        Args:
            values: The values of each reader, shape `(n_rows, reader.size)`.
            batched: Whether the results keep the row axis. Otherwise `n_rows` is 1.
        """
        results = []
        for measurement, location in zip(self._measurements, self._locations, strict=True):
            if location is None:
                results.append(self._measure_amplitudes(measurement, values[-1], batched=batched))
                continue
            reader_index, columns = location
            if not batched:
                results.append(values[reader_index][0, columns])
            elif columns == slice(0, self.readers[0].size):
                # Under autograd, the backward pass of even a full slice is slow.
                results.append(values[0])
            else:
                results.append(values[reader_index][:, columns])
        return results

    @cached_property
    def is_column_selection(self) -> bool:
        """Whether every result is a selection of columns from a reader's values."""
        return None not in self._locations

    def compute_value_cotangents(
        self, result_cotangents: Sequence[np.ndarray], n_rows: int
    ) -> list[np.ndarray]:
        """Return the cotangent of each reader's values. This requires `is_column_selection`.

        Args:
            result_cotangents: The cotangent of each result of `build_results`.
            n_rows: The batch size.
        """
        if len(result_cotangents) == 1:
            return [result_cotangents[0].reshape(n_rows, -1)]
        value_cotangents = [np.empty((n_rows, reader.size)) for reader in self.readers]
        for location, cotangent in zip(self._locations, result_cotangents, strict=True):
            reader_index, columns = location  # type: ignore[misc]
            if type(columns) is slice:
                value_cotangents[reader_index][:, columns] = cotangent.reshape(n_rows, -1)
            else:
                value_cotangents[reader_index][:, columns] = cotangent.reshape(-1)
        return value_cotangents

    def _measure_amplitudes(
        self, measurement: Measurement, states: Tensor, *, batched: bool
    ) -> Tensor:
        """Let PennyLane compute `measurement` from `states`, shape `(n_rows, 2**n)`."""
        if not batched:
            states = states[0]
        wire_axes = (2,) * len(self._wire_indices)
        tensor = qp.math.reshape(states, (*states.shape[:-1], *wire_axes))
        return qp.devices.qubit.measure(
            measurement.map_wires(self._wire_indices), tensor, is_state_batched=batched
        )


def _select_readout(
    measurement: Measurement, wire_indices: WireIndices
) -> Reader | PauliTerms | list[int] | None:
    """Select how `measurement` is computed.

    Returns:
        Pauli terms or the wire indices of a marginal distribution, for the kernels; a dedicated
        reader; or None if PennyLane must compute it from the amplitudes.
    """
    measurement_type = type(measurement)
    observable = measurement.obs
    if observable is None:
        if measurement_type is not qp.measurements.ProbabilityMP or measurement.mv is not None:
            return None
        if measurement.wires:
            return [wire_indices[wire] for wire in measurement.wires]
        return list(wire_indices.values())
    if any(is_traced(value) or qp.math.ndim(value) > 2 for value in observable.data):
        return None
    with suppress(NotHermitianError):
        if measurement_type is qp.measurements.ExpectationMP:
            if observable.pauli_rep is not None:
                return compute_pauli_terms(observable, wire_indices)
            return ExpectationReader(build_linear_map(observable, wire_indices))
        if measurement_type is qp.measurements.VarianceMP:
            return VarianceReader(build_linear_map(observable, wire_indices))
    return None


def _compute_overlaps(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return Re<`left`|`right`> for each row, shape `(n_rows, 1)`."""
    left_floats = np.ascontiguousarray(left).view(float)
    right_floats = np.ascontiguousarray(right).view(float)
    # The rounding of a BLAS sum would depend on the number of threads.
    return np.einsum("rx,rx->r", left_floats, right_floats)[:, None]
