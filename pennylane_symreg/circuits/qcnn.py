"""The quantum convolutional neural network: the wires and the weights of each block."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import pennylane as qp

from .._core.types import DeviceLike
from .._core.validation import MAX_WIRES, check_gate_count, validate_choice, validate_integer
from .ansatz import Ansatz, Gate
from .blocks import BlockLike, build_block_ansatz, parse_layer_blocks
from .circuit import MAX_READOUT_WIRES, Circuit, ProbsCircuit, check_readout_width
from .encodings import Encoding
from .layered import list_brickwork_pairs

type WirePairs = list[tuple[int, int]]


class Placement(NamedTuple):
    """One block on one pair of wires.

    Attributes:
        kind: `"block"` for a convolution, or `"pool"`.
        layer: The index of the layer.
        unit: The gates, on wires 0 and 1.
        pair: The wires that they act on.
        first_weight: The index of the block's first weight in the flat weight vector.
    """

    kind: str
    layer: int
    unit: Ansatz
    pair: tuple[int, int]
    first_weight: int


@dataclass(frozen=True)
class QCNNLayout:
    """A QCNN without its encoding.

    `blocks` has one ansatz for each layer. `qcnn_qnode` documents the other fields.
    """

    blocks: tuple[Ansatz, ...]
    pooling: Ansatz
    share_weights: bool
    n_readout_wires: int
    n_wires: int
    topology: str = "ring"

    @cached_property
    def placements(self) -> list[Placement]:
        """The blocks in time order. The pooling weights follow all convolution weights."""
        convolution_stages = []
        pooling_stages = []
        layers = iterate_qcnn_layers(self.n_wires, self.n_readout_wires, self.topology)
        for layer, (convolution_pairs, pooling_pairs) in enumerate(layers):
            convolution_stages.append(("block", layer, self.blocks[layer], convolution_pairs))
            pooling_stages.append(("pool", layer, self.pooling, pooling_pairs))

        placements = []
        next_weight = 0
        for kind, layer, unit, pairs in convolution_stages + pooling_stages:
            for index, pair in enumerate(pairs):
                placements.append(Placement(kind, layer, unit, pair, next_weight))
                is_last_pair = index == len(pairs) - 1
                if not self.share_weights or is_last_pair:
                    next_weight += unit.n_weights
        # The sort is stable, so the convolution of a layer stays before its pooling.
        return sorted(placements, key=lambda placement: placement.layer)

    @property
    def readout(self) -> tuple[int, ...]:
        """The `n_readout_wires` wires that the pooling discards last, or never."""
        discarded_wires = [pooling.pair[0] for pooling in self._pooling_placements]
        unread_wires = discarded_wires[: self.n_wires - self.n_readout_wires]
        return tuple(wire for wire in range(self.n_wires) if wire not in unread_wires)

    @property
    def n_weights(self) -> int:
        """The length of the flat weight vector."""
        return max(
            placement.first_weight + placement.unit.n_weights for placement in self.placements
        )

    @property
    def n_two_wire_gates(self) -> int:
        """The number of two-wire gates in the circuit."""
        return _count_two_wire_gates(self.placements)

    def count_two_wire_gates(self, per_block: int) -> int:
        """Return `n_two_wire_gates` if each convolution block had `per_block` two-wire gates."""
        poolings = self._pooling_placements
        convolution_count = len(self.placements) - len(poolings)
        return per_block * convolution_count + _count_two_wire_gates(poolings)

    def build_circuit(self, encoding: Encoding) -> Circuit:
        """Return the circuit that applies this layout after `encoding`."""
        return _build_cached_circuit(self, encoding)

    @property
    def _pooling_placements(self) -> list[Placement]:
        return [placement for placement in self.placements if placement.kind == "pool"]


def qcnn_qnode(
    block: BlockLike,
    *,
    n_wires: int = 8,
    encoding: str = "amplitude",
    device: DeviceLike = None,
    pooling: BlockLike = "hkp_pooling",
    share_weights: bool = True,
    n_readout_wires: int = 1,
    topology: str = "ring",
) -> qp.QNode:
    """Build a QCNN as a QNode `(x, weights)`.

    Each layer applies `block` to neighbouring pairs, then discards half of the wires by pooling. By
    default, on 8 wires, this is the circuit of Hur, Kim and Park (2022).

    Args:
        block: `"hkp1"` to `"hkp9"` or `"cz"`; a list of gates or of `(gate, wire)` pairs, where a
            gate is a PennyLane gate class, its name, or an index from 1 to 13; or a function
            `(weights, wires)` that queues gates. A list of such blocks has one for each layer.
        n_wires: The number of wires, at least 2.
        encoding: `"amplitude"`, `"angle"`, `"dense_angle"` or `"tree"`.
        device: A PennyLane device, or the name of one. The default is `lightning.qubit`, or
            `default.qubit` where Lightning has no binary.
        pooling: A block on the wires (discarded, retained), such as `"cz_pooling"`, or `"none"` to
            pool without gates.
        share_weights: Whether all pairs of a layer read the same weights.
        n_readout_wires: How many wires are read. If they are several, the last layer has no
            pooling. On a ring, pooling stops at this many wires. On a line it continues to the
            centre, and the wires that it discards last are read too.
        topology: `"ring"` closes each layer's pairs to a ring, and discards every second wire.
            `"line"` discards the outer wires, so that every gate joins wires j and j + 1 and
            routing adds no SWAP.

    Returns:
        A QNode. It returns `<Z>` of one read-out wire, or `qp.probs` of several. `x` is a sample or
        a batch. `weights` is flat: those of the blocks in time order, then those of the
        poolings. By default that is ceil(log2(n_wires)) * (p + 2), for a block with p rotations.

    Examples:
        >>> import numpy as np
        >>> qnode = qcnn_qnode([6, 6, 8], n_wires=2)
        >>> round(float(qnode([1, 0, 0, 0], np.array([0, np.pi / 3, 0, 0]))), 3)
        0.5
    """
    layout = build_qcnn_layout(block, n_wires, pooling, share_weights, n_readout_wires, topology)
    circuit = layout.build_circuit(Encoding(encoding, layout.n_wires))
    return circuit.create_qnode(device)


def build_qcnn_circuit(
    block: BlockLike, *, n_wires: int = 8, encoding: str = "amplitude", **layout_options: Any
) -> Circuit:
    """Build the circuit of `qcnn_qnode` as a `Circuit`.

    Args:
        block: As in `qcnn_qnode`.
        n_wires: The number of wires.
        encoding: The name of the encoding.
        **layout_options: The other arguments of `build_qcnn_layout`.
    """
    layout = build_qcnn_layout(block, n_wires, **layout_options)
    return layout.build_circuit(Encoding(encoding, n_wires))


def build_qcnn_layout(
    block: BlockLike,
    n_wires: int,
    pooling: BlockLike = "hkp_pooling",
    share_weights: bool = True,
    n_readout_wires: int = 1,
    topology: str = "ring",
) -> QCNNLayout:
    """Validate the arguments of `qcnn_qnode`, and return their layout.

    Args:
        block: One convolution block, or one for each layer.
        n_wires: The number of wires.
        pooling: The pooling block.
        share_weights: Whether all pairs of a layer read the same weights.
        n_readout_wires: The number of wires that are read.
        topology: `"ring"` or `"line"`.
    """
    blocks = parse_layer_blocks(block)
    pooling_block = build_block_ansatz(pooling, "pooling")
    n_wires = validate_integer(n_wires, "n_wires", minimum=2, limit=MAX_WIRES)
    n_readout_wires = validate_integer(n_readout_wires, "n_readout_wires", limit=MAX_READOUT_WIRES)
    check_readout_width(n_readout_wires, n_wires)
    max_block_length = max(len(unit.gates) for unit in (*blocks, pooling_block))
    check_gate_count(2 * n_wires * max_block_length, "Use a shorter block or fewer wires.")

    n_layers = count_qcnn_layers(n_wires, n_readout_wires, topology)
    if len(blocks) not in (1, n_layers):
        raise ValueError(
            f"`block` lists {len(blocks)} blocks, but a {topology} of {n_wires} wires that reads "
            f"{n_readout_wires} takes {n_layers} layers. Pass one block, or one for each layer."
        )
    if len(blocks) == 1:
        blocks *= n_layers
    validate_choice(share_weights, "share_weights", (True, False))
    return QCNNLayout(
        blocks, pooling_block, bool(share_weights), n_readout_wires, n_wires, topology
    )


def repeat_blocks(layers: Iterable[tuple[Ansatz, int, WirePairs]], n_wires: int) -> Ansatz:
    """Build an ansatz that repeats two-wire blocks on pairs of wires.

    Args:
        layers: For each layer, the block, the index of its first weight, and the wire pairs. The
            pairs of a layer share their weights.
        n_wires: The number of wires.
    """
    gates: list[Gate] = []
    unit_starts = []
    for block, first_weight, pairs in layers:
        if not block.gates:
            continue
        for pair in pairs:
            unit_starts.append(len(gates))
            gates += [gate.relocate(pair, first_weight) for gate in block.gates]
    return Ansatz(tuple(gates), n_wires, tuple(unit_starts))


def iterate_qcnn_layers(
    n_wires: int, n_readout_wires: int = 1, topology: str = "ring"
) -> Iterator[tuple[WirePairs, WirePairs]]:
    """Yield each layer's convolution pairs and its (discarded, retained) pooling pairs.

    `qcnn_qnode` documents `n_wires`, `n_readout_wires` and `topology`.
    """
    if validate_choice(topology, "topology", ("ring", "line")) == "line":
        return _iterate_line_layers(n_wires, n_readout_wires)
    return _iterate_ring_layers(n_wires, n_readout_wires)


@lru_cache(maxsize=64)
def count_qcnn_layers(n_wires: int, n_readout_wires: int, topology: str) -> int:
    """Return the number of layers of a QCNN with `n_wires`, `n_readout_wires` and `topology`."""
    return len(list(iterate_qcnn_layers(n_wires, n_readout_wires, topology)))


def _iterate_line_layers(
    n_wires: int, n_readout_wires: int
) -> Iterator[tuple[WirePairs, WirePairs]]:
    """Yield layers that pool both ends of a line inwards, until half of its wires remain."""
    active_wires = list(range(n_wires))
    while len(active_wires) > 1:
        discarded_count = len(active_wires) // 2
        first_index = (discarded_count + 1) // 2
        last_index = len(active_wires) - 1 - discarded_count // 2
        left_chain = active_wires[: first_index + 1]
        right_chain = active_wires[last_index:]
        pooling_pairs = [*pairwise(left_chain), *pairwise(reversed(right_chain))]
        if len(active_wires) == 2 and n_readout_wires > 1:
            pooling_pairs = []
        yield list_brickwork_pairs(active_wires), pooling_pairs
        active_wires = active_wires[first_index : last_index + 1]


def _iterate_ring_layers(
    n_wires: int, n_readout_wires: int
) -> Iterator[tuple[WirePairs, WirePairs]]:
    """Yield layers that reduce `n_wires` to `n_readout_wires`. An unpaired wire is retained."""
    active_wires = list(range(n_wires))
    while len(active_wires) > 2:
        closing_pair = (active_wires[0], active_wires[-1])
        even_pairs = list(zip(active_wires[0::2], active_wires[1::2], strict=False))
        max_discarded = len(active_wires) - n_readout_wires
        pooling_pairs = [(second, first) for first, second in even_pairs[:max_discarded]]
        yield [closing_pair, *list_brickwork_pairs(active_wires)], pooling_pairs
        if not pooling_pairs:
            return
        discarded_wires = {discarded for discarded, _ in pooling_pairs}
        active_wires = sorted(set(active_wires) - discarded_wires)
    last_pair = (active_wires[0], active_wires[1])
    if n_readout_wires == 1:
        yield [last_pair], [last_pair]
    else:
        yield [last_pair], []


@lru_cache(maxsize=64)
def _build_cached_circuit(layout: QCNNLayout, encoding: Encoding) -> Circuit:
    layers = [
        (placement.unit, placement.first_weight, [placement.pair])
        for placement in layout.placements
    ]
    ansatz = repeat_blocks(layers, layout.n_wires)
    if layout.n_readout_wires == 1:
        return Circuit(encoding, ansatz, layout.readout)
    return ProbsCircuit(encoding, ansatz, layout.readout)


def _count_two_wire_gates(placements: Iterable[Placement]) -> int:
    return sum(len(gate.wires) == 2 for placement in placements for gate in placement.unit.gates)
