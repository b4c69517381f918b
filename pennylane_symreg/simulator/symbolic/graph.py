"""The computation graph of a trace: every real number that the code computed, and its operands.

Each number has a *slot*, which is its index in the graph's tables. A traced array is an array of
slots, so indexing, reshaping and stacking are plain NumPy operations on it, and record nothing.

A *source mask* is a bit mask of the inputs that a number depends on. That of a constant is 0.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, NoReturn

import numpy as np

from ...circuits.capture.errors import TransientRefusalError, UntraceableError

# Above these limits, evaluating the graph is slower than building PennyLane's tape.
_MAX_SLOT_COUNT = 2**20
_MAX_STEP_COUNT = 2**16

_MAX_SOURCE_BIT = 62

type StepFunction = Callable[..., np.ndarray]


class Step(NamedTuple):
    """One function applied to flat arrays of slots. A reduction's operand has a second axis."""

    function: StepFunction
    outputs: np.ndarray
    operands: tuple[np.ndarray, ...]
    level: int  # The depth in the graph. Steps of one level do not depend on each other.


def get_source_bit(index: int) -> int:
    """Return the source mask of the input `index`. Inputs from index 62 on share one bit."""
    return 1 << min(index, _MAX_SOURCE_BIT)


def build_source_mask(input_indices: Iterable[int]) -> int:
    """Return the source mask of the inputs at `input_indices`."""
    mask = 0
    for index in input_indices:
        mask |= get_source_bit(index)
    return mask


class Graph:
    """Slots, with their values for the example arguments. Slot 0 is the constant 0.

    Attributes:
        slot_count: The number of allocated slots. The per-slot tables may be longer.
        values: The example value of each slot.
        source_masks: The source mask of each slot.
        is_inexact: For each slot, whether its last bits depend on the order of a summation.
        input_slots: The slots of each input, which are consecutive.
        steps: The recorded steps, in execution order.
        guards: The arrays of slots whose values determined the control flow, keyed by their bytes.
        trained_mask: The source mask of the inputs that are differentiated.
        unguardable_mask: The source mask of the inputs that no guard may depend on.
        refusal_reason: Why the trace is invalid. It persists even if the code caught the error.
        is_closed: Whether the run has ended. A symbol that outlives it acts as its example value.
        is_grad_enabled: PyTorch's gradient mode when the function was called.
    """

    def __init__(self) -> None:
        self.slot_count = 1
        self.values = np.zeros(1)
        self.source_masks = np.zeros(1, np.int64)
        self.is_inexact = np.zeros(1, bool)
        self._levels = np.zeros(1, np.int64)
        self.input_slots: list[np.ndarray] = []
        self.steps: list[Step] = []
        self.guards: dict[bytes, np.ndarray] = {}
        self.trained_mask = 0
        self.unguardable_mask = 0
        self.refusal_reason: str | None = None
        self.is_closed = False
        self.is_grad_enabled = True
        # Equal constants and equal steps share their slots.
        self._slots_by_key: dict[Hashable, np.ndarray] = {}

    def add_input(self, values: np.ndarray) -> np.ndarray:
        """Append an input with the example `values`, and return its slots."""
        source_mask = get_source_bit(len(self.input_slots))
        slots = self._allocate_slots(values, source_mask, level=0)
        self.input_slots.append(slots)
        return slots

    def add_constant(self, values: np.ndarray) -> np.ndarray:
        """Return slots that hold `values` in every call."""
        values = values.astype(float, copy=False)
        key = values.shape, values.tobytes()
        if key not in self._slots_by_key:
            self._slots_by_key[key] = self._allocate_slots(values, source_mask=0, level=0)
        return self._slots_by_key[key]

    def record_step(
        self, function: StepFunction, *operands: np.ndarray, is_reduction: bool = False
    ) -> np.ndarray:
        """Record a call of a function, and return the slots of its result.

        Args:
            function: An elementwise function or a reduction.
            *operands: The slots of its operands, which are broadcast against each other.
            is_reduction: Whether `function` reduces the last axis.
        """
        key = function, *[(operand.shape, operand.tobytes()) for operand in operands]
        if key not in self._slots_by_key:
            self._slots_by_key[key] = self._add_step(function, operands, is_reduction=is_reduction)
        return self._slots_by_key[key]

    def _add_step(
        self, function: StepFunction, operands: tuple[np.ndarray, ...], *, is_reduction: bool
    ) -> np.ndarray:
        operand_shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        if len(self.steps) >= _MAX_STEP_COUNT or np.prod(operand_shape) > _MAX_SLOT_COUNT:
            self.refuse("it does too much arithmetic")
        output_shape = operand_shape
        if is_reduction:
            output_shape = operand_shape[:-1]
        reduced_shape = operand_shape[len(output_shape) :]
        flat_operands = tuple(
            np.broadcast_to(operand, operand_shape).reshape(-1, *reduced_shape).copy()
            for operand in operands
        )
        dependencies = np.column_stack(flat_operands)  # One row of slots for each output.
        source_masks = np.bitwise_or.reduce(self.source_masks[dependencies], axis=1)
        level = 1 + int(self._levels[dependencies].max(initial=0))
        with np.errstate(all="ignore"):
            values = function(*(self.values[operand] for operand in flat_operands))
            outputs = self._allocate_slots(values, source_masks, level)
        self.is_inexact[outputs] = self.is_inexact[dependencies].any(axis=1)
        self.steps.append(Step(function, outputs, flat_operands, level))
        return outputs.reshape(output_shape).copy()

    def guard_values(self, slots: np.ndarray) -> np.ndarray:
        """Return the values of `slots`, and restrict the trace to inputs that reproduce them."""
        if self.get_source_mask(slots) & self.unguardable_mask:
            self.refuse("PennyLane chooses a decomposition by the value of a trained parameter")
        self.guards[slots.tobytes()] = slots.flatten()
        return np.asarray(self.values[slots])

    def require_conditions(self, slots: np.ndarray, reason: str) -> None:
        """Guard the conditions in `slots`. If one is false, refuse this call for `reason`."""
        if not self.guard_values(slots).all():
            self.invalidate(reason)
            raise TransientRefusalError(reason)

    def get_source_mask(self, slots: np.ndarray) -> int:
        """Return the source mask of the inputs that any of `slots` depends on."""
        return int(np.bitwise_or.reduce(self.source_masks[slots], axis=None))

    def invalidate(self, reason: str) -> None:
        """Mark the trace as invalid without interrupting the code. The first `reason` is stored."""
        if self.refusal_reason is None:
            self.refusal_reason = reason

    def refuse(self, reason: str) -> NoReturn:
        """Mark the trace as invalid, and raise `UntraceableError(reason)`."""
        self.invalidate(reason)
        raise UntraceableError(reason)

    def _allocate_slots(
        self, values: np.ndarray, source_mask: np.ndarray | int, level: int
    ) -> np.ndarray:
        start = self.slot_count
        stop = start + values.size
        if stop > _MAX_SLOT_COUNT:
            self.refuse(f"it holds more than {_MAX_SLOT_COUNT:,} numbers")
        if stop > len(self.values):
            self._resize_tables(2 * stop)
        self.values[start:stop] = values.ravel()
        self.source_masks[start:stop] = source_mask
        self.is_inexact[start:stop] = False
        self._levels[start:stop] = level
        self.slot_count = stop
        return np.arange(start, stop).reshape(values.shape)

    def _resize_tables(self, capacity: int) -> None:
        self.values = np.resize(self.values, capacity)
        self.source_masks = np.resize(self.source_masks, capacity)
        self.is_inexact = np.resize(self.is_inexact, capacity)
        self._levels = np.resize(self._levels, capacity)


class FrozenGraph(Graph):
    """A view of a finished graph, which accepts only the recorded constants, steps and guards."""

    def __init__(self, graph: Graph) -> None:
        self.__dict__.update(vars(graph))
        self.is_closed = False

    def guard_values(self, slots: np.ndarray) -> np.ndarray:
        """Return the values of `slots`, which must be one of the recorded guards."""
        if slots.tobytes() not in self.guards:
            self.refuse("two calls with the same arguments take different decisions")
        return np.asarray(self.values[slots])

    def _allocate_slots(
        self, values: np.ndarray, source_mask: np.ndarray | int, level: int
    ) -> np.ndarray:
        self.refuse("two calls with the same arguments do different arithmetic")
