"""Split a user's circuit into its encoding and W, using recordings on probe samples and weights."""

import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pennylane as qp
from pennylane.operation import Channel, StatePrepBase

from ..._core.types import Arguments, Operator
from ..._core.validation import validate_choice
from ...errors import CutError
from .causal import Grid, Stage, create_steps, find_first_step, find_stages
from .probes import Probes, convert_to_probe_weights
from .record import CutMark, compute_exact_key, compute_structure_key, describe_gate


class _Layout(NamedTuple):
    """The gate indices of the encoding and of each block in one recording."""

    encoding_indices: list[int]
    block_indices: list[list[int]]
    non_block_indices: list[int]


class Cut:
    """A circuit, split into an encoding and one or more trainable blocks.

    `CapturedCircuit.find_cut` builds it.

    Args:
        probes: The samples and weights on which the circuit is recorded.
        fixed_gates: As in `symmetry_penalty`.
        per_block: As in `symmetry_penalty`.

    Attributes:
        fixed: The constant gates between the encoding and the trained gates.
        fixed_side: The side that includes those gates, "encoding" or "ansatz".
        encoding_gates: The encoding of the first sample.
        blocks: The trainable blocks at arbitrary weights. There is one, W, unless `per_block`.

    Examples:
        >>> def circuit(x, w):
        ...     qp.RY(x[0], 0), qp.RY(w[0], 0), qp.RY(x[1], 1), qp.RY(w[1], 1), qp.CZ([0, 1])
        >>> from pennylane_symreg.circuits.capture import CapturedCircuit
        >>> cut = CapturedCircuit(circuit, {"x": np.eye(2)}, {"w": np.zeros(2)}).find_cut()
        >>> cut.record_ansatz({"w": [0.5, 0.25]})
        [[RY(0.5, wires=[0]), RY(0.25, wires=[1]), CZ(wires=[0, 1])]]
    """

    def __init__(self, probes: Probes, *, fixed_gates: str | None, per_block: bool) -> None:
        self.probes = probes
        self.wires = probes.wires
        self._samples = probes.samples
        self._probe_weights = probes.weights
        self._has_data = bool(probes.samples[0])
        self._per_block = per_block

        sides = (None, "encoding", "ansatz")
        self._requested_side = validate_choice(fixed_gates, "fixed_gates", sides)
        if fixed_gates is not None:
            self.fixed_side = fixed_gates
        elif self._has_data:
            self.fixed_side = "encoding"
        else:
            self.fixed_side = "ansatz"
        # The index of the first field of a `Stage` that belongs to W.
        self._first_block_field = Stage._fields.index("block")
        if self.fixed_side == "ansatz":
            self._first_block_field = Stage._fields.index("fixed")

        # Both caches are keyed by `compute_structure_key`. One is for recordings that vary the
        # sample, the other for those that vary the weights.
        self._sample_layouts: dict[Hashable, _Layout] = {}
        self._weight_layouts: dict[Hashable, _Layout] = {}
        self._reference_layout: _Layout | None = None
        stages, layout = self._update_layouts(self._samples, self._probe_weights)

        gates = probes.record_gates(self._samples[0], self._probe_weights[0])
        if fixed_gates == "ansatz" and not per_block and CutMark in map(type, gates):
            raise ValueError("`fixed_gates` has no effect where `cut()` is called. Leave it out.")
        self.fixed: list[Operator] = [
            step.gate for stage in _select_trainable_stages(stages) for step in stage.fixed[0][0]
        ]
        self.encoding_gates: list[Operator] = [gates[index] for index in layout.encoding_indices]
        self.blocks: list[list[Operator]] = [
            [gates[index] for index in indices] for indices in layout.block_indices
        ]

    def check_is_unambiguous(self) -> None:
        """Raise `CutError` if the side of the fixed gates is unstated. An explicit S needs it."""
        if self._has_data and self.fixed and self._requested_side is None:
            raise CutError(
                f"{describe_gate(self.fixed[0])} is constant, and lies between the encoding and "
                "the trained gates, so an explicit S may be meant before or after it. Pass "
                "`fixed_gates='encoding'` to leave such gates out of W, or `fixed_gates='ansatz'`, "
                "or call `sr.cut()` where W starts."
            )

    def record_encoding(self, /, **data: np.ndarray) -> list[Operator]:
        """Record the encoding of a sample or a batch, and check that `data` does not change W."""
        gates = self.probes.record_gates(data, self._probe_weights[0])
        layout = self._sample_layouts.get(compute_structure_key(gates))
        if layout is None or _compute_gate_keys(gates, *layout.block_indices) != self._block_keys:
            # One other sample shows that W is unchanged. Distinguishing data-dependent gates from
            # fixed gates takes all of them.
            reference_samples = self._samples[:1]
            if self._per_block or self.fixed_side == "ansatz":
                reference_samples = self._samples
            self._update_layouts([*reference_samples, data], self._probe_weights)
            layout = self._sample_layouts[compute_structure_key(gates)]
        return [gates[index] for index in layout.encoding_indices]

    def record_ansatz(self, weights: Arguments) -> list[list[Operator]]:
        """Record the gates of each block at `weights`, which may be traced."""
        gates = self.probes.record_gates(self._samples[0], weights)
        layout = self._weight_layouts.get(compute_structure_key(gates))
        if layout is None or not self._are_non_block_gates_unchanged(gates, layout):
            concrete_weights = convert_to_probe_weights(weights, self._probe_weights[0])
            self._update_layouts(self._samples, [*self._probe_weights, concrete_weights])
            layout = self._weight_layouts[compute_structure_key(gates)]
        return [[gates[index] for index in indices] for indices in layout.block_indices]

    def _are_non_block_gates_unchanged(self, gates: Sequence[Operator], layout: _Layout) -> bool:
        indices = layout.non_block_indices
        # Under `jax.jit` even constants are abstract, and no branch can depend on the weights.
        if any(qp.math.is_abstract(value) for index in indices for value in gates[index].data):
            return True
        return _compute_gate_keys(gates, indices) == self._non_block_keys

    def _update_layouts(
        self, samples: Sequence[Arguments], weight_sets: Sequence[Arguments]
    ) -> tuple[list[Stage], _Layout]:
        """Cut the circuit on all pairs of `samples` and `weight_sets`, and cache the layouts.

        Returns:
            The stages, and the layout for the first sample and the first set of weights.
        """
        with warnings.catch_warnings(action="ignore"):  # Warnings would concern the probe values.
            recordings = [
                [self.probes.record_gates(sample, weights) for weights in weight_sets]
                for sample in samples
            ]
        grid = [list(map(create_steps, sample_recordings)) for sample_recordings in recordings]
        stages = find_stages(grid, has_data=self._has_data)
        self._validate_stages(stages)
        reference_gates = recordings[0][0]
        layout = self._compute_layout(stages, sample_index=0, weights_index=0)
        self._check_layout_is_unchanged(reference_gates, layout)

        for index, sample_recordings in enumerate(recordings):
            key = compute_structure_key(sample_recordings[0])
            self._sample_layouts[key] = self._compute_layout(stages, index, weights_index=0)
        for index, gates in enumerate(recordings[0]):
            key = compute_structure_key(gates)
            self._weight_layouts[key] = self._compute_layout(stages, 0, weights_index=index)
        self._reference_layout = layout
        self._block_keys = _compute_gate_keys(reference_gates, *layout.block_indices)
        self._non_block_keys = _compute_gate_keys(reference_gates, layout.non_block_indices)
        return stages, layout

    def _check_layout_is_unchanged(self, gates: Sequence[Operator], layout: _Layout) -> None:
        """Raise `CutError` if `layout` splits the reference `gates` unlike the first cut did."""
        previous_layout = self._reference_layout
        if previous_layout is None or previous_layout == layout:
            return
        changed_indices = set(layout.non_block_indices) ^ set(previous_layout.non_block_indices)
        changed_gate = gates[min(changed_indices, default=0)]
        raise CutError(
            f"{describe_gate(changed_gate)} looked constant when the circuit was cut, but these "
            "samples or weights change it. Build the penalty again with such samples first in "
            "`data`, and such `weights`."
        )

    def _validate_stages(self, stages: Sequence[Stage]) -> None:
        """Raise `CutError` unless `stages` define one unitary W, or one per block if allowed."""
        trainable_stages = _select_trainable_stages(stages)
        # After `cut()`, even constant gates form a block.
        if not any(map(_depends_on_weights, trainable_stages)):
            raise CutError(
                "No gate depends on `weights`, so there is no W. Name the trained arguments in "
                "`weights`. If they live in a closure, pass the ansatz alone, as a function of "
                "them, with `data=input_density(encoding, X)`."
            )
        if find_first_step(stages[0].block) is None and len(stages) > 1:
            raise CutError(
                "The data is encoded after `cut()`. Move `cut()` down, to where W starts."
            )
        if len(stages) > 1 and not self._per_block:
            upload_step = find_first_step(stages[1].encoding)
            if upload_step is None:
                upload_step = find_first_step(stages[1].fixed)
            assert upload_step is not None
            raise CutError(
                f"{describe_gate(upload_step.gate)} uploads data after a trainable gate or "
                "`cut()`, so there is no single W. Pass `per_block=True` to average the penalty "
                "over the trainable blocks."
            )
        for stage in trainable_stages:
            for grid in stage[self._first_block_field :]:
                check_is_unitary([step.gate for steps in grid[0] for step in steps])

    def _compute_layout(
        self, stages: Sequence[Stage], sample_index: int, weights_index: int
    ) -> _Layout:
        """Return the layout of one recording.

        Args:
            stages: The result of `find_stages`.
            sample_index: The recording's index on the first axis of the grids.
            weights_index: The recording's index on the second axis of the grids.
        """

        def collect_indices(grids: Sequence[Grid]) -> list[int]:
            steps = (step for grid in grids for step in grid[sample_index][weights_index])
            return sorted(step.gate_index for step in steps)

        block_indices = [
            collect_indices(stage[self._first_block_field :])
            for stage in _select_trainable_stages(stages)
        ]
        # A circuit that starts with trainable gates has its first data upload in a later stage.
        upload_stages = (stage for stage in stages if find_first_step(stage.encoding) is not None)
        upload_stage = next(upload_stages, stages[0])
        encoding_indices = collect_indices(upload_stage[: self._first_block_field])
        all_indices = collect_indices([grid for stage in stages for grid in stage])
        non_block_indices = sorted(set(all_indices).difference(*block_indices))
        return _Layout(encoding_indices, block_indices, non_block_indices)


def check_is_unitary(block: Sequence[Operator]) -> None:
    """Raise `CutError` unless the gates of `block` define a single unitary matrix."""
    for gate in block:
        if isinstance(gate, Channel):
            raise CutError(
                f"{describe_gate(gate)} is noise in the ansatz, so there is no unitary W. "
                "Build the penalty from a copy of the circuit without this noise."
            )
        if isinstance(gate, StatePrepBase):
            raise CutError(
                f"{describe_gate(gate)} prepares a state inside the ansatz, so there is no single "
                "unitary W. Use gates instead, such as `qp.MottonenStatePreparation`."
            )
        if gate.batch_size is not None:
            raise CutError(
                f"{describe_gate(gate)} has a batch of parameters, so there is no single W. "
                "Pass one set of weights, and call the penalty once for each set."
            )


def _select_trainable_stages(stages: Sequence[Stage]) -> list[Stage]:
    return [stage for stage in stages if find_first_step(stage.block) is not None]


def _depends_on_weights(stage: Stage) -> bool:
    """Return whether the block of `stage` differs between the sets of weights."""
    keys_by_weights = [[step.key for step in steps] for steps in stage.block[0]]
    return any(keys != keys_by_weights[0] for keys in keys_by_weights)


def _compute_gate_keys(gates: Sequence[Operator], *index_lists: Sequence[int]) -> list[Hashable]:
    """Return `compute_exact_key` of the `gates` that `index_lists` select, as one flat list."""
    return [compute_exact_key(gates[index]) for indices in index_lists for index in indices]
