"""A circuit: an encoding, an ansatz and a read-out, combined in one quantum function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import NamedTuple

import numpy as np
import pennylane as qp

from .._core.storage import storable
from .._core.types import DeviceLike, Measurement, Operator, ShotStatistics, Tensor
from .._core.upstream import select_default_device
from .._core.validation import check_memory_limit
from .._core.workarounds import apply_workarounds
from .ansatz import Ansatz, AnsatzOperator
from .encodings import Encoding

MAX_READOUT_WIRES = 10


class Outputs(NamedTuple):
    """A description of the values that a circuit returns for one sample.

    Attributes:
        size: The number of values.
        sum_to_one: Whether they are the outcome probabilities of one measurement.
    """

    size: int = 1
    sum_to_one: bool = False


@storable("Circuit")
@dataclass(frozen=True)
class Circuit:
    """The quantum function `(x, weights)` that returns the mean `<Z>` of the read-out wires."""

    encoding: Encoding
    ansatz: Ansatz
    readout: tuple[int, ...]

    def __call__(self, x: Tensor, weights: Tensor) -> Measurement:
        """Queue the circuit with `weights`, for one sample or a batch of samples `x`."""
        self.encoding(x)
        self.ansatz.queue(weights)
        return self._queue_measurement()

    @property
    def outputs(self) -> Outputs:
        """The output description: one expectation value."""
        return Outputs()

    @property
    def readout_observable(self) -> tuple[int, ...] | Operator:
        """The read-out wires or the observable. A unitary that commutes with it keeps outputs."""
        return self.readout

    @property
    def shot_statistics(self) -> tuple[ShotStatistics, ...] | None:
        """The shot statistics of each output for independent wires, or None for probabilities."""
        if self.outputs.sum_to_one:
            return None
        max_variance = 1 / len(self.readout)
        return ((max_variance, 0.0, 1.0),)

    def compute_diagonal(self) -> np.ndarray:
        """Return the diagonal of the observable, of shape `(2**n_wires,)`."""
        n_wires = self.ansatz.n_wires
        basis_states = np.arange(2**n_wires)
        one_counts = sum(_extract_bit(basis_states, wire, n_wires) for wire in self.readout)
        return np.asarray(1 - 2 * one_counts / len(self.readout))

    def create_qnode(self, device: DeviceLike = None) -> qp.QNode:
        """Return the circuit as a QNode on `device`, which is a device or the name of one."""

        def circuit(x: Tensor, weights: Tensor) -> Measurement:
            return self(x, weights)

        return create_plain_qnode(circuit, device, self.ansatz.n_wires)

    def _queue_measurement(self) -> Measurement:
        if len(self.readout) == 1:
            return qp.expval(qp.Z(self.readout[0]))
        terms = [qp.Z(wire) for wire in self.readout]
        return qp.expval(qp.sum(*terms) / len(self.readout))

    def _check_loaded(self) -> None:
        wires = range(self.ansatz.n_wires)
        if self.encoding.n_wires != len(wires) or not set(self.readout) <= set(wires):
            raise ValueError(
                f"the ansatz has {len(wires)} wires, but the encoding has {self.encoding.n_wires} "
                f"and the read-out wires are {self.readout}"
            )


@storable("ProbsCircuit")
@dataclass(frozen=True)
class ProbsCircuit(Circuit):
    """A circuit that returns the outcome probabilities of its read-out wires."""

    @property
    def outputs(self) -> Outputs:
        """The output description: one probability for each outcome."""
        return Outputs(2 ** len(self.readout), sum_to_one=True)

    @property
    def readout_observable(self) -> Operator:
        """An observable with a distinct eigenvalue for each outcome."""
        coefficients = 0.5 ** np.arange(len(self.readout))
        with qp.QueuingManager.stop_recording():
            return qp.dot(coefficients, [qp.Z(wire) for wire in self.readout])

    def compute_diagonal(self) -> np.ndarray:
        """Return the diagonals of the outcomes' projectors, of shape `(2**n_wires, n_outcomes)`."""
        n_wires = self.ansatz.n_wires
        n_outcomes = self.outputs.size
        check_memory_limit(
            8 * n_outcomes * 2**n_wires,
            f"Reading {len(self.readout)} of {n_wires} wires",
            "Lower `n_readout_wires` or `n_wires`.",
        )
        basis_states = np.arange(2**n_wires)
        outcomes = np.zeros(2**n_wires, int)
        for wire in self.readout:
            outcomes = 2 * outcomes + _extract_bit(basis_states, wire, n_wires)
        return np.eye(n_outcomes)[outcomes]

    def _queue_measurement(self) -> Measurement:
        return qp.probs(wires=self.readout)


def check_readout_width(n_readout_wires: int, n_wires: int) -> None:
    """Raise if `n_readout_wires` exceeds `n_wires`."""
    if n_readout_wires > n_wires:
        raise ValueError(
            f"`n_readout_wires` is {n_readout_wires}, but the circuit has {n_wires} wires. Lower "
            "it, or raise `n_wires`."
        )


def create_plain_qnode(
    function: Callable[[Tensor, Tensor], Measurement], device: DeviceLike, n_wires: int
) -> qp.QNode:
    """Create a QNode that queues only standard gates, which every PennyLane tool supports.

    Args:
        function: A quantum function `(x, weights)`. Each `AnsatzOperator` in it is decomposed.
        device: A device, the name of one, or None for the default device.
        n_wires: The number of wires of a device that is created by name.
    """
    if device is None:
        device = select_default_device()
    if isinstance(device, str):
        device = qp.device(device, wires=n_wires)

    @wraps(function)
    def queue_standard_gates(*args: Tensor, **kwargs: Tensor) -> Measurement:
        with qp.QueuingManager.stop_recording():
            tape = qp.tape.make_qscript(function)(*args, **kwargs)
        for op in tape.operations:
            if isinstance(op, AnsatzOperator):
                op.decomposition()  # Creating the gates queues them.
            else:
                qp.apply(op)
        return qp.apply(tape.measurements[0])

    return apply_workarounds(qp.QNode(queue_standard_gates, device))


def _extract_bit(basis_states: np.ndarray, wire: int, n_wires: int) -> np.ndarray:
    # Wire 0 is the most significant bit.
    return (basis_states >> (n_wires - 1 - wire)) & 1
