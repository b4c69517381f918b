"""Find the cut in a grid of recordings, indexed by sample and by set of weights.

The prefix that all sets of weights share is the encoding. The prefix of the remainder that all
samples share is W. Any remaining gates are a second data upload, and are split in the same way.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import pennylane as qp
from pennylane.operation import Channel, StatePrepBase

from ..._core.types import Operator
from ...errors import CutError
from .record import CutMark, compute_exact_key, describe_gate


class Step(NamedTuple):
    """A gate, its `compute_exact_key`, and its index in its recording."""

    gate: Operator
    key: Hashable
    gate_index: int


Grid = list[list[list[Step]]]
"""One segment of each recording: `grid[sample_index][weights_index]`."""


class Stage(NamedTuple):
    """A data upload, then the fixed gates that belong to neither side, then a trainable block."""

    encoding: Grid
    fixed: Grid
    block: Grid


def create_steps(gates: Iterable[Operator]) -> list[Step]:
    """Return one `Step` for each gate of a recording."""
    return [Step(gate, compute_exact_key(gate), index) for index, gate in enumerate(gates)]


def find_stages(grid: Grid, *, has_data: bool) -> list[Stage]:
    """Split the recordings into stages. A circuit with a single W has one stage.

    Args:
        grid: The complete recordings.
        has_data: Whether the circuit has data arguments.

    Raises:
        CutError: If a gate depends on both data and weights, or `cut()` follows a trainable gate.
    """
    remainder = _convert_marks_to_barriers(grid)
    stages = []
    while (next_step := find_first_step(remainder)) is not None:
        encoding, remainder = _split_across_weights(remainder)
        block, remainder = _split_across_samples(remainder)
        if find_first_step(encoding) is None and find_first_step(block) is None:
            raise CutError(
                f"{describe_gate(next_step.gate)} depends on both the data and the weights, so "
                "there is no single W. Give each its own gate, or combine them outside the "
                "circuit, pass the result as data, and `refresh` the penalty as it drifts."
            )
        stages.append(_build_stage(encoding, block, has_data=has_data))
    return stages


def find_first_step(grid: Grid) -> Step | None:
    """Return the first step of the first non-empty recording, or None if all are empty."""
    return next((step for recordings in grid for steps in recordings for step in steps), None)


def split_shared_prefix(
    recordings: Sequence[list[Step]],
) -> tuple[list[list[Step]], list[list[Step]]]:
    """Split each recording into the prefix that all recordings share, and the remainder.

    Only the order of gates that share a wire matters. So a gate is in the remainder if it differs
    between the recordings, or comes causally after one that does.

    Returns:
        The prefix of each recording, and the remainder of each recording.
    """
    ids_by_history: dict[Hashable, int] = {}
    ids_by_recording = [_assign_history_ids(steps, ids_by_history) for steps in recordings]
    shared_ids = set.intersection(*map(set, ids_by_recording))
    prefixes = []
    remainders = []
    for steps, history_ids in zip(recordings, ids_by_recording, strict=True):
        prefix = []
        remainder = []
        for step, history_id in zip(steps, history_ids, strict=True):
            if history_id in shared_ids:
                prefix.append(step)
            else:
                remainder.append(step)
        prefixes.append(prefix)
        remainders.append(remainder)
    return prefixes, remainders


def _assign_history_ids(steps: list[Step], ids_by_history: dict[Hashable, int]) -> list[int]:
    """Return an ID for each of `steps`, and add new IDs to `ids_by_history`.

    Equal IDs mean equal gates with equal causal pasts.
    """
    last_id_by_wire: dict[Hashable, int] = {}
    history_ids = []
    for gate, key, _ in steps:
        wires = gate.wires.labels
        history = (key, wires, *map(last_id_by_wire.get, wires))
        history_id = ids_by_history.setdefault(history, len(ids_by_history))
        last_id_by_wire.update(dict.fromkeys(wires, history_id))
        history_ids.append(history_id)
    return history_ids


def _convert_marks_to_barriers(grid: Grid) -> Grid:
    """Make each `CutMark` act on all wires, and appear to depend on the weights.

    The key of a converted mark is the index of its set of weights.
    """
    if not any(isinstance(step.gate, CutMark) for step in grid[0][0]):
        return grid
    gate_wires = [step.gate.wires for recordings in grid for steps in recordings for step in steps]
    with qp.QueuingManager.stop_recording():
        barrier = CutMark(wires=qp.wires.Wires.all_wires(gate_wires))

    def convert_mark(step: Step, weights_index: int) -> Step:
        if isinstance(step.gate, CutMark):
            return Step(barrier, weights_index, step.gate_index)
        return step

    return [
        [[convert_mark(step, index) for step in steps] for index, steps in enumerate(recordings)]
        for recordings in grid
    ]


def _build_stage(encoding: Grid, block: Grid, *, has_data: bool) -> Stage:
    """Build a stage, which has fixed gates only if `cut()` does not mark where W starts.

    Args:
        encoding: The prefix that all sets of weights share.
        block: The gates after `encoding` that all samples share, including the marks.
        has_data: Whether the circuit has data arguments.
    """
    mark_indices = [step.gate_index for step in block[0][0] if isinstance(step.gate, CutMark)]
    if not mark_indices:
        encoding, fixed = _split_fixed_suffix(encoding, has_data=has_data)
        return Stage(encoding, fixed, block)
    for step in block[0][0]:
        if step.gate_index < mark_indices[-1] and not isinstance(step.gate, CutMark):
            raise CutError(
                f"{describe_gate(step.gate)} depends on the weights, or follows a gate that does, "
                "but comes before `cut()`. Move `cut()` up, to where W starts."
            )
    empty_grid: Grid = [[[] for _ in recordings] for recordings in block]
    return Stage(encoding, empty_grid, _remove_marks(block))


def _remove_marks(grid: Grid) -> Grid:
    """Remove the converted marks, whose key is the index of their set of weights."""
    return [
        [[step for step in steps if step.key != index] for index, steps in enumerate(recordings)]
        for recordings in grid
    ]


def _split_fixed_suffix(encoding: Grid, *, has_data: bool) -> tuple[Grid, Grid]:
    """Split `encoding` into a prefix, and the suffix of gates that all samples share.

    The suffix contains no state preparation and, if `has_data`, no noise channel.
    """
    boundary_types: tuple[type, ...] = (StatePrepBase,)
    if has_data:
        boundary_types = (StatePrepBase, Channel)

    def make_boundary_unique(step: Step) -> Step:
        if isinstance(step.gate, boundary_types):
            return step._replace(key=object())
        return step

    # Repeat the first sample: with a single sample, even the unique keys would count as shared.
    padded_grid = [
        [list(map(make_boundary_unique, steps)) for steps in recordings]
        for recordings in [*encoding, encoding[0]]
    ]
    reversed_suffix, reversed_prefix = _split_across_samples(_reverse_steps(padded_grid))
    return _reverse_steps(reversed_prefix[:-1]), _reverse_steps(reversed_suffix[:-1])


def _split_across_weights(grid: Grid) -> tuple[Grid, Grid]:
    """Return, for each sample, the prefix that all sets of weights share, and the remainder."""
    splits = [split_shared_prefix(recordings) for recordings in grid]
    return [prefixes for prefixes, _ in splits], [remainders for _, remainders in splits]


def _split_across_samples(grid: Grid) -> tuple[Grid, Grid]:
    """Return, for each set of weights, the prefix that all samples share, and the remainder."""
    prefixes, remainders = _split_across_weights(_transpose_grid(grid))
    return _transpose_grid(prefixes), _transpose_grid(remainders)


def _reverse_steps(grid: Grid) -> Grid:
    return [[steps[::-1] for steps in recordings] for recordings in grid]


def _transpose_grid(grid: Grid) -> Grid:
    return [list(column) for column in zip(*grid, strict=True)]
