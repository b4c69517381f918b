"""The symmetry paper's ansatz."""

from collections.abc import Sequence
from itertools import combinations, pairwise

from .._core.validation import MAX_WIRES, check_gate_count, validate_choice, validate_integer
from .ansatz import Ansatz, Gate


def build_layered_ansatz(
    n_wires: int,
    depth: int,
    *,
    entangler: str = "CZ",
    topology: str = "chain",
    rotations: Sequence[str] = ("RZ", "RY"),
) -> Ansatz:
    """Build W of Eq. 1 and 2: `depth` layers of rotations on every wire, then entangling gates.

    The weights reshape to `(-1, len(rotations), n_wires)`, with one entry for each layer of
    rotations. The middle axis is in the order of Eq. 2's matrix product, so the last rotation comes
    first.

    Args:
        n_wires: The number of wires.
        depth: The number of layers.
        entangler: The two-wire gate, `"CZ"` or `"CNOT"`.
        topology: The pairs that it acts on: `"chain"`, `"ring"`, `"all"` or `"line"`. A line has
            the pairs of a chain in two parallel rounds, and ends with one more layer of rotations.
        rotations: The gate names of the rotations on each wire, in time order.

    Examples:
        >>> build_layered_ansatz(5, 2).n_weights
        20
    """
    n_wires = validate_integer(n_wires, "n_wires", limit=MAX_WIRES)
    depth = validate_integer(depth, "depth")
    validate_choice(entangler, "entangler", ("CZ", "CNOT"))
    max_pairs = n_wires
    if topology == "all":
        max_pairs = n_wires * (n_wires - 1) // 2
    gates_per_layer = n_wires * len(rotations) + max_pairs
    check_gate_count(depth * gates_per_layer, "Lower `depth` or `n_wires`.")
    validate_choice(topology, "topology", ("chain", "ring", "all", "line"))

    pairs = _list_wire_pairs(n_wires, topology)
    gates: list[Gate] = []
    for layer in range(depth):
        gates += _build_rotation_layer(layer, n_wires, rotations)
        gates += [Gate(entangler, pair) for pair in pairs]
    if topology == "line":  # A CZ directly before the measurement would change no outcome.
        gates += _build_rotation_layer(depth, n_wires, rotations)
    return Ansatz(tuple(gates), n_wires)


def list_brickwork_pairs(wires: Sequence[int]) -> list[tuple[int, int]]:
    """Return the neighbouring pairs of `wires`: those at even positions, then those at odd ones."""
    pairs = list(pairwise(wires))
    return pairs[0::2] + pairs[1::2]


def _build_rotation_layer(layer: int, n_wires: int, rotations: Sequence[str]) -> list[Gate]:
    last_weight_row = (layer + 1) * len(rotations) - 1
    gates = []
    for wire in range(n_wires):
        for rotation_index, name in enumerate(rotations):
            weight_row = last_weight_row - rotation_index
            gates.append(Gate(name, (wire,), weight_row * n_wires + wire))
    return gates


def _list_wire_pairs(n_wires: int, topology: str) -> list[tuple[int, int]]:
    if topology == "all":
        return list(combinations(range(n_wires), 2))
    if topology == "line":
        return list_brickwork_pairs(range(n_wires))
    pairs = list(pairwise(range(n_wires)))
    # On two wires, a CZ that closes the ring would cancel the first one.
    if topology == "ring" and n_wires > 2:
        pairs.append((n_wires - 1, 0))
    return pairs
