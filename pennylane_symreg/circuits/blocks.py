"""The two-wire blocks of a QCNN, and the parser of each notation for them."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
import pennylane as qp

from .._core.types import Operator
from .._core.validation import validate_choice
from .ansatz import EXTRA_GATE_NAMES, Ansatz, Gate

type GateLike = int | str | type[Operator]
"""An index from 1 to 13, a PennyLane gate class, or its name."""

type BlockLike = str | Ansatz | Callable[..., object] | Iterable[Any]
"""A name such as `"hkp1"`, gates, `(gate, wire)` pairs, or a function `(weights, wires)`."""

_ONE_WIRE_GATES = ("PauliX", "PauliY", "PauliZ", "Identity", "RX", "RY", "RZ")
_TWO_WIRE_GATES = ("CNOT", "CY", "CZ", "CRX", "CRY", "CRZ")

GATE_TABLE = dict(enumerate([*_ONE_WIRE_GATES, *_TWO_WIRE_GATES], start=1))
"""The search paper's Table 1: the PennyLane gate name for each index."""

GATE_NAMES = dict(enumerate([*GATE_TABLE.values(), *EXTRA_GATE_NAMES], start=1))
"""Table 1, extended by every other gate that a block supports. Saved files store these indices."""

GATE_INDICES = {name: index for index, name in GATE_NAMES.items()}

# The length of the weight vector that a block function receives.
_MAX_FUNCTION_WEIGHTS = 256


def is_two_wire(name: str) -> bool:
    """Return whether the PennyLane gate `name` acts on two wires."""
    return bool(getattr(qp, name).num_wires == 2)


def get_gate_name(gate: object) -> str | None:
    """Return PennyLane's name for a `GateLike`, or None if blocks do not support `gate`."""
    if isinstance(gate, Real) and not isinstance(gate, bool):
        return GATE_TABLE.get(gate)  # type: ignore[call-overload]
    gate_class = gate
    if isinstance(gate, str):
        gate_class = getattr(qp, gate, None)
    name = getattr(gate_class, "__name__", "")
    if name in GATE_INDICES and getattr(qp, name) is gate_class:
        return name
    return None


def _assemble_block(names_and_wires: Iterable[tuple[str, int]]) -> Ansatz:
    """Build a block from `(gate name, first wire)` pairs, with a separate weight for each angle."""
    gates = []
    next_weight = 0
    for name, first_wire in names_and_wires:
        wires: tuple[int, ...] = (first_wire,)
        if is_two_wire(name):
            wires = (first_wire, 1 - first_wire)
        angle_count = getattr(qp, name).num_params
        if angle_count:
            gates.append(Gate(name, wires, next_weight))
        else:
            gates.append(Gate(name, wires))
        next_weight += angle_count
    return Ansatz(tuple(gates), n_wires=2)


def _parse_block_text(text: str) -> Ansatz:
    """Build a block of one-angle gates from tokens of the form `<gate name>:<first wire>`."""
    tokens = [token.split(":") for token in text.split()]
    block = _assemble_block((name, int(wire)) for name, wire in tokens)
    gates = tuple(factor for gate in block.gates for factor in gate.decompose())
    return Ansatz(gates, n_wires=2)


HKP_BLOCKS = {
    "hkp1": _parse_block_text("RY:0 RY:1 CNOT:0"),
    "hkp2": _parse_block_text("Hadamard:0 Hadamard:1 CZ:0 RX:0 RX:1"),
    "hkp3": _parse_block_text("RY:0 RY:1 CNOT:1 RY:0 RY:1 CNOT:0"),
    "hkp4": _parse_block_text("RY:0 RY:1 CRZ:1 RY:0 RY:1 CRZ:0"),
    "hkp5": _parse_block_text("RY:0 RY:1 CRX:1 RY:0 RY:1 CRX:0"),
    "hkp6": _parse_block_text("RY:0 RY:1 CNOT:0 RY:0 RY:1 CNOT:0 RY:0 RY:1"),
    "hkp7": _parse_block_text("RX:0 RX:1 RZ:0 RZ:1 CRZ:1 CRZ:0 RX:0 RX:1 RZ:0 RZ:1"),
    "hkp8": _parse_block_text("RX:0 RX:1 RZ:0 RZ:1 CRX:1 CRX:0 RX:0 RX:1 RZ:0 RZ:1"),
    "hkp9": _parse_block_text("U3:0 U3:1 CNOT:0 RY:0 RZ:1 CNOT:1 RY:0 CNOT:0 U3:0 U3:1"),
}
"""The nine convolution blocks of Hur, Kim and Park (2022)."""

HKP_POOLING = _parse_block_text("CRZ:0 PauliX:0 CRX:0")
"""The pooling block of Hur, Kim and Park (2022), on the wires (discarded, retained)."""

_NAMED_BLOCKS = HKP_BLOCKS | {
    "hkp_pooling": HKP_POOLING,
    # Each of these two compiles to a single native two-qubit gate.
    "cz": _parse_block_text("RZ:0 RZ:1 RY:0 RY:1 CZ:0 RY:0 RY:1"),
    "cz_pooling": _parse_block_text("CZ:0 RY:1"),
    "none": Ansatz((), n_wires=2),
}


def build_block_ansatz(block: BlockLike, name: str = "block") -> Ansatz:
    """Convert a block in any notation to an ansatz on two wires.

    Args:
        block: The block. In a list, a gate without a wire at position j acts on wire j mod 2.
            The wire of a two-wire gate is its control.
        name: The name of the caller's parameter, for error messages.

    Examples:
        >>> build_block_ansatz([6, 6, 8]) == build_block_ansatz("hkp1")
        True
    """
    if isinstance(block, Ansatz):
        return block
    if isinstance(block, str):
        validate_choice(block, name, _NAMED_BLOCKS)
        return _NAMED_BLOCKS[block]
    if get_gate_name(block) is None and callable(block):
        return _record_block(block, name)
    entries = []
    if isinstance(block, Iterable):
        entries = list(block)
    if not entries:
        raise ValueError(
            f"`{name}` is {block!r}. Pass gate indices from 1 to 13, such as [6, 6, 8], a list of "
            "PennyLane gate classes, or a name such as 'hkp1'."
        )
    return _assemble_block(
        _parse_gate_entry(entry, position, name) for position, entry in enumerate(entries)
    )


def parse_layer_blocks(block: BlockLike) -> tuple[Ansatz, ...]:
    """Return one ansatz for all layers or, if `block` is a list of blocks, one for each layer."""
    if isinstance(block, Iterable) and not isinstance(block, str):
        block = list(block)
        if _is_block_list(block):
            return tuple(map(build_block_ansatz, block))
    return (build_block_ansatz(block),)


def describe_block(block: BlockLike) -> str:
    """Format `block` as text, omitting identity gates. A bar separates the blocks of layers.

    Examples:
        >>> describe_block([6, 4, 1, 8])
        'RY(0) X(0) CNOT(1,0)'
    """
    return " | ".join(map(_format_gates, parse_layer_blocks(block)))


def _format_gates(block: Ansatz) -> str:
    tokens = []
    for gate in block.gates:
        if gate.name != "Identity":
            short_name = gate.name.removeprefix("Pauli")
            wire_list = ",".join(map(str, gate.wires))
            tokens.append(f"{short_name}({wire_list})")
    if not tokens:
        return "I"
    return " ".join(tokens)


def _convert_to_builtin(entry: Any) -> Any:
    """Convert an array to a list, or to a scalar if it has no axes. Other values pass through."""
    if hasattr(entry, "tolist"):
        return entry.tolist()
    return entry


def _is_block_list(entries: list[Any]) -> bool:
    """Return whether `entries` lists the blocks of layers, and not the gates of one block."""
    for entry in entries:
        if not _is_block(entry) and not isinstance(_convert_to_builtin(entry), list | tuple):
            return False
    return any(map(_is_block, entries))


def _is_block(entry: Any) -> bool:
    """Return whether `entry` is an entire block, and not a gate or a `(gate, wire)` pair."""
    entry = _convert_to_builtin(entry)
    if isinstance(entry, list | tuple):
        is_gate_and_wire = len(entry) == 2 and isinstance(entry[1], Real)
        return not is_gate_and_wire
    if isinstance(entry, str):
        return entry in _NAMED_BLOCKS
    is_function = callable(entry) and not isinstance(entry, type)
    return isinstance(entry, Ansatz) or is_function


def _parse_gate_entry(entry: Any, position: int, parameter_name: str) -> tuple[str, int]:
    """Return the gate name and the first wire of one entry of a gate list.

    Args:
        entry: A `GateLike`, or a `(gate, wire)` pair.
        position: The index of `entry` in the list, which determines the default wire.
        parameter_name: The name of the caller's parameter, for the error message.
    """
    entry = _convert_to_builtin(entry)
    gate = entry
    wire = position % 2
    if isinstance(entry, list | tuple) and len(entry) == 2:
        gate, wire = entry
    gate_name = get_gate_name(gate)
    if gate_name is None or isinstance(wire, bool) or wire not in (0, 1):
        raise ValueError(
            f"`{parameter_name}` contains {entry} at position {position}. Pass a gate index from 1 "
            "to 13, a standard PennyLane gate class on one or two wires, such as `qp.RY`, or a "
            "pair (gate, wire) whose wire is 0 or 1."
        )
    return gate_name, int(wire)


def _record_block(function: Callable[..., object], parameter_name: str) -> Ansatz:
    """Convert a block `function` to an ansatz, by calling it with distinct probe weights.

    The value of each angle identifies its weight. One call has positive weights and one has
    negative weights, which exposes a function that branches on them or transforms them.
    """
    rng = np.random.default_rng(0)
    probes = [rng.uniform(0, 7, _MAX_FUNCTION_WEIGHTS), rng.uniform(-7, 0, _MAX_FUNCTION_WEIGHTS)]
    try:
        with qp.QueuingManager.stop_recording():
            tapes = [qp.tape.make_qscript(function)(probe, [0, 1]) for probe in probes]
    except Exception as error:
        error.add_note(
            f"`{parameter_name}` is called as `f(weights, wires)`. Read `weights[0]` and so on."
        )
        raise
    with qp.QueuingManager.stop_recording():
        gates, second_call_gates = (
            list(_identify_gates(tape.circuit, probe.tolist(), parameter_name))
            for tape, probe in zip(tapes, probes, strict=True)
        )
    if gates != second_call_gates or not gates:
        raise ValueError(
            f"`{parameter_name}` must queue one or more gates, the same ones for all weights."
        )

    used_weights = sorted({weight for gate in gates for weight in gate.weights})
    if len(used_weights) == _MAX_FUNCTION_WEIGHTS:
        raise ValueError(
            f"`{parameter_name}` reads all {_MAX_FUNCTION_WEIGHTS} weights that it receives. Read "
            "a fixed number by index."
        )
    consecutive_indices: dict[int | None, int] = {
        weight: index for index, weight in enumerate(used_weights)
    }
    renumbered_gates = tuple(
        gate._replace(weight=consecutive_indices.get(gate.weight)) for gate in gates
    )
    return Ansatz(renumbered_gates, n_wires=2)


def _identify_gates(
    operations: Iterable[Operator], probe_weights: list[float], parameter_name: str
) -> Iterator[Gate]:
    """Yield the gates of recorded operators, decomposing those that blocks do not support.

    Args:
        operations: The operators that a block function queued.
        probe_weights: The weights that it received. Each angle must equal one of them.
        parameter_name: The name of the caller's parameter, for the error message.
    """
    for op in operations:
        gate_name = get_gate_name(type(op))
        if gate_name is None and getattr(op, "has_decomposition", False):
            yield from _identify_gates(op.decomposition(), probe_weights, parameter_name)
            continue
        angles = [np.asarray(angle).tolist() for angle in getattr(op, "data", ())]
        if (
            gate_name is None
            or not set(op.wires) <= {0, 1}
            or any(angle not in probe_weights for angle in angles)
        ):
            raise ValueError(
                f"`{parameter_name}` queues {op}. A block consists of standard gates on its two "
                "`wires`, and each angle is one entry of `weights`. For any other circuit, write "
                "the whole QNode and pass it to `QNNClassifier(circuit=...)`."
            )
        if not angles:
            yield Gate(gate_name, op.wires.labels)
            continue
        weight_indices = [probe_weights.index(angle) for angle in angles]
        gate = Gate(gate_name, op.wires.labels, weight_indices[0])
        if weight_indices == list(gate.weights):
            yield gate
            continue
        # A `Gate` reads consecutive weights, so any other indices require its one-angle factors.
        for factor in gate.decompose():
            angle_index = factor.weights[0] - weight_indices[0]
            yield factor._replace(weight=weight_indices[angle_index])
