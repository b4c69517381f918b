"""Decompositions that preserve the derivatives which PennyLane's own decompositions lose."""

from collections.abc import Sequence

import numpy as np
import pennylane as qp
from pennylane.operation import StatePrepBase
from pennylane.ops.op_math import Adjoint, Controlled, Exp
from pennylane.pauli import PauliSentence, PauliWord

from ..tensors import detach_to_numpy, is_traced
from ..types import Operator
from .constants import has_only_numpy_parameters
from .exponentials import contains_exponential, convert_exponential_to_matrix, decompose_exponential
from .gradient_checks import check_gradient
from .pauli import build_pauli_rotation, convert_to_pauli_sentence, has_commuting_words
from .state_preparation import merge_preparations


def convert_to_differentiable_gates(
    operations: Sequence[Operator], *, as_matrices: bool
) -> list[Operator]:
    """Replace the gates that PennyLane differentiates incorrectly.

    Args:
        operations: The gates of a circuit, in time order.
        as_matrices: Whether the exponential of a sum may remain one matrix instead of rotations.

    Raises:
        UnsupportedGateError: If such a gate has no replacement.
    """
    gates = []
    for op in merge_preparations(operations):
        gates += _expand_exponentials(op, as_matrices=as_matrices)
    for index, gate in enumerate(gates):
        is_initial_state = index == 0 and isinstance(gate, StatePrepBase)
        if not is_initial_state:
            check_gradient(gate)
    return gates


def decompose_once(op: Operator) -> list[Operator] | None:
    """Decompose `op` by one level, never through a matrix that is being differentiated.

    Angles that are computed from a matrix silently lose their derivative at some points, such as
    the identity. PennyLane decomposes a controlled gate through such angles.

    Returns:
        The gates, or None if `op` has no such decomposition.
    """
    if isinstance(op, Adjoint | Controlled):
        base_gates = decompose_once(op.base)
        if base_gates is None:
            return None
        return _apply_modifier(op, base_gates)
    if isinstance(op, Exp):
        return decompose_exponential(op)
    if isinstance(op, qp.ops.Pow) and isinstance(op.base, Exp):
        return [op.base.pow(op.z)]  # `op.decomposition()` raises.
    has_traced_matrix = isinstance(op, qp.QubitUnitary | qp.StatePrep) and is_traced(op.data[0])
    if has_traced_matrix or not getattr(op, "has_decomposition", False):
        return None
    check_gradient(op)
    if isinstance(op, qp.FABLE) and is_traced(op.data[0]):
        # With `tol >= 0`, FABLE omits the rotations by 0, and so their derivatives.
        return list(op.compute_decomposition(op.data[0], op.wires, tol=-1))
    return list(op.decomposition())


def expand_controlled_gate(op: Operator) -> list[Operator]:
    """Rewrite a trainable controlled gate as Pauli rotations, which every device differentiates.

    PennyLane decomposes such a gate through its matrix, and loses the derivative at the identity.
    Any other operator is returned as `[op]`.
    """
    if isinstance(op, Adjoint) and op.data:
        base_gates = expand_controlled_gate(op.base)
        if base_gates[0] is op.base:
            return [op]
        return _apply_modifier(op, base_gates)
    is_generic_controlled = isinstance(op, Controlled) and op.name.startswith("C(")
    if not is_generic_controlled:
        return [op]
    if not (isinstance(op.base, qp.GlobalPhase) or _may_be_singular(op)):
        return [op]
    if len(op.base.data) == 1 and op.base.has_generator:
        return _expand_controlled_rotation(op)

    decomposition = decompose_once(op)
    if decomposition is None:
        return [op]
    gates = []
    for gate in decomposition:
        gates += expand_controlled_gate(gate)
    return gates


def _expand_controlled_rotation(op: Controlled) -> list[Operator]:
    """Return one rotation per Pauli word of the generator, or `[op]` if they do not commute."""
    generator = convert_to_pauli_sentence(qp.generator(op.base, format="observable"))
    if not has_commuting_words(generator):
        return [op]
    for wire, value in zip(op.control_wires, op.control_values, strict=True):
        projector = PauliSentence({PauliWord({}): 0.5, PauliWord({wire: "Z"}): 0.5 - value})
        generator = generator @ projector
    return [
        build_pauli_rotation(word, -op.data[0] * float(np.real(coefficient)))
        for word, coefficient in generator.items()
    ]


def _may_be_singular(op: Operator) -> bool:
    """Return whether a traced parameter of `op` is abstract, or is near a multiple of pi."""
    parameters, _ = qp.pytrees.flatten(op)
    traced_parameters = [value for value in parameters if is_traced(value)]
    if any(map(qp.math.is_abstract, traced_parameters)):
        return True
    return any(np.abs(np.sin(detach_to_numpy(value))).min() < 1e-6 for value in traced_parameters)


def _expand_exponentials(op: Operator, *, as_matrices: bool) -> list[Operator]:
    """Rewrite the exponentials in `op`, which are wrong under autograd and parameter-shift.

    With `as_matrices`, an exponential becomes one matrix instead of rotations.
    """
    if not (contains_exponential(op) or isinstance(op, qp.FABLE)):
        return [op]
    if as_matrices and has_only_numpy_parameters(op):
        return [op]
    if isinstance(op, Exp):
        return _expand_single_exponential(op, as_matrices=as_matrices)
    if isinstance(op, Adjoint | Controlled):
        return _apply_modifier(op, _expand_exponentials(op.base, as_matrices=as_matrices))

    decomposition = decompose_once(op)
    if decomposition is None:
        return [op]
    gates = []
    for gate in decomposition:
        gates += _expand_exponentials(gate, as_matrices=as_matrices)
    return gates


def _expand_single_exponential(op: Exp, *, as_matrices: bool) -> list[Operator]:
    sentence = op.base.pauli_rep
    is_single_word = sentence is not None and len(sentence) == 1
    if is_single_word and has_only_numpy_parameters(op):
        return [op]
    if not as_matrices:
        gates = decompose_exponential(op)
        if gates is not None:
            return gates
    return [convert_exponential_to_matrix(op)]


def _apply_modifier(op: Adjoint | Controlled, base_gates: Sequence[Operator]) -> list[Operator]:
    """Apply the adjoint or the controls of `op` to `base_gates`, the decomposition of its base."""
    if isinstance(op, Adjoint):
        return [Adjoint(gate) for gate in reversed(base_gates)]
    controlled_gates = []
    for gate in base_gates:
        if isinstance(gate, qp.QubitUnitary):
            # `qp.ctrl` rejects a matrix that autograd is tracing.
            controlled_gates.append(Controlled(gate, op.control_wires, op.control_values))
        else:
            controlled_gates.append(qp.ctrl(gate, op.control_wires, op.control_values))
    return controlled_gates
