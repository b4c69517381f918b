"""The QCNNs that a search may try: their blocks, and optionally their wiring."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from .._core.storage import get_stored_fields, storable
from .._core.validation import validate_integer
from ..circuits import Ansatz, Outputs
from ..circuits.circuit import MAX_READOUT_WIRES
from ..circuits.qcnn import QCNNLayout, build_qcnn_layout, count_qcnn_layers
from ..training.config import TrainingConfig
from .equivalence import (
    IDENTITY,
    IDENTITY_INDEX,
    Block,
    compute_circuit_key,
    count_angles,
    is_one_wire,
)
from .gate_space import GateSpace, format_block

# The first option of a wiring setting is usually the best, so it has these odds against the rest.
_FIRST_OPTION_ODDS = 4

type Pooling = str | Ansatz
"""The name of a pooling block, or its compiled gates."""

type Wiring = tuple[Pooling, bool, int]
"""The `pooling`, `share_weights` and `n_readout_wires` of `qcnn_qnode`."""

WIRING_NAMES = ("pooling", "share_weights", "n_readout_wires")


@storable("Architecture", optional={"topology": "ring"})
class Architecture(NamedTuple):
    """One candidate QCNN."""

    blocks: tuple[Block, ...]  # One for each layer. Those past the last layer are unused.
    # None if the search fixes the wiring. All layers then share the only block.
    wiring: Wiring | None = None
    n_wires: int = 0  # The width, if it has a `wiring`.
    topology: str = "ring"  # Likewise.

    @property
    def used_blocks(self) -> tuple[Block, ...]:
        """The blocks that the circuit contains."""
        if self.wiring is None:
            return self.blocks
        _, _, n_readout_wires = self.wiring
        return self.blocks[: count_qcnn_layers(self.n_wires, n_readout_wires, self.topology)]

    @property
    def n_two_wire_gates(self) -> int:
        """The two-wire gates of the whole circuit, or under a fixed wiring those of the block."""
        if self.wiring is None:
            return sum(not is_one_wire(slot) for slot in self.blocks[0])
        return _build_layout(self).n_two_wire_gates


@lru_cache(maxsize=1024)
def _build_layout(architecture: Architecture) -> QCNNLayout:
    assert architecture.wiring is not None
    blocks = list(map(format_block, architecture.used_blocks))
    pooling, share_weights, n_readout_wires = architecture.wiring
    return build_qcnn_layout(
        blocks, architecture.n_wires, pooling, share_weights, n_readout_wires, architecture.topology
    )


@storable(
    "WideSpace",
    {
        "block_space": "blocks",
        "sharing_options": "sharings",
        "pooling_options": "poolings",
        "readout_options": "readouts",
    },
    optional={"topology": "ring"},
)
@dataclass(frozen=True)
class ArchitectureSpace:
    """A `SearchSpace` of QCNNs.

    A vector has `n_gates` choices for each layer, and then one for each setting of the wiring. A
    space without options, such as the paper's, fixes the wiring, and its vectors are one block.

    Attributes:
        block_space: The blocks of one layer.
        pooling_options: The values of `pooling` to try.
        sharing_options: The values of `share_weights` to try.
        readout_options: The values of `n_readout_wires` to try.
        n_wires: The width of the circuit.
        n_models: The number of models per candidate, which is above 1 for one-vs-rest.
        n_decisions: The number of decisions of each model, which determines the size of its head.
        max_parameters: The limit on the trained parameters of all models, with their heads.
        max_two_wire_gates: The limit on the two-wire gates of one circuit.
        topology: The `topology` of every candidate that has a wiring.
    """

    block_space: GateSpace
    pooling_options: tuple[Pooling, ...] = ()
    sharing_options: tuple[bool, ...] = ()
    readout_options: tuple[int, ...] = ()
    n_wires: int = 0
    n_models: int = 1
    n_decisions: int = 1
    max_parameters: int | None = None
    max_two_wire_gates: int | None = None
    topology: str = "ring"

    def __post_init__(self) -> None:
        if self.max_parameters is not None:
            validate_integer(self.max_parameters, "max_parameters")
        if self.max_two_wire_gates is not None:
            validate_integer(self.max_two_wire_gates, "max_two_wire_gates", minimum=0)
        if self.searches_wiring and not self._feasible_wirings:
            raise ValueError(
                f"The head and the pooling alone exceed `max_parameters={self.max_parameters}` "
                f"or `max_two_wire_gates={self.max_two_wire_gates}`. "
                "Raise the limit, lower `n_readout_wires`, or leave `pooling` to the search."
            )

    @property
    def searches_wiring(self) -> bool:
        """Whether the candidates choose their wiring, and a block for each layer."""
        return bool(self.readout_options)

    def compute_prior(self, rotation_bias: float) -> np.ndarray:
        gate_count = self._block_count * self.block_space.n_gates
        choice_priors = [self.block_space.compute_prior(rotation_bias)] * gate_count
        for options in self._wiring_options:
            other_count = len(options) - 1
            odds = np.r_[_FIRST_OPTION_ODDS * max(1, other_count), np.ones(other_count)]
            choice_priors.append(odds / odds.sum())
        option_count = max(map(len, choice_priors))
        return np.array([np.pad(prior, (0, option_count - len(prior))) for prior in choice_priors])

    def decode(self, choices: Iterable[int]) -> Architecture:
        if not self.searches_wiring:
            return Architecture((self.block_space.decode(choices),))
        *gate_choices, pooling_choice, sharing_choice, readout_choice = map(int, choices)
        choices_by_layer = np.reshape(gate_choices, (self._block_count, -1))
        blocks = tuple(map(self.block_space.decode, choices_by_layer))
        wiring = (
            self.pooling_options[pooling_choice - 1],
            self.sharing_options[sharing_choice - 1],
            self.readout_options[readout_choice - 1],
        )
        return self._create_candidate(blocks, wiring)

    def encode(self, candidate: Architecture) -> list[int]:
        choices = list(chain.from_iterable(map(self.block_space.encode, candidate.blocks)))
        if candidate.wiring is not None:
            for options, value in zip(self._wiring_options, candidate.wiring, strict=True):
                choices.append(options.index(value) + 1)
        return choices

    def compute_key(self, candidate: Architecture) -> Hashable:
        block_keys = map(compute_circuit_key, candidate.used_blocks)
        return (*block_keys, candidate.wiring)

    def find_redundant_choices(self, candidate: Architecture) -> list[int]:
        slots = chain.from_iterable(candidate.blocks)
        simplified_slots = chain.from_iterable(self.simplify(candidate).blocks)
        return [
            index
            for index, (slot, simplified) in enumerate(zip(slots, simplified_slots, strict=True))
            if simplified == IDENTITY and slot[0] != IDENTITY_INDEX
        ]

    def simplify(self, candidate: Architecture) -> Architecture:
        blocks = tuple(map(self.block_space.simplify, candidate.blocks))
        return candidate._replace(blocks=blocks)

    def enforce_limits(self, candidate: Architecture, rng: np.random.Generator) -> Architecture:
        if not self.searches_wiring:
            return candidate
        if candidate.wiring not in self._feasible_wirings:
            index = rng.integers(len(self._feasible_wirings))
            candidate = candidate._replace(wiring=self._feasible_wirings[index])
        while self._exceeds_limits(candidate):
            candidate = self._drop_random_gate(candidate, rng)
        return candidate

    def build_costliest_candidate(self) -> Architecture:
        limit = self.max_two_wire_gates
        if limit is not None:
            for n_entanglers in range(self.block_space.n_gates):
                candidate = self._build_largest_candidate(n_entanglers)
                if candidate.n_two_wire_gates >= limit:
                    return candidate
        return self._build_largest_candidate(self.block_space.n_gates)

    def list_distinct_choices(self) -> list[list[int]]:
        assert not self.searches_wiring
        return self.block_space.list_distinct_choices()

    def get_qcnn_arguments(self, candidate: Architecture) -> dict[str, Any]:
        """Return the arguments of `qcnn_qnode` that `candidate` decides."""
        if candidate.wiring is not None:
            blocks = tuple(map(format_block, candidate.used_blocks))
            wiring_arguments = dict(zip(WIRING_NAMES, candidate.wiring, strict=True))
            return {"block": blocks, **wiring_arguments}
        block = format_block(candidate.blocks[0])
        if self.block_space.place_wires:
            return {"block": block}
        return {"block": tuple(gate for gate, _ in block)}  # Each gate's wire is implied.

    def get_checkpoint_settings(self) -> dict[str, object]:
        """Return the settings that identify this space in a checkpoint."""
        if self.searches_wiring:
            fields = get_stored_fields(self)
        else:
            fields = get_stored_fields(self.block_space)
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def _wiring_options(self) -> tuple[tuple[Any, ...], ...]:
        if not self.searches_wiring:
            return ()
        return self.pooling_options, self.sharing_options, self.readout_options

    @cached_property
    def _block_count(self) -> int:
        layer_counts = (
            count_qcnn_layers(self.n_wires, count, self.topology) for count in self.readout_options
        )
        return max(layer_counts, default=1)

    @cached_property
    def _feasible_wirings(self) -> list[Wiring]:
        """The wirings that stay within the limits if the blocks are empty."""
        empty_blocks = ((IDENTITY,),) * self._block_count
        return [
            wiring
            for wiring in product(*self._wiring_options)
            if not self._exceeds_limits(self._create_candidate(empty_blocks, wiring))
        ]

    def _build_largest_candidate(self, n_entanglers: int) -> Architecture:
        """Return the costliest block for `n_entanglers`, in the wiring with the most weights."""
        blocks = (self.block_space.build_costliest_block(n_entanglers),) * self._block_count
        if not self.searches_wiring:
            return Architecture(blocks)

        def measure_size(candidate: Architecture) -> tuple[int, int]:
            return _build_layout(candidate).n_weights, candidate.n_two_wire_gates

        wirings = product(*self._wiring_options)
        candidates = (self._create_candidate(blocks, wiring) for wiring in wirings)
        return max(candidates, key=measure_size)

    def _create_candidate(self, blocks: tuple[Block, ...], wiring: Wiring) -> Architecture:
        return Architecture(blocks, wiring, self.n_wires, self.topology)

    def _drop_random_gate(self, candidate: Architecture, rng: np.random.Generator) -> Architecture:
        """Replace a gate of `candidate` that counts towards an exceeded limit by the identity."""
        drops_two_wire_gate = self._exceeds_gate_limit(candidate)
        positions = []
        for layer, block in enumerate(candidate.used_blocks):
            for index, slot in enumerate(block):
                if drops_two_wire_gate:
                    counts_towards_limit = not is_one_wire(slot)
                else:
                    counts_towards_limit = count_angles(slot[0]) > 0
                if counts_towards_limit:
                    positions.append((layer, index))
        layer, index = positions[rng.integers(len(positions))]
        blocks = [list(block) for block in candidate.blocks]
        blocks[layer][index] = IDENTITY
        return candidate._replace(blocks=tuple(map(tuple, blocks)))

    def _exceeds_limits(self, candidate: Architecture) -> bool:
        return self._exceeds_gate_limit(candidate) or self._exceeds_parameter_limit(candidate)

    def _exceeds_gate_limit(self, candidate: Architecture) -> bool:
        limit = self.max_two_wire_gates
        return limit is not None and candidate.n_two_wire_gates > limit

    def _exceeds_parameter_limit(self, candidate: Architecture) -> bool:
        if self.max_parameters is None:
            return False
        layout = _build_layout(candidate)
        outputs = Outputs()
        if len(layout.readout) > 1:
            outputs = Outputs(2 ** len(layout.readout), sum_to_one=True)
        head = TrainingConfig().create_head(outputs, self.n_decisions)
        return self.n_models * (layout.n_weights + head.n_parameters) > self.max_parameters


def list_wiring_options(
    block_space: GateSpace, pooling: Pooling, n_wires: int, n_decisions: int
) -> dict[str, tuple[Any, ...]]:
    """Return the values that a search tries for each setting of the wiring.

    Args:
        block_space: Its two-wire gates are tried as poolings.
        pooling: The default pooling, which is listed first.
        n_wires: The width of the circuit.
        n_decisions: The number of decisions of one model.
    """
    slots = [(gate_index, 0) for gate_index in block_space.table]
    single_gate_poolings = [format_block((slot,)) for slot in slots if not is_one_wire(slot)]
    wires_for_decisions = (n_decisions - 1).bit_length()
    max_readout_wires = min(n_wires, max(4, wires_for_decisions), MAX_READOUT_WIRES)
    min_readout_wires = min(n_decisions, 2)
    return {
        "pooling": tuple(dict.fromkeys([pooling, "none", *single_gate_poolings])),
        "share_weights": (False, True),
        "n_readout_wires": tuple(range(max_readout_wires, min_readout_wires - 1, -1)),
    }
