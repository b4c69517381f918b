"""Gate templates: the gates that the kernels run, and their PennyLane counterparts."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np
import pennylane as qp
from pennylane.ops.op_math import Adjoint, Controlled

from ..._core.tensors import has_traced_parameters
from ..._core.types import Operator
from ..._core.validation import validate_unitary
from ..._core.workarounds import detach_parameters
from ...errors import UnsupportedGateError

_MAX_PAULI_WIRES = 6  # For a wider Pauli rotation, its decomposition is faster.
_MAX_MATRIX_WIRES = 12

_STANDARD_GATE_NAMES = """
    PauliX PauliY PauliZ Hadamard S T SX CNOT CY CZ CH SWAP ISWAP SISWAP ECR Toffoli CCZ CSWAP
    RX RY RZ PhaseShift U1 CRX CRY CRZ ControlledPhaseShift CPhaseShift00 CPhaseShift01
    CPhaseShift10 PSWAP IsingXX IsingYY IsingZZ IsingXY FermionicSWAP
    SingleExcitation SingleExcitationPlus SingleExcitationMinus
    DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus
"""

STANDARD_GATES = frozenset(getattr(qp, name) for name in _STANDARD_GATE_NAMES.split())
"""The operator classes whose template depends only on their name."""

# These operators have exact matrices, and decompositions that are slow or inexact.
_MATRIX_OPERATORS = (qp.QubitUnitary, qp.DiagonalQubitUnitary, qp.BlockEncode)


@dataclass(frozen=True, eq=False)
class GateTemplate:
    """A gate whose matrix is A + B cos(f angle) + C sin(f angle), or the constant A.

    Templates compare by identity. The functions that create them are cached, so that equal gates
    share one template.

    Attributes:
        terms: A, B and C, shape `(3, d, d)`. For a fixed gate, only A, shape `(1, d, d)`.
        frequency: f, which is 0 for a fixed gate.
        controls: The control value of each leading wire. The matrix acts on the remaining wires.
    """

    terms: np.ndarray
    frequency: float = 0.0
    controls: tuple[bool, ...] = ()

    @cached_property
    def n_wires(self) -> int:
        """The number of wires, including the controls."""
        n_target_wires = len(self.terms[0]).bit_length() - 1
        return len(self.controls) + n_target_wires

    @cached_property
    def support(self) -> np.ndarray:
        """The Boolean mask of the matrix entries that can be non-zero."""
        return np.asarray(self.terms.any(axis=0))

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether the matrix is diagonal at every angle."""
        return np.count_nonzero(self.support) == np.count_nonzero(self.support.diagonal())


class NativeGate(NamedTuple):
    """A gate template applied to numbered wires."""

    template: GateTemplate
    wires: tuple[int, ...]  # The controls come first.
    angle_index: int | None = None  # An index into the program's angles, or None for a fixed gate.
    shared: bool = False  # Whether every row of a batch has the same angle.
    fuse_with_previous: bool = False  # Whether to fuse it with the preceding gate, if possible.


IDENTITY = GateTemplate(np.eye(2, dtype=complex)[None])
_GLOBAL_PHASE = GateTemplate(np.array([0, 1, -1j]).reshape(3, 1, 1), frequency=1.0)


@cache
def get_named_template(name: str, n_wires: int, pauli_word: str | None = None) -> GateTemplate:
    """Derive the template of a PennyLane gate from its matrices.

    Args:
        name: The name of the gate's class.
        n_wires: The number of wires, which only `MultiRZ` needs.
        pauli_word: The word of a `PauliRot`.

    Raises:
        UnsupportedGateError: If the gate has a parameter, but no frequency of 1/2 or 1.
    """
    if name == "Identity":
        return IDENTITY
    gate_class = getattr(qp, name)
    hyperparameters: tuple[object, ...] = ()
    if name == "PauliRot":
        hyperparameters = (pauli_word,)
    elif name == "MultiRZ":
        hyperparameters = (n_wires,)

    def compute_matrix(*parameters: float) -> np.ndarray:
        # The static method creates no operator, which another thread's tape could record.
        return np.asarray(gate_class.compute_matrix(*parameters, *hyperparameters), complex)

    if gate_class.num_params == 0:
        return GateTemplate(compute_matrix()[None])
    for frequency in (0.5, 1.0):
        period = 2 * np.pi / frequency
        at_zero = compute_matrix(0.0)  # A + B
        at_quarter_period = compute_matrix(period / 4)  # A + C
        at_half_period = compute_matrix(period / 2)  # A - B
        constant = (at_zero + at_half_period) / 2
        # The exact entries have magnitude 0, 1/2 or 1, so rounding removes the numerical error.
        terms = np.round([constant, at_zero - constant, at_quarter_period - constant], 14)
        predicted_at_one = np.tensordot([1, np.cos(frequency), np.sin(frequency)], terms, 1)
        if np.allclose(predicted_at_one, compute_matrix(1.0), rtol=0, atol=1e-15):
            return GateTemplate(terms, frequency)
    raise UnsupportedGateError(f"{name} is not a rotation. Use its decomposition.")


@lru_cache(maxsize=256)
def scale_frequency(template: GateTemplate, coefficient: float) -> GateTemplate:
    """Return the rotation `template` with its angle multiplied by `coefficient`."""
    return GateTemplate(template.terms, coefficient * template.frequency, template.controls)


def find_template(op: Operator) -> GateTemplate | None:
    """Return the template of an operator, or None if the operator must be decomposed.

    A template with a non-zero frequency takes the operator's only parameter as its angle.
    """
    op_class = type(op)
    if op_class in STANDARD_GATES:
        return get_named_template(op_class.__name__, len(op.wires))
    if op_class is qp.GlobalPhase:
        return _GLOBAL_PHASE
    if op_class in (qp.Identity, qp.Barrier, qp.WireCut):
        return IDENTITY
    if op_class in (qp.PauliRot, qp.MultiRZ) and len(op.wires) <= _MAX_PAULI_WIRES:
        return get_named_template(op.name, len(op.wires), op.hyperparameters.get("pauli_word"))
    if isinstance(op, Adjoint | Controlled):
        return _find_adjoint_or_controlled_template(op)
    return _find_constant_template(op)


def _find_adjoint_or_controlled_template(op: Operator) -> GateTemplate | None:
    base = find_template(op.base)
    if base is None or base is IDENTITY:
        return base
    if isinstance(op, Adjoint):
        return get_adjoint_template(base)
    return _get_controlled_template(base, tuple(map(bool, op.control_values)))


@lru_cache(maxsize=128)
def get_adjoint_template(base: GateTemplate) -> GateTemplate:
    """Return the template of the inverse gate."""
    return GateTemplate(base.terms.conj().swapaxes(1, 2), base.frequency, base.controls)


@lru_cache(maxsize=128)
def _get_controlled_template(base: GateTemplate, controls: tuple[bool, ...]) -> GateTemplate:
    if len(controls) + base.n_wires > 2:
        return GateTemplate(base.terms, base.frequency, controls + base.controls)
    # A gate on up to two wires is fused with others, which requires its full matrix.
    wire_projectors = (np.diag([not value, value]) for value in controls)
    projector = reduce(np.kron, wire_projectors).astype(float)
    complement = np.eye(len(projector)) - projector
    terms = np.array([np.kron(projector, term) for term in base.terms])
    terms[0] += np.kron(complement, np.eye(len(base.terms[0])))
    return GateTemplate(terms, base.frequency)


@cache
def expand_global_phase(phase: GateTemplate) -> GateTemplate:
    """Return a global phase, which has no wires, as a one-wire gate."""
    return GateTemplate(phase.terms * np.eye(2), phase.frequency)


def _find_constant_template(op: Operator) -> GateTemplate | None:
    if not isinstance(op, Operator) or isinstance(op, qp.operation.Channel | qp.ops.Exp):
        return None
    if not isinstance(op, _MATRIX_OPERATORS) and op.has_decomposition:
        return None
    if not 0 < len(op.wires) <= _MAX_MATRIX_WIRES or op.batch_size is not None:
        return None
    if has_traced_parameters(op) or not (op.has_matrix or op.has_sparse_matrix):
        return None
    op = detach_parameters(op)
    matrix = op.matrix() if op.has_matrix else op.sparse_matrix().toarray()
    return _get_matrix_template(np.asarray(matrix, complex).tobytes(), 2 ** len(op.wires), op.name)


@lru_cache(maxsize=32)
def _get_matrix_template(matrix_bytes: bytes, dim: int, name: str) -> GateTemplate:
    matrix = np.frombuffer(matrix_bytes, complex).reshape(dim, dim)
    try:
        # The backward pass inverts each gate with its adjoint, which requires a unitary.
        unitary = validate_unitary(matrix, name)
    except ValueError as error:
        raise UnsupportedGateError(str(error)) from error
    return GateTemplate(unitary[None])
