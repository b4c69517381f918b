"""The two-wire blocks that a search may try, and their encoding as vectors of choices."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pennylane as qp

from .._core.storage import storable
from .._core.validation import validate_choice, validate_integer
from ..circuits.blocks import GATE_INDICES, GATE_NAMES, GATE_TABLE, GateLike, get_gate_name
from ..errors import TooLargeError
from .equivalence import (
    IDENTITY_INDEX,
    Block,
    compute_circuit_key,
    count_angles,
    is_one_wire,
    simplify_block,
)

MAX_GATES = 64
"""The maximum length of a block."""

MAX_VECTORS = 500_000
"""The maximum number of choice vectors in a space whose circuits are enumerated."""


@storable("GateSpace")
@dataclass(frozen=True)
class GateSpace:
    """All blocks of `n_gates` gates. A block is encoded as one choice per gate, counted from 1.

    Attributes:
        n_gates: The length of a block.
        place_wires: Whether a choice also selects the wire. If so, the first half of the options
            are the gates on wire 0, and the second half are the same gates on wire 1. Otherwise
            each gate is one option, and gate j acts on wire j mod 2.
        gates: Gate indices from `parse_gate_indices`, or None for the paper's table of 13.

    Examples:
        >>> GateSpace(3, place_wires=True).decode([6, 19, 8])
        ((6, 0), (6, 1), (8, 0))
        >>> len(GateSpace(1, place_wires=True).list_distinct_choices())
        24
    """

    n_gates: int
    place_wires: bool
    gates: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        validate_choice(self.place_wires, "place_wires", (True, False))
        if validate_integer(self.n_gates, "n_gates") > MAX_GATES:
            raise TooLargeError(
                f"`n_gates` is {self.n_gates}, and the limit is {MAX_GATES}. Lower it: 18 gates "
                "can already express every two-wire block."
            )

    @cached_property
    def table(self) -> tuple[int, ...]:
        """The index of each gate that a block may contain."""
        if self.gates:
            return self.gates
        return tuple(GATE_TABLE)

    @property
    def n_options(self) -> int:
        """The number of values that one choice can take."""
        if self.place_wires:
            return 2 * len(self.table)
        return len(self.table)

    def compute_prior(self, rotation_bias: float) -> np.ndarray:
        """Return the probability of each option, with shape `(n_options,)`.

        A rotation is `rotation_bias` times as likely as the identity.
        """
        gate_odds = []
        for gate_index in self.table:
            odds = 1.0
            if count_angles(gate_index):
                odds = rotation_bias
            if self.gates and gate_index != IDENTITY_INDEX:
                # In a user's gate set, only fixed gates may entangle or change the rotation axis.
                odds = max(odds, rotation_bias / 2)
            gate_odds.append(odds)
        option_odds = np.resize(gate_odds, self.n_options)
        return option_odds / option_odds.sum()

    def decode(self, choices: Iterable[int]) -> Block:
        """Return the `(gate_index, wire)` pairs that `choices` encode."""
        slots = []
        for position, choice in enumerate(choices):
            wire, table_index = divmod(int(choice) - 1, len(self.table))
            if not self.place_wires:
                wire = position % 2
            slots.append((self.table[table_index], wire))
        return tuple(slots)

    def encode(self, block: Block) -> list[int]:
        """Return the choices that encode `block`. This is the inverse of `decode`."""
        wire_stride = 0
        if self.place_wires:
            wire_stride = len(self.table)
        return [self.table.index(gate_index) + 1 + wire_stride * wire for gate_index, wire in block]

    def simplify(self, block: Block) -> Block:
        """Replace redundant gates by identities, unless the result has a gate outside `table`."""
        simplified_block = simplify_block(block)
        if all(gate_index in self.table for gate_index, _ in simplified_block):
            return simplified_block
        return block

    def build_costliest_block(self, n_entanglers: int) -> Block:
        """Return the block that takes the most circuits to differentiate, for a dry run.

        If that has no two-wire gate, up to `n_entanglers` of them are added from `table`. The block
        is then longer than `n_gates`, and bounds both the circuits and the gates of a candidate.
        """
        costliest_index = max(self.table, key=_compute_gate_cost)
        entangler_indices = []
        if is_one_wire((costliest_index, 0)):
            entangler_indices = [index for index in self.table if not is_one_wire((index, 0))]
        slots = []
        for position in range(self.n_gates):
            slots.append((costliest_index, position % 2))
            if entangler_indices and position < n_entanglers:
                slots.append((entangler_indices[0], position % 2))
        return tuple(slots)

    def list_distinct_choices(self) -> list[list[int]]:
        """Return the choices of one block for each distinct circuit."""
        if self.n_options ** int(self.n_gates) > MAX_VECTORS:
            raise TooLargeError(
                f"An exhaustive search of {self.n_gates} gates has {self.n_options}**"
                f"{self.n_gates} vectors, and the limit is {MAX_VECTORS:,}. Lower `n_gates`, "
                "or use `method='pso'`."
            )
        # Equivalent prefixes have equivalent extensions, so only one of them is extended.
        prefixes: list[list[int]] = [[]]
        for _ in range(self.n_gates):
            choices_by_key = {}
            for prefix in prefixes:
                for option in range(1, self.n_options + 1):
                    choices = [*prefix, option]
                    choices_by_key[compute_circuit_key(self.decode(choices))] = choices
            prefixes = list(choices_by_key.values())
        return prefixes


def parse_gate_indices(gates: Iterable[GateLike]) -> tuple[int, ...]:
    """Validate the `gates` of a search, and return their sorted indices, with the identity's."""
    if isinstance(gates, str) or not isinstance(gates, Iterable):
        gates = [gates]
    gate_indices = {IDENTITY_INDEX}
    for gate in gates:
        gate_name = get_gate_name(gate)
        if gate_name is None:
            raise ValueError(
                f"`gates` contains {gate!r}. Pass PennyLane gate classes, such as `[qp.RZ, qp.SX, "
                f"qp.CZ]`, from {', '.join(GATE_INDICES)}."
            )
        gate_indices.add(GATE_INDICES[gate_name])
    if not any(map(count_angles, gate_indices)):
        raise ValueError(
            "`gates` has no rotation, so there are no weights to train. Add one, such as `qp.RY`."
        )
    return tuple(sorted(gate_indices))


def format_block(block: Block) -> tuple[tuple[int | str, int], ...]:
    """Return `block` as users write it: a gate outside the paper's table is given by name."""
    pairs: list[tuple[int | str, int]] = []
    for gate_index, wire in block:
        if gate_index in GATE_TABLE:
            pairs.append((gate_index, wire))
        else:
            pairs.append((GATE_NAMES[gate_index], wire))
    return tuple(pairs)


def _compute_gate_cost(gate_index: int) -> tuple[int, bool]:
    """Return a gate's number of parameter-shift circuits, and whether it has two wires."""
    gate_class = getattr(qp, GATE_NAMES[gate_index])
    is_two_wire = not is_one_wire((gate_index, 0))
    shifts_per_angle = 2
    if is_two_wire:
        shifts_per_angle = 4
    return gate_class.num_params * shifts_per_angle, is_two_wire
