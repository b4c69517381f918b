"""Run the traces that match one call, as a differentiable operation of the caller's framework."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp

from ..._core.types import Device, Tensor
from ..autodiff.function import Arrays, RowFunction, call_row_function
from ..device.compatibility import cast_to_single_precision
from ..symbolic.graph import get_source_bit
from .arguments import Arguments
from .trace import ComposedFunction, Trace


class Replay(NamedTuple):
    """One call of a circuit, with the trace that is valid for each of its samples.

    Attributes:
        arguments: The arguments of the call.
        assignments: Pairs of sample indices and their trace. The indices are None if one trace
            covers all samples.
    """

    arguments: Arguments
    assignments: list[tuple[np.ndarray | None, Trace]]

    @property
    def trace(self) -> Trace:
        """The first trace. Without a `SampleBatch` among the arguments, it is the only one."""
        return self.assignments[0][1]

    def is_current(self, candidates: Container[Trace] | None = None) -> bool:
        """Return whether the circuit's code would still record each of the traces.

        Args:
            candidates: If given, validate only the traces that it contains.
        """
        for _, trace in self.assignments:
            needs_validation = candidates is None or trace in candidates
            if needs_validation and not trace.validator.is_current(self.arguments):
                return False
        return True

    def differs_on(self, device: Device | None) -> bool:
        """Return whether `device` defines one of the gates differently from our simulator."""
        for _, trace in self.assignments:
            if trace.validator.description.has_fractional_power:
                return device is not None and device.name != "symreg.qubit"
        return False

    def loses_derivatives(self, device: Device | None) -> bool:
        """Return whether `device` supports higher derivatives for this call, unlike a trace.

        PyTorch requests them only in the backward pass, when it is too late to fall back.
        """
        return (
            self.arguments.framework == "torch" and getattr(device, "name", "") == "default.qubit"
        )

    def apply_to_angles(self, angle_function: RowFunction) -> Sequence[Tensor]:
        """Apply `angle_function` to the angles of the only trace, in the caller's framework."""
        function = ComposedFunction(self.trace, angle_function)
        framework = "numpy"
        if self.arguments.framework == "torch":
            framework = "torch"
        return call_row_function(function, self._build_inputs(), framework)

    def compute_results(self, interface: str = "auto") -> list[Tensor]:
        """Return the result of each measurement. A `SampleBatch` adds a leading sample axis.

        Args:
            interface: The framework of the results if all arguments are plain NumPy values.
        """
        arguments = self.arguments
        framework = str(arguments.framework)
        if framework == "numpy" and interface != "auto":
            framework = interface
        if (
            framework != "torch"
            and len(self.assignments) == 1
            and self.trace.measurement_plan.is_column_selection
        ):
            function = _FusedCircuit(self.trace, arguments)
            return list(call_row_function(function, arguments.arrays, framework))

        inputs = self._build_inputs()
        if not inputs:  # The frameworks need at least one input.
            inputs = [np.empty((1, 0))]
        results_by_trace = []
        for sample_indices, trace in self.assignments:
            trace_inputs = inputs
            if sample_indices is not None:
                trace_inputs = select_samples(arguments, inputs, sample_indices)
            values = call_row_function(trace.simulation_function, trace_inputs, framework)
            results_by_trace.append(_assemble_results(trace, values, arguments))
        if len(results_by_trace) == 1:
            return results_by_trace[0]

        sample_order = np.argsort(np.concatenate([indices for indices, _ in self.assignments]))
        results_by_measurement = zip(*results_by_trace, strict=True)
        return [qp.math.concatenate(results)[sample_order] for results in results_by_measurement]

    def _build_inputs(self) -> list[Tensor]:
        """Return the arguments as inputs of a `RowFunction`.

        A tensor that no gate reads is detached. Its gradient stays None, so weight decay skips it.
        """
        inputs = self.arguments.reshape_to_rows(self.arguments.arrays)
        used_mask = 0
        for _, trace in self.assignments:
            used_mask |= trace.source_mask
        for index, array in enumerate(inputs):
            if hasattr(array, "detach") and not used_mask & get_source_bit(index):
                inputs[index] = array.detach()
        return inputs


class _FusedCircuit:
    """A trace as one operation from the arguments to the results, each in its original shape.

    The reshapes are fused into it, because autograd spends as long on one as a small circuit takes.
    """

    def __init__(self, trace: Trace, arguments: Arguments) -> None:
        self._trace = trace
        self._arguments = arguments
        self.outputs: Sequence[Any] = trace.measurements  # autograd reads only their count.

    def forward(self, inputs: Arrays, save_residuals: bool) -> tuple[list[np.ndarray], Any]:
        row_inputs = self._arguments.reshape_to_rows(inputs)
        values, inner_residuals = self._trace.simulation_function.forward(
            row_inputs, save_residuals
        )
        results = _assemble_results(self._trace, values, self._arguments)
        row_count = len(values[0])
        return results, (row_inputs, row_count, inner_residuals)

    def backward(
        self, inputs: Arrays, cotangents: Arrays, argnums: Sequence[int], residuals: Any = None
    ) -> list[np.ndarray]:
        trace = self._trace
        row_inputs, row_count, inner_residuals = residuals
        row_cotangents = trace.measurement_plan.compute_value_cotangents(
            cotangents, row_count * trace.batch_size
        )
        if trace.batch_size > 1:
            row_cotangents = [cotangent.reshape(row_count, -1) for cotangent in row_cotangents]
        gradients = trace.simulation_function.backward(
            row_inputs, row_cotangents, argnums, inner_residuals
        )
        return [
            gradient.reshape(inputs[index].shape)
            for index, gradient in zip(argnums, gradients, strict=True)
        ]


def select_samples(
    arguments: Arguments, inputs: Sequence[Tensor], sample_indices: np.ndarray
) -> list[Tensor]:
    """Return `inputs` with each batch of `arguments` restricted to `sample_indices`."""
    selected_inputs = list(inputs)
    for index in arguments.batch_indices:
        selected_inputs[index] = inputs[index][sample_indices]
    return selected_inputs


def _assemble_results(trace: Trace, values: Sequence[Tensor], arguments: Arguments) -> list[Tensor]:
    """Convert the simulator's `values` to one result for each measurement of `trace`."""
    row_count = 1
    if values:
        row_count = len(values[0])
    has_sample_axis = bool(arguments.batch_indices)
    if trace.batch_size > 1:
        values = [array.reshape(row_count * trace.batch_size, -1) for array in values]
    has_leading_axis = trace.is_broadcast or has_sample_axis
    results = trace.measurement_plan.build_results(values, has_leading_axis)
    if trace.is_broadcast and has_sample_axis:
        results = [
            result.reshape(row_count, trace.batch_size, *result.shape[1:]) for result in results
        ]
    return cast_to_single_precision(results, trace.is_single_precision)
