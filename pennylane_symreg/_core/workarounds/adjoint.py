"""Restrict a tape to the gates that Lightning's adjoint method differentiates correctly."""

import pennylane as qp

from ..types import Operator, Tape
from .decomposition import expand_controlled_gate

# At some other gates, even fixed ones, Lightning's adjoint method miscounts the parameters and
# returns a wrong gradient. DiagonalQubitUnitary, BlockEncode and OrbitalRotation are examples.
_ADJOINT_GATES = frozenset(
    {"RX", "RY", "RZ", "CRX", "CRY", "CRZ", "PhaseShift", "ControlledPhaseShift", "GlobalPhase"}
    | {"IsingXX", "IsingXY", "IsingYY", "IsingZZ", "MultiRZ", "QubitUnitary"}
    | {"SingleExcitation", "DoubleExcitation"}
)
# Lightning itself decomposes these into `_ADJOINT_GATES`.
_ADJOINT_TEMPLATES = frozenset(
    {"Rot", "U1", "U2", "U3", "AngleEmbedding", "BasicEntanglerLayers", "StronglyEntanglingLayers"}
)


def decompose_for_adjoint(tape: Tape, *, keep_templates: bool = True) -> Tape:
    """Decompose a tape into gates that Lightning's adjoint method differentiates correctly.

    Args:
        tape: The circuit.
        keep_templates: Whether to keep the templates that Lightning itself decomposes correctly.
    """
    supported_names = _ADJOINT_GATES
    if keep_templates:
        supported_names = _ADJOINT_GATES | _ADJOINT_TEMPLATES

    def is_supported(op: Operator) -> bool:
        return not op.data or op.name in supported_names

    (tape,), _ = qp.devices.preprocess.decompose(tape, is_supported, decomposer=_decompose_gate)
    return tape


def _decompose_gate(op: Operator) -> list[Operator]:
    if not op.has_decomposition:
        return [qp.QubitUnitary(qp.matrix(op), op.wires)]
    gates = []
    for gate in op.decomposition():
        gates += expand_controlled_gate(gate)
    return gates
