"""Evaluate slots of a graph for new inputs, and backpropagate through them.

The evaluation fills a *table* with one row for each sample and one column for each required slot.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from autograd import make_vjp

from ..._core.arrays import split_range
from .arithmetic import PIECEWISE_CONSTANT_FUNCTIONS, SINGULARITY_CHECKS
from .graph import Graph, StepFunction, build_source_mask

_MAX_TABLE_SIZE = 2**20  # Larger batches are evaluated in chunks of rows.


class _ColumnIndex:
    """An array of column indices into a table. An index may occur several times."""

    def __init__(self, indices: np.ndarray) -> None:
        self._shape = indices.shape
        flat_indices = indices.ravel()
        self._index: slice | np.ndarray = flat_indices
        if len(flat_indices) and (np.diff(flat_indices) == 1).all():
            self._index = slice(flat_indices[0], flat_indices[-1] + 1)
        self._sort_order = np.argsort(flat_indices, kind="stable")
        sorted_indices = flat_indices[self._sort_order]
        self._unique_indices, self._run_starts = np.unique(sorted_indices, return_index=True)

    def gather_parameters(self, table: np.ndarray) -> np.ndarray:
        """Return the columns of `table`, with the shape `(row_count, *indices.shape)`."""
        values = table[:, self._index] if type(self._index) is slice else table.take(self._index, 1)
        if self._shape[1:]:
            return values.reshape(len(table), *self._shape)
        return values

    def scatter_add(self, table: np.ndarray, values: np.ndarray) -> None:
        """Add `values` to the columns of `table`.

        Only the first `len(values)` rows change, so that a row shared by all samples counts once.
        """
        if len(table) == 1 and type(self._index) is not slice:
            table += np.bincount(self._index, values.ravel(), table.shape[1])
            return
        rows = table[: len(values)]
        values = values.reshape(len(values), -1)
        if len(self._unique_indices) == len(self._sort_order):
            rows[:, self._index] += values
        else:
            sums = np.add.reduceat(values[:, self._sort_order], self._run_starts, axis=1)
            rows[:, self._unique_indices] += sums


class _GroupKey(NamedTuple):
    """What steps must have in common to be evaluated in one call."""

    level: int
    function: StepFunction
    reduced_shape: tuple[int, ...]
    has_gradient: bool


class _StepGroup(NamedTuple):
    """The steps of one `_GroupKey`, merged into one call."""

    function: StepFunction
    outputs: slice
    operands: list[_ColumnIndex]
    operand_masks: list[int]  # The source mask of each operand.
    has_gradient: bool  # False if only piecewise constant functions read the outputs.


class _Output(NamedTuple):
    """Where one output of a formula is read from."""

    columns: _ColumnIndex
    source_mask: int
    input_index: int | None  # If set, `columns` index that input directly, and not the table.


class Formula:
    """Slots of a graph, as a differentiable function of the graph's inputs.

    Each input and output has two axes, with either one row for each sample or one shared row. The
    steps are grouped by level, so a loop over gates costs a few NumPy calls in total.

    Args:
        graph: The recorded graph.
        output_slots: The slots of each output. They are flattened into columns.

    Attributes:
        source_masks: The source mask of each output.
    """

    def __init__(self, graph: Graph, output_slots: Sequence[np.ndarray]) -> None:
        steps_by_key, is_required = _find_required_steps(graph, output_slots)
        column_by_slot = np.zeros(graph.slot_count, int)
        self._column_count = 0

        def allocate_columns(slots: np.ndarray) -> slice:
            start = self._column_count
            self._column_count += slots.size
            column_by_slot[slots.ravel()] = np.arange(start, self._column_count)
            return slice(start, self._column_count)

        self._input_columns = [allocate_columns(slots) for slots in graph.input_slots]
        is_constant = graph.source_masks[: graph.slot_count] == 0
        constant_slots = np.flatnonzero(is_required & is_constant)
        self._constant_columns = allocate_columns(constant_slots)
        self._constant_values = graph.values[constant_slots]

        self._groups: list[_StepGroup] = []
        for key in sorted(steps_by_key, key=lambda key: key.level):
            steps = reversed(steps_by_key[key])
            result_slots, *operand_slots = map(np.concatenate, zip(*steps, strict=True))
            operands = [_ColumnIndex(column_by_slot[slots]) for slots in operand_slots]
            group = _StepGroup(
                function=key.function,
                outputs=allocate_columns(result_slots),
                operands=operands,
                operand_masks=[graph.get_source_mask(slots) for slots in operand_slots],
                has_gradient=key.has_gradient,
            )
            self._groups.append(group)

        self._outputs = [
            self._build_output(column_by_slot[slots.ravel()], graph.get_source_mask(slots))
            for slots in output_slots
        ]
        self._needs_table = any(output.input_index is None for output in self._outputs)
        self.source_masks = [output.source_mask for output in self._outputs]

    def _build_output(self, columns: np.ndarray, source_mask: int) -> _Output:
        for input_index, span in enumerate(self._input_columns):
            if source_mask and span.start <= columns.min() and columns.max() < span.stop:
                return _Output(_ColumnIndex(columns - span.start), source_mask, input_index)
        return _Output(_ColumnIndex(columns), source_mask, input_index=None)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the outputs for `inputs`. An output that depends on no batch has one row."""
        if not self._needs_table:
            return [columns.gather_parameters(inputs[index]) for columns, _, index in self._outputs]  # type: ignore[index]
        batch_mask = build_batch_mask(inputs)
        output_chunks: list[list[np.ndarray]] = [[] for _ in self._outputs]
        for rows in self._split_rows(inputs):
            table = self._compute_table(inputs, rows)
            for chunks, output in zip(output_chunks, self._outputs, strict=True):
                if output.input_index is not None:
                    continue
                if output.source_mask & batch_mask:
                    chunks.append(output.columns.gather_parameters(table).copy())
                elif not chunks:
                    chunks.append(output.columns.gather_parameters(table[:1]).copy())
        results = []
        for chunks, output in zip(output_chunks, self._outputs, strict=True):
            if output.input_index is not None:
                results.append(output.columns.gather_parameters(inputs[output.input_index]))
            elif len(chunks) > 1:
                results.append(np.concatenate(chunks))
            else:
                results.append(chunks[0])
        return results

    def backward(
        self,
        inputs: Sequence[np.ndarray],
        cotangents: dict[int, np.ndarray],
        argnums: Sequence[int],
    ) -> list[np.ndarray]:
        """Compute the vector-Jacobian product.

        Args:
            inputs: The inputs at which to differentiate.
            cotangents: The cotangents, keyed by output index. A missing one counts as zero.
            argnums: The indices of the inputs to differentiate.

        Returns:
            The gradient of each input in `argnums`, in the shape of that input.
        """
        gradients = {index: np.zeros(inputs[index].shape) for index in argnums}
        table_cotangents = []
        for output_index, cotangent in cotangents.items():
            columns, _, input_index = self._outputs[output_index]
            if input_index is None:
                table_cotangents.append((columns, cotangent))
            elif input_index in gradients:
                columns.scatter_add(gradients[input_index], cotangent)
        if not table_cotangents:
            return list(gradients.values())

        argnum_mask = build_source_mask(argnums)
        for rows in self._split_rows(inputs):
            table = self._compute_table(inputs, rows)
            adjoints = np.zeros(table.shape)
            for columns, cotangent in table_cotangents:
                chunk = cotangent[rows]
                if len(chunk):  # A shared row is part of the first chunk only.
                    columns.scatter_add(adjoints, chunk)
            for group in reversed(self._groups):
                _backpropagate_group(group, table, adjoints, argnum_mask)
            for input_index, gradient in gradients.items():
                input_adjoints = adjoints[:, self._input_columns[input_index]]
                if len(gradient) == 1:
                    gradient += input_adjoints.sum(axis=0)
                else:
                    gradient[rows] += input_adjoints
        return list(gradients.values())

    def find_singular_groups(self, trained_mask: int) -> list[_StepGroup]:
        """Return the groups that may lack a derivative for the inputs in `trained_mask`."""
        return [
            group
            for group in self._groups
            if group.has_gradient
            and group.function in SINGULARITY_CHECKS
            and any(mask & trained_mask for mask in group.operand_masks)
        ]

    def is_singular(self, inputs: Sequence[np.ndarray], groups: Sequence[_StepGroup]) -> bool:
        """Return whether one of `groups` has no derivative for some row of `inputs`."""
        for rows in self._split_rows(inputs):
            table = self._compute_table(inputs, rows)
            for group in groups:
                operands = [operand.gather_parameters(table) for operand in group.operands]
                if SINGULARITY_CHECKS[group.function](*operands).any():
                    return True
        return False

    def _split_rows(self, inputs: Sequence[np.ndarray]) -> list[slice]:
        row_count = max(map(len, inputs), default=1)
        chunk_size = _MAX_TABLE_SIZE // max(1, self._column_count)
        return split_range(row_count, chunk_size)

    def _compute_table(self, inputs: Sequence[np.ndarray], rows: slice) -> np.ndarray:
        table = np.empty((rows.stop - rows.start, self._column_count))
        # A circuit without arrays is called with one empty input, which the frameworks need.
        for columns, array in zip(self._input_columns, inputs, strict=False):
            if len(array) == 1:
                table[:, columns] = array
            else:
                table[:, columns] = array[rows]
        table[:, self._constant_columns] = self._constant_values
        with np.errstate(all="ignore"):  # The unselected branch of a `where` may be undefined.
            for group in self._groups:
                operands = [operand.gather_parameters(table) for operand in group.operands]
                table[:, group.outputs] = group.function(*operands)
        return table


def build_batch_mask(inputs: Sequence[np.ndarray]) -> int:
    """Return the source mask of the `inputs` that have a row for each sample."""
    return build_source_mask(index for index, array in enumerate(inputs) if len(array) > 1)


def _find_required_steps(
    graph: Graph, output_slots: Sequence[np.ndarray]
) -> tuple[dict[_GroupKey, list[list[np.ndarray]]], np.ndarray]:
    """Find the steps of `graph` that `output_slots` depend on. Constant steps are omitted.

    Returns:
        The steps of each group in reverse order, each as `[result_slots, *operand_slots]`, and for
        each slot of the graph whether it is required.
    """
    is_required = np.zeros(graph.slot_count, bool)
    for slots in output_slots:
        is_required[slots] = True
    needs_adjoint = is_required.copy()
    steps_by_key = defaultdict(list)
    for step in reversed(graph.steps):
        is_evaluated = is_required[step.outputs] & (graph.source_masks[step.outputs] != 0)
        if not is_evaluated.any():
            continue
        is_differentiable = step.function not in PIECEWISE_CONSTANT_FUNCTIONS
        has_gradient = is_differentiable and bool(needs_adjoint[step.outputs].any())
        operand_slots = [operand[is_evaluated] for operand in step.operands]
        key = _GroupKey(step.level, step.function, step.operands[0].shape[1:], has_gradient)
        steps_by_key[key].append([step.outputs[is_evaluated], *operand_slots])
        for slots in operand_slots:
            is_required[slots] = True
            needs_adjoint[slots] |= has_gradient
    return steps_by_key, is_required


def _backpropagate_group(
    group: _StepGroup, table: np.ndarray, adjoints: np.ndarray, argnum_mask: int
) -> None:
    """Propagate the adjoints of a group's outputs to its operands.

    Args:
        group: The steps.
        table: The values of the forward pass.
        adjoints: The cotangent of each entry of `table`. It is updated in place.
        argnum_mask: The source mask of the inputs to differentiate.
    """
    if not group.has_gradient or not any(mask & argnum_mask for mask in group.operand_masks):
        return
    operand_values = [operand.gather_parameters(table) for operand in group.operands]
    for index, operand in enumerate(group.operands):
        if group.operand_masks[index] & argnum_mask:
            with np.errstate(all="ignore"):
                vjp, _ = make_vjp(group.function, index)(*operand_values)
                operand.scatter_add(adjoints, vjp(adjoints[:, group.outputs]))
