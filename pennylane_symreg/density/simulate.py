"""Simulation of an encoding's operators, by groups of connected wires or by light cones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pennylane as qp

from .._core.arrays import split_range
from .._core.tensors import detach_to_numpy
from .._core.types import Operator, Tape, WireOrder
from .._core.validation import check_memory_limit
from ..circuits.ansatz import AnsatzOperator
from ..simulator import lower_operations
from ..simulator.compile.cones import ConeFinder
from ..simulator.lowering import convert_to_real_if_possible, is_supported_gate
from ..simulator.program import compile_gates
from .states import (
    StateBlock,
    States,
    WireGroup,
    expand_densities,
    factorize_densities,
    find_connected_groups,
    wrap_pure_states,
)

MAX_UNSPLIT_WIRES = 8
"""Up to this number of wires, one simulation of all wires is faster than one for each block."""

# The marginals of a block with more wires are computed from light cones.
_MAX_BLOCK_WIRES = 12
_MAX_CHUNK_AMPLITUDES = 2**20

_MIXED_STATE_OPERATORS = (qp.operation.Channel, qp.QubitDensityMatrix)


def simulate_states(
    operations: Sequence[Operator], wires: WireOrder, n_samples: int, *, split: bool = False
) -> States:
    """Return the states that an encoding prepares from the all-zero state.

    Args:
        operations: The operators of the encoding, whose parameters may have a batch axis.
        wires: The wire order.
        n_samples: The batch size.
        split: Whether to split the wires into blocks even where one simulation is faster.
    """
    used_wires = {wire for op in operations for wire in op.wires.labels}
    unknown_wires = used_wires.difference(wires)
    if unknown_wires:
        raise ValueError(
            f"The encoding acts on wires {sorted(unknown_wires, key=str)}, which are not among "
            f"{list(wires)}. Pass all of its wires as `wires`."
        )

    # A state vector simulation accepts a state preparation only as its first operator.
    is_single_circuit = all(map(_is_unitary, operations[1:])) and not _has_noise(operations[:1])
    operations_by_group: Mapping[WireGroup, Sequence[Operator]]
    if is_single_circuit and not split and len(wires) <= MAX_UNSPLIT_WIRES:
        operations_by_group = {tuple(range(len(wires))): operations}
    else:
        operations_by_group = _partition_operations(operations, wires)

    blocks = []
    with qp.QueuingManager.stop_recording():
        for group, group_operations in operations_by_group.items():
            group_wires = [wires[position] for position in group]
            vectors = _simulate_block(group_operations, group_wires)
            blocks.append(StateBlock(group, _broadcast_to_batch(vectors, n_samples)))
    return States(tuple(blocks))


def needs_light_cones(operations: Sequence[Operator], wires: WireOrder) -> bool:
    """Return whether `operations` are unitary and connect too many of `wires` for one block."""
    if len(wires) <= _MAX_BLOCK_WIRES or not all(map(_is_unitary, operations)):
        return False
    groups = _partition_operations(operations, wires).keys()
    return max(map(len, groups)) > _MAX_BLOCK_WIRES


def simulate_marginals(
    operations: Sequence[Operator],
    wires: WireOrder,
    n_samples: int,
    groups: Sequence[Sequence[int]],
) -> States:
    """Return each sample's marginals, by simulating only their backward light cones.

    Args:
        operations: The unitary operators of the encoding.
        wires: The wire order.
        n_samples: The batch size.
        groups: The positions of each marginal.

    Returns:
        One block for each group. Since `groups` may overlap, the blocks are renumbered to
        consecutive positions.
    """
    lowered = lower_operations(operations, wires, may_prepare=False)
    angles = np.atleast_2d(lowered.compute_angles())
    cone_finder = ConeFinder(lowered.program.gates)
    blocks = []
    for group, positions in zip(groups, renumber_groups(groups), strict=True):
        vectors = _simulate_light_cone(cone_finder, group, angles)
        blocks.append(StateBlock(tuple(positions), _broadcast_to_batch(vectors, n_samples)))
    return States(tuple(blocks))


def renumber_groups(groups: Sequence[Sequence[int]]) -> list[range]:
    """Return consecutive, disjoint ranges of positions that have the lengths of `groups`."""
    ranges = []
    start = 0
    for group in groups:
        ranges.append(range(start, start + len(group)))
        start += len(group)
    return ranges


def _simulate_light_cone(
    cone_finder: ConeFinder, group: Sequence[int], angles: np.ndarray
) -> np.ndarray:
    """Return each sample's marginal on one group, in factorised form.

    Args:
        cone_finder: The light cone finder for the gates of the encoding.
        group: The positions of the marginal.
        angles: The angles of all gates, of shape `(n_samples or 1, n_angles)`.
    """
    cone = cone_finder.find_cone(dict.fromkeys(group, 0), backward=True)
    n_wires = len(cone.wires)
    check_memory_limit(
        64 * 2**n_wires,
        f"A marginal whose light cone in the encoding spans {n_wires} wires",
        "Use a shallower encoding, or pass `fixed_gates='ansatz'` or an explicit S.",
    )
    program = compile_gates(cone.gates, n_wires)
    cone_positions = [cone.wires.index(position) for position in group]
    chunk_size = _MAX_CHUNK_AMPLITUDES // 2**n_wires
    marginals = []
    for chunk in split_range(len(angles), chunk_size):
        chunk_angles = angles[chunk, cone.angle_indices]
        vectors = wrap_pure_states(program.forward(chunk_angles, None)).compute_marginals(
            cone_positions
        )
        # Factorising again reduces the rank to the dimension of the marginal.
        vectors = factorize_densities(expand_densities(vectors))
        marginals.append(_broadcast_to_batch(vectors, len(chunk_angles)))
    return np.concatenate(marginals)


def _partition_operations(
    operations: Sequence[Operator], wires: WireOrder
) -> dict[WireGroup, list[Operator]]:
    """Map each group of positions in `wires` that `operations` connect to its operators."""
    with qp.QueuingManager.stop_recording():
        operations = list(_decompose_templates(operations))
    position_by_wire = {wire: position for position, wire in enumerate(wires)}
    supports = [[position_by_wire[wire] for wire in op.wires.labels] for op in operations]
    singletons = [[position] for position in position_by_wire.values()]
    groups = find_connected_groups(singletons + supports)

    operations_by_group: dict[WireGroup, list[Operator]] = {group: [] for group in groups}
    group_by_position = {position: group for group in groups for position in group}
    for op, support in zip(operations, supports, strict=True):
        group = group_by_position[support[0]]
        operations_by_group[group].append(op)
    return operations_by_group


def _decompose_templates(operations: Iterable[Operator]) -> Iterator[Operator]:
    """Decompose templates, which may not connect all their wires, and omit trivial operators."""
    for op in operations:
        is_template = _is_unitary(op) and len(op.wires) != 1 and not is_supported_gate(op)
        if isinstance(op, AnsatzOperator) or (is_template and op.has_decomposition):
            yield from _decompose_templates(op.decomposition())
        elif len(op.wires) and not isinstance(op, qp.Identity | qp.GlobalPhase):
            yield op


def _simulate_block(operations: Sequence[Operator], wires: WireOrder) -> np.ndarray:
    """Apply `operations` to the all-zero state of `wires`, and return it in factorised form."""
    if _has_noise(operations):
        return _simulate_noisy_block(operations, wires)
    lowered = lower_operations(operations, wires)
    states = None
    if lowered.preparation is not None:
        states = detach_to_numpy(lowered.states)
    if lowered.program.gates or states is None:
        states = lowered.program.forward(lowered.compute_angles(), states)
    states = states.astype(np.result_type(states, float), copy=False)
    return convert_to_real_if_possible(states)[:, None]


def _simulate_noisy_block(operations: Sequence[Operator], wires: WireOrder) -> np.ndarray:
    dimension = 2 ** len(wires)
    check_memory_limit(
        128 * dimension**2,
        f"A noisy encoding that entangles {len(wires)} wires",
        "Use fewer wires, or remove the noise.",
    )
    tape = Tape(operations, [qp.density_matrix(wires)])
    device = qp.device("default.mixed", wires=wires)
    (rho,) = qp.execute([tape], device, diff_method=None)
    return factorize_densities(detach_to_numpy(rho).reshape(-1, dimension, dimension))


def _broadcast_to_batch(vectors: np.ndarray, n_samples: int) -> np.ndarray:
    """Broadcast `vectors` to `n_samples` states if they do not depend on the sample."""
    if len(vectors) == n_samples:
        return vectors
    if len(vectors) != 1:
        raise ValueError(
            f"The encoding maps {n_samples} sample(s) to {len(vectors)} states. It must queue the "
            "gates of one sample: check the shape of `data`, whose first axis counts the samples."
        )
    return np.broadcast_to(vectors, (n_samples, *vectors.shape[1:]))


def _is_unitary(op: Operator) -> bool:
    """Return whether `op` is a gate, and neither noise nor a preparation of amplitudes."""
    return not isinstance(op, (*_MIXED_STATE_OPERATORS, qp.StatePrep))


def _has_noise(operations: Sequence[Operator]) -> bool:
    return any(isinstance(op, _MIXED_STATE_OPERATORS) for op in operations)
