"""Eq. 13 from a circuit with one ancilla, on any device."""

import warnings
from collections.abc import Hashable, Sequence
from zlib import crc32

import numpy as np
import pennylane as qp
from scipy.linalg import schur

from .._core.tensors import detach_to_numpy, is_compiling
from .._core.types import Measurement, Operator, Tensor, WireOrder
from .._core.upstream import select_default_device
from .._core.validation import validate_integer
from ..cost.planning import is_dry_run
from ..errors import SymmetryWarning, TooLargeError
from ..hardware import Execution, Route
from ..symmetry import Symmetry
from .algorithm import SATURATION_MESSAGE, Algorithm, Blocks, UnitaryPenaltyOptions, is_saturated

_DEFAULT_N_STATES = 32
_MAX_STATES = 2**16

# Below this, 2 (1 - <X>) is rounding error, which its square root would amplify.
_ZERO_TOLERANCE = 1e-14

type _CircuitInput = tuple[list[Operator], np.ndarray]
"""The gates of one controlled generator, and the bits of one basis state."""


class MeasuredPenalty(Algorithm):
    r"""Estimates $\lVert S W - W S \rVert_F^2 / 2^n$ on a device, for each generator S.

    The wires start in a basis state and an ancilla in the plus state. S is applied if the ancilla
    is 0, then W, then S if the ancilla is 1. The result is $2 (1 - \langle X \rangle)$ of the
    ancilla, averaged over basis states. W appears once and uncontrolled, so the shift rules are
    exact. Each generator costs `n_states` circuits, and all are submitted together.

    Each call draws new states. From `n_states` = $2^n$ up, each basis state is run once instead,
    which is exact without shots.

    Attributes:
        n_states: The number of basis states per generator, at most $2^n$.
        route: The runner of the circuits on the device.
    """

    def __init__(
        self, generators: Sequence[Symmetry], wires: WireOrder, options: UnitaryPenaltyOptions
    ) -> None:
        super().__init__(generators, wires, options)
        n_wires = len(wires)
        n_states = _DEFAULT_N_STATES
        if options.n_states is not None:
            n_states = validate_integer(options.n_states, "n_states", minimum=2)
        self.n_states = min(n_states, 2**n_wires)
        if self.n_states > _MAX_STATES:
            raise TooLargeError(
                f"`n_states` requires {self.n_states:,} circuits per value, and the limit is "
                f"{_MAX_STATES:,}. Pass fewer: the error falls as 1 / sqrt(n_states) at any width."
            )
        self._uses_all_states = self.n_states == 2**n_wires
        self._ancilla = next(wire for wire in range(n_wires, 2 * n_wires + 1) if wire not in wires)
        with qp.QueuingManager.stop_recording():
            self._controlled_generators = list(map(self._control_generator, generators))
        device = options.device
        if device is None:
            device = select_default_device()
        execution = Execution(device, options.shots, seed=options.seed)
        self.route = Route(self._queue_circuit, execution, wires=[*wires, self._ancilla])
        self._has_warned = False

    def __call__(self, blocks: Blocks, step: int | None) -> Tensor:
        """Return the penalty, differentiable with respect to the gate parameters in `blocks`."""
        parameters = [parameter for block in blocks for gate in block for parameter in gate.data]
        draws_states = not self._uses_all_states
        if draws_states and any(map(qp.math.is_abstract, parameters)) and is_compiling():
            raise ValueError(
                "A compiled function would draw the measured penalty's basis states once, and "
                "reuse them in every call, which biases it. Call the penalty outside `jax.jit`, "
                f"or pass `n_states=2**{len(self.wires)}` to run all the states."
            )
        if step is None:
            step = _compute_checksum(parameters)
        self._error_getters = []
        total = 0.0
        saturated: list[bool] = []
        widths = [len(generator.support) for generator in self.generators]
        for block_index, block in enumerate(blocks):
            squares, errors = self.measure_squares(block, step * len(blocks) + block_index)
            if self.options.squared:
                total += qp.math.mean(squares)
            else:
                total += qp.math.mean(_compute_damped_roots(squares, errors))
            if not qp.math.is_abstract(squares) and not is_dry_run():
                squares = detach_to_numpy(squares)
                errors = detach_to_numpy(errors)
                saturated += map(is_saturated, squares, widths, errors, strict=True)
                self._record_errors(squares, errors)
        if saturated and all(saturated) and not self._has_warned:
            self._has_warned = True
            warnings.warn(SATURATION_MESSAGE, SymmetryWarning, stacklevel=2)
        return self.scale * total / len(blocks)

    def measure_squares(self, gates: Sequence[Operator], step: int) -> tuple[Tensor, Tensor]:
        """Return the normalised square of each generator, and its standard error.

        Args:
            gates: The gates of one block of W.
            step: The seed of the basis states, along with `options.seed`.
        """
        rng = np.random.default_rng([self.options.seed, step])
        # The generators draw their states separately, so that their errors are independent.
        circuit_inputs = [
            (controlled_gates, bits)
            for controlled_gates in self._controlled_generators
            for bits in self._sample_basis_states(rng)
        ]
        expectations = qp.math.reshape(self.route(circuit_inputs, gates), (-1, self.n_states))
        squares = 2 * (1 - qp.math.mean(expectations, axis=1))
        errors = 2 * self._estimate_standard_errors(qp.math.detach(expectations))
        return squares, errors

    def _control_generator(self, generator: Symmetry) -> list[Operator]:
        controlled_gates = []
        for gate in generator.gates(self.wires):
            controlled_gates += _control_gate(gate, self._ancilla)
        return controlled_gates

    def _record_errors(self, squares: np.ndarray, errors: np.ndarray) -> None:
        """Propagate the standard `errors` of `squares` to the penalty terms, and store them."""
        if not self.options.squared:
            # The error of sqrt(square) is error / (2 sqrt(square)), and near 0 it is sqrt(error).
            divisors = np.sqrt(np.maximum(4 * squares, errors))
            errors = np.divide(errors, divisors, out=np.zeros_like(errors), where=divisors > 0)
        self._error_getters += [error.item for error in self.scale * errors]

    def _sample_basis_states(self, rng: np.random.Generator) -> np.ndarray:
        """Return the bits of each state, of shape `(n_states, n_wires)`."""
        n_wires = len(self.wires)
        if self._uses_all_states:
            return (np.arange(self.n_states)[:, None] >> np.arange(n_wires)) & 1
        return rng.integers(2, size=(self.n_states, n_wires))

    def _queue_circuit(self, inputs: _CircuitInput, gates: Sequence[Operator]) -> Measurement:
        controlled_gates, bits = inputs
        for wire, bit in zip(self.wires, bits, strict=True):
            if bit:
                qp.X(wire)
        qp.Hadamard(self._ancilla)
        for gate in (*controlled_gates, *gates):
            qp.apply(gate)
        # This flip controls the two copies of S on opposite values, and does not change <X>.
        qp.X(self._ancilla)
        for gate in controlled_gates:
            qp.apply(gate)
        return qp.expval(qp.X(self._ancilla))

    def _estimate_standard_errors(self, expectations: Tensor) -> Tensor:
        """Return the standard error of each generator's mean, from unbiased variances.

        `expectations` has shape `(n_generators, n_states)`.
        """
        n_states = self.n_states
        shots = self.route.shots
        if self._uses_all_states and shots is None:
            return 0 * expectations[:, 0]
        if self._uses_all_states and shots is not None and shots > 1:  # Each shot is +1 or -1.
            variances = qp.math.abs(1 - expectations**2) / (shots - 1)
        else:  # The variance over the states includes their shot noise.
            deviations = expectations - qp.math.mean(expectations, axis=1)[:, None]
            variances = deviations**2 * n_states / (n_states - 1)
        return qp.math.sqrt(qp.math.mean(variances, axis=1) / n_states)


def _compute_checksum(parameters: Sequence[Tensor]) -> int:
    """Return the CRC-32 of those `parameters` that have concrete values."""
    arrays = [detach_to_numpy(value) for value in parameters if not qp.math.is_abstract(value)]
    return crc32(b"".join(array.tobytes() for array in arrays))


def _compute_damped_roots(squares: Tensor, errors: Tensor) -> Tensor:
    """Return the square roots of noisy `squares`, with a derivative that is bounded near 0.

    The derivative 1 / (2 root) would amplify the noise of the gradient without limit. Where a
    square is below its standard error in `errors`, the derivative is root / (2 error) instead.
    """
    detached_squares = qp.math.detach(squares)
    is_positive = detached_squares > _ZERO_TOLERANCE
    roots = qp.math.sqrt(qp.math.where(is_positive, detached_squares, 0 * detached_squares))
    clipped_squares = qp.math.where(detached_squares > errors, detached_squares, errors)
    divisors = qp.math.where(clipped_squares > _ZERO_TOLERANCE, 2 * clipped_squares, 1.0)
    # The second term is 0, and only supplies the derivative.
    return roots + (squares - detached_squares) * roots / divisors


def _control_gate(gate: Operator, control: Hashable) -> list[Operator]:
    """Return gates that apply `gate` under the wire `control`, up to a phase on that wire.

    The phase cancels between the two copies of S. A matrix V D V^dagger needs a control on D
    alone, which for one wire is a single two-wire gate.
    """
    if gate.name in ("GlobalPhase", "Identity"):
        return []
    if gate.name in ("PauliX", "PauliY", "PauliZ", "SWAP"):
        return [qp.ctrl(gate, control)]
    matrix = qp.matrix(gate, wire_order=gate.wires)
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    if is_diagonal:
        return [_control_diagonal(matrix.diagonal(), control, gate.wires)]
    schur_form, eigenvectors = schur(matrix, output="complex")
    return [
        qp.QubitUnitary(eigenvectors.conj().T, gate.wires),
        _control_diagonal(schur_form.diagonal(), control, gate.wires),
        qp.QubitUnitary(eigenvectors, gate.wires),
    ]


def _control_diagonal(diagonal: np.ndarray, control: Hashable, wires: WireOrder) -> Operator:
    phases = np.angle(diagonal / diagonal[0])
    if len(wires) == 1:
        return qp.ControlledPhaseShift(phases[1], [control, *wires])
    controlled_phases = np.concatenate([np.zeros(len(phases)), phases])
    return qp.DiagonalQubitUnitary(np.exp(1j * controlled_phases), [control, *wires])
