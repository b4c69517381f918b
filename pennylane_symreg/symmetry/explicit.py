"""Symmetries that the user states: Pauli strings, wire permutations, matrices and operators."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pennylane as qp

from .._core.tensors import detach_to_numpy
from .._core.types import Operator, Tape, Tensor, WireOrder
from .._core.validation import check_memory_limit, validate_unitary
from .._core.workarounds import detach_parameters
from ..density.states import find_connected_groups
from .factor import PAULIS, Factor
from .symmetry import Symmetry, format_permutation


def pauli_symmetry(string: str) -> Symmetry:
    """Return the Pauli string with one letter per wire, such as `"IIXX"`.

    Examples:
        >>> pauli_symmetry("ZI").matrix().diagonal().tolist()
        [1.0, 1.0, -1.0, -1.0]
    """
    if not is_pauli_string(string):
        raise ValueError(f"`string` is {string!r}. Pass one of I, X, Y and Z for each wire.")
    factors = tuple(
        Factor([position], PAULIS[letter])
        for position, letter in enumerate(string)
        if letter != "I"
    )
    return Symmetry(string, "pauli", len(string), factors)


def permutation_symmetry(order: Sequence[int]) -> Symmetry:
    """Return the permutation that moves the state of position `order[k]` to position `k`.

    This is the convention of `qp.Permute`.

    Examples:
        >>> [permutation_symmetry(order).name for order in ([1, 0, 2], [3, 2, 1, 0], [1, 2, 0])]
        ['swap (0 1)', 'reversal (0 3)(1 2)', 'shift (0 1 2)']
    """
    if np.ndim(order) != 1 or len(order) == 0 or sorted(order) != list(range(len(order))):
        raise ValueError(f"`order` is {order!r}. Pass each of the positions 0 to n - 1 once.")
    sources = tuple(map(int, order))
    return Symmetry(format_permutation(sources), "permutation", len(sources), order=sources)


def matrix_symmetry(unitary: Tensor, *, name: str = "matrix") -> Symmetry:
    """Return the symmetry that has a given matrix.

    Args:
        unitary: A unitary matrix of shape `(2**n, 2**n)`.
        name: The name of the symmetry in reports.

    Examples:
        >>> matrix_symmetry([[0, 1], [1, 0]], name="flip")
        Symmetry('flip', n_wires=1)
    """
    matrix = _convert_to_unitary(unitary)
    n_wires = len(matrix).bit_length() - 1
    if n_wires == 0:
        raise ValueError("`symmetry` is a 1 by 1 matrix. Pass a unitary on at least one wire.")
    return Symmetry(name, "matrix", n_wires, (Factor(range(n_wires), matrix),))


def operator_symmetry(operator: Operator, wires: WireOrder) -> Symmetry:
    """Return a PennyLane operator as a symmetry, preserving its product structure.

    Args:
        operator: A unitary operator on some of `wires`.
        wires: The circuit's wire labels, in order.

    Examples:
        >>> operator_symmetry(qp.X("a") @ qp.Z("c"), ["a", "b", "c"])
        Symmetry('XIZ', n_wires=3)
    """
    positions = {wire: position for position, wire in enumerate(wires)}
    missing_wires = [wire for wire in operator.wires if wire not in positions]
    if missing_wires:
        raise ValueError(
            f"`symmetry` acts on wires {missing_wires}, which are not among the circuit's "
            f"{list(wires)}. Use the circuit's labels."
        )
    if isinstance(operator, qp.operation.Channel | qp.operation.StatePrepBase):
        raise ValueError(f"`symmetry` is {operator.name}, which is not unitary. Pass a gate.")
    with qp.QueuingManager.stop_recording():
        gates = _split_operator(detach_parameters(operator))
        pauli_string = _find_pauli_string(operator, wires)
        if pauli_string is not None:
            return pauli_symmetry(pauli_string)
        if all(isinstance(gate, qp.SWAP) for gate in gates):
            return permutation_symmetry(_compose_swaps(gates, positions))
        factors = _build_factors(gates, list(wires), positions)
    return Symmetry(operator.name, "matrix", len(positions), factors)


def convert_to_symmetry(symmetry: Any, wires: WireOrder) -> Symmetry:
    """Convert `symmetry` to a `Symmetry` on `wires`.

    Args:
        symmetry: A `Symmetry`, a Pauli string, a PennyLane operator or a matrix.
        wires: The circuit's wire labels, in order.
    """
    if isinstance(symmetry, Operator):
        return operator_symmetry(symmetry, wires)
    if isinstance(symmetry, str):
        symmetry = pauli_symmetry(symmetry)
    elif not isinstance(symmetry, Symmetry):
        if not hasattr(symmetry, "__len__"):
            raise ValueError(
                f"`symmetry` is {symmetry!r}. Pass a name such as 'spectral', a `Symmetry`, a "
                "unitary matrix, a PennyLane operator with its wires, or maps in a `FeatureGroup`."
            )
        symmetry = matrix_symmetry(symmetry)
    return symmetry.align_to_wires(wires)


def is_pauli_string(value: object) -> bool:
    """Return whether `value` is a non-empty string of the letters I, X, Y and Z."""
    return isinstance(value, str) and bool(value) and set(value) <= set("IXYZ")


def _split_operator(operator: Operator) -> list[Operator]:
    """Split a product or a permutation into its gates, in time order."""
    if isinstance(operator, qp.ops.Prod):
        return list(chain.from_iterable(map(_split_operator, reversed(operator.operands))))
    if isinstance(operator, qp.Permute):
        return operator.decomposition()
    return [operator]


def _find_pauli_string(operator: Operator, wires: WireOrder) -> str | None:
    """Return the letters on `wires` if `operator` is one Pauli word with coefficient 1."""
    sentence = operator.pauli_rep
    if sentence is None or len(sentence) != 1:
        return None
    word, coefficient = next(iter(sentence.items()))
    if coefficient != 1:
        return None
    return "".join(word[wire] for wire in wires)


def _compose_swaps(swaps: Sequence[Operator], positions: Mapping[Hashable, int]) -> list[int]:
    """Return the permutation of `swaps`, where `positions` maps each wire to its position."""
    order = list(range(len(positions)))
    for swap in swaps:
        first, second = (positions[wire] for wire in swap.wires)
        first_source = order[first]
        order[first] = order[second]
        order[second] = first_source
    return order


def _build_factors(
    gates: Sequence[Operator], wires: WireOrder, positions: Mapping[Hashable, int]
) -> tuple[Factor, ...]:
    """Multiply each connected set of gates into one factor.

    Args:
        gates: The gates in time order. A global phase, which has no wires, joins the first factor.
        wires: The wire at each position.
        positions: The position of each wire.
    """
    first_position = next((positions[wire] for gate in gates for wire in gate.wires), 0)
    supports = []
    for gate in gates:
        support = [positions[wire] for wire in gate.wires]
        if not support:
            support = [first_position]
        supports.append(support)
    factors = []
    for component in find_connected_groups(supports):
        check_memory_limit(
            64 * 4 ** len(component),
            f"The matrix of `symmetry` on {len(component)} wires",
            "Pass a product of smaller operators, a Pauli string or a permutation.",
        )
        component_gates = [
            gate for gate, support in zip(gates, supports, strict=True) if support[0] in component
        ]
        component_wires = [wires[position] for position in component]
        matrix = qp.matrix(Tape(component_gates), wire_order=component_wires)
        factors.append(Factor(component, _convert_to_unitary(matrix)))
    return tuple(factors)


def _convert_to_unitary(values: Tensor) -> np.ndarray:
    """Return a validated copy of `values`, without the rounding error of single precision."""
    if hasattr(values, "shape"):
        values = detach_to_numpy(values)
    matrix = validate_unitary(values, "symmetry")
    probe = np.cos(np.arange(len(matrix)) ** 2)
    unitarity_error = np.abs(matrix.conj().T @ (matrix @ probe) - probe).max()
    if unitarity_error < 1e-12:
        return matrix.copy()
    return 1.5 * matrix - 0.5 * matrix @ (matrix.conj().T @ matrix)  # A Newton-Schulz step.
