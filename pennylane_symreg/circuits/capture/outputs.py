"""The measurements of a user's circuit, as the outputs of a model."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import pennylane as qp

from ..._core.types import Measurement, Operator, ShotStatistics, Tape
from ..._core.workarounds import convert_to_pauli_sentence
from .batching import count_samples, get_sample
from .circuit import CapturedCircuit
from .record import lock_queue

_PROBABILITY_STATISTICS = (0.25, 0.5, 0.5)


class CircuitOutputs:
    """Describes what `circuit` returns, from the tapes of a few samples at its example weights."""

    def __init__(self, circuit: CapturedCircuit) -> None:
        self._circuit = circuit

    @cached_property
    def first_tape(self) -> Tape:
        """The tape of the first sample."""
        return self._record_sample(0)

    @cached_property
    def wires(self) -> tuple[Hashable, ...]:
        """The wires in use, in the order of the penalty."""
        later_indices = range(1, count_samples(self._circuit.columns))
        return self._circuit.find_wires([self.first_tape, *map(self._record_sample, later_indices)])

    @cached_property
    def measurements(self) -> Sequence[Measurement]:
        """The measurements, after a check that a model can train on them."""
        measurements = self.first_tape.measurements
        if not measurements or not all(map(_is_trainable, measurements)):
            raise ValueError(
                f"The circuit returns {measurements}, which a model cannot train on. Return one or "
                "more of `qp.expval(observable)` and `qp.probs(...)`."
            )
        return measurements

    @property
    def size(self) -> int:
        """The number of outputs for one sample."""
        return sum(map(self._count_outputs, self.measurements))

    @property
    def sum_to_one(self) -> bool:
        """Whether the outputs are the probabilities of one measurement."""
        return len(self.measurements) == 1 and self.size > 1

    def build_observable(self) -> Operator:
        """Return what the circuit measures: for several outputs, a generic sum of observables."""
        with qp.QueuingManager.stop_recording():
            observables = []
            for measurement in self.measurements:
                observables += self._list_observables(measurement)
            if len(observables) == 1:
                return observables[0]
            return qp.dot(np.log(np.arange(len(observables)) + np.pi), observables)

    def compute_shot_statistics(self) -> tuple[ShotStatistics, ...] | None:
        """Return `Circuit.shot_statistics`, as if the Pauli words of a sum were independent."""
        if self.sum_to_one:
            return None
        statistics = []
        for measurement in self.measurements:
            if _is_probs(measurement):
                statistics += [_PROBABILITY_STATISTICS] * self._count_outputs(measurement)
                continue
            sentence = convert_to_pauli_sentence(measurement.obs)
            terms = {word: float(np.real(coefficient)) for word, coefficient in sentence.items()}
            center = terms.pop(qp.pauli.PauliWord({}), 0.0)
            magnitudes = np.abs(list(terms.values()))
            radius = float(magnitudes.sum())
            if radius == 0:
                radius = 1.0
            statistics.append((float(magnitudes @ magnitudes), center, radius))
        return tuple(statistics)

    def name_measured_wires(self, tape: Tape) -> Tape:
        """Give a bare `qp.probs()` its wires, so that it means the same on any device."""
        measurements = list(tape.measurements)
        with qp.QueuingManager.stop_recording():
            for index, measurement in enumerate(measurements):
                if measurement.obs is None:
                    measurements[index] = qp.probs(self._get_measured_wires(measurement))
        return tape.copy(measurements=measurements)

    def _count_outputs(self, measurement: Measurement) -> int:
        if _is_probs(measurement):
            return 2 ** len(self._get_measured_wires(measurement))
        return 1

    def _list_observables(self, measurement: Measurement) -> list[Operator]:
        """Return a measurement's observable, or for `qp.probs` each wire's Z in its basis."""
        if not _is_probs(measurement):
            return [measurement.obs]
        observables = [qp.Z(wire) for wire in self._get_measured_wires(measurement)]
        for gate in reversed(measurement.diagonalizing_gates()):
            for index, observable in enumerate(observables):
                if set(gate.wires) & set(observable.wires):
                    rotated = qp.prod(qp.adjoint(gate), observable, gate)
                    observables[index] = qp.Hermitian(qp.matrix(rotated), rotated.wires)
        return observables

    def _get_measured_wires(self, measurement: Measurement) -> Sequence[Hashable]:
        if measurement.wires:
            return measurement.wires
        if self._circuit.device_wires:
            return self._circuit.device_wires
        return self.wires

    @lock_queue
    def _record_sample(self, index: int) -> Tape:
        sample = get_sample(self._circuit.columns, index)
        return self._circuit.record_sample(sample, self._circuit.example_weights)


def _is_probs(measurement: Measurement) -> bool:
    return isinstance(measurement, qp.measurements.ProbabilityMP)


def _is_trainable(measurement: Measurement) -> bool:
    if measurement.mv is not None:
        return False
    is_expval = type(measurement) is qp.measurements.ExpectationMP and measurement.obs is not None
    return is_expval or _is_probs(measurement)
