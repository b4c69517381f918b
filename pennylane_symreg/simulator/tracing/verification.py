"""Verify a symbolic recording against plain runs of the circuit, in values and in gradients."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
import pennylane as qp
from autograd.tracer import isbox

from ..._core.tensors import detach_to_numpy, is_traced
from ..._core.types import Tensor
from ...circuits.capture.monitoring import observe_execution
from ...circuits.capture.record import compute_exact_key
from ..symbolic import Formula, Graph, TracedArray, lift_value
from .arguments import Arguments
from .description import TapeDescription, is_symbolic
from .source import Recording, TapeSource
from .trace import convert_to_floats
from .validation import Validator

_SINGLE_PRECISION_TOLERANCE = 1e-4
_DOUBLE_PRECISION_TOLERANCE = 1e-10
_PARAMETER_MISMATCH_REASON = "a parameter differs between a traced call and a plain one"

# Maps the trained arrays to the gate parameters that the circuit computes from them.
type _ParameterFunction = Callable[[Sequence[Tensor]], list[Tensor]]


class Verifier:
    """Compares the gate parameters of a symbolic recording with those of plain recordings.

    Any difference raises `UntraceableError`.

    Args:
        source: The circuit.
        arguments: The arguments of the call.
        validator: The validator that holds the symbolic recording.
        graph: The graph of that recording.
    """

    def __init__(
        self, source: TapeSource, arguments: Arguments, validator: Validator, graph: Graph
    ) -> None:
        self._source = source
        self._arguments = arguments
        self._validator = validator
        self._graph = graph
        # The symbolic parameters, keyed by their index in the description.
        self._symbols = {
            index: lift_value(parameter, graph)
            for index, parameter in enumerate(validator.description.parameters)
            if is_symbolic(parameter)
        }
        # One output holds all of them, after the constant slot 0, which keeps it non-empty.
        slots = [symbol.real_slots.ravel() for symbol in self._symbols.values()]
        self._formula = Formula(graph, [np.concatenate([[0], *slots])])

        dtypes = {str(array.dtype) for array in arguments.arrays}
        self._tolerance = _DOUBLE_PRECISION_TOLERANCE
        # PennyLane gives constants single precision under PyTorch.
        if arguments.framework == "torch" or dtypes & {"float32", "complex64"}:
            self._tolerance = _SINGLE_PRECISION_TOLERANCE

    def compare_parameters(
        self, plain_recording: Recording, sample: Sequence[np.ndarray]
    ) -> list[Tensor]:
        """Compare the trace at `sample` with `plain_recording`, which was recorded on it.

        Returns:
            The parameters of `plain_recording` that are symbolic in the trace.
        """
        description = self._validator.describe_recording(plain_recording)
        if not self._has_same_constants(description):
            self._graph.refuse("a traced call and a plain one queue different gates")
        parameters = [_stack_objects(description.parameters[index]) for index in self._symbols]
        expected_values = [np.zeros(1)]
        for parameter, symbol in zip(parameters, self._symbols.values(), strict=True):
            values = detach_to_numpy(parameter)
            loses_imaginary_part = np.iscomplexobj(values) and symbol.kind != "c"
            if values.shape != symbol.shape or loses_imaginary_part:
                self._graph.refuse(_PARAMETER_MISMATCH_REASON)
            expected_values.append(_flatten_parameter(values, symbol))
        (actual_values,) = self._formula(flatten_sample(sample))
        if not self._is_close(actual_values, np.concatenate(expected_values)):
            self._graph.refuse(_PARAMETER_MISMATCH_REASON)
        return parameters

    def verify_sample(self, sample: Sequence[np.ndarray], argnums: Sequence[int]) -> None:
        """Run the circuit on `sample`, and compare its parameters and gradients for `argnums`."""
        arrays = convert_like_arguments(sample, self._arguments)

        def compute_parameters(trained_arrays: Sequence[Tensor]) -> list[Tensor]:
            call_arrays = list(arrays)
            for index, array in zip(argnums, trained_arrays, strict=False):
                call_arrays[index] = array
            with observe_execution(self._validator.branching_code) as observation:
                recording = self._source.record(*self._arguments.substitute_arrays(call_arrays))
            if observation.branches != self._validator.branches:
                self._graph.refuse("a traced call and a plain one take different branches")
            return self.compare_parameters(recording, sample)

        if argnums:
            try:
                self._compare_gradients(compute_parameters, arrays, sample, argnums)
            except TypeError, RuntimeError:
                pass  # NumPy's own functions reject trained values, so only a trace has a gradient.
            else:
                return
        compute_parameters(trained_arrays=())

    def _compare_gradients(
        self,
        compute_parameters: _ParameterFunction,
        arrays: Sequence[Tensor],
        sample: Sequence[np.ndarray],
        argnums: Sequence[int],
    ) -> None:
        cotangents = self._create_cotangents(sample)
        trained_arrays = [arrays[index] for index in argnums]
        if self._arguments.framework == "torch":
            expected = _compute_torch_vjp(compute_parameters, trained_arrays, cotangents)
        else:
            expected = _compute_autograd_vjp(compute_parameters, trained_arrays, cotangents)
        real_cotangents = [cotangent.ravel().view(float) for cotangent in cotangents]
        output_cotangent = np.concatenate([[0.0], *real_cotangents])[None]
        actual = self._formula.backward(flatten_sample(sample), {0: output_cotangent}, argnums)
        if not all(map(self._is_close, actual, flatten_sample(expected), strict=True)):
            self._graph.refuse("a gradient differs between a traced call and a plain one")

    def _create_cotangents(self, sample: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a random cotangent for each symbolic parameter.

        That of a complex vector is orthogonal to it. PennyLane's derivative of a complex state's
        norm is wrong along the state, and the simulator normalises again.
        """
        rng = np.random.default_rng(0)
        (output,) = self._formula(flatten_sample(sample))
        remaining_values = output[0, 1:]
        cotangents = []
        for symbol in self._symbols.values():
            values = remaining_values[: symbol.real_slots.size]
            remaining_values = remaining_values[values.size :]
            cotangent = rng.uniform(0.5, 1, values.size)
            if symbol.kind == "c":
                cotangent = cotangent.view(complex).reshape(symbol.shape)
            if symbol.kind == "c" and symbol.ndim:
                state = values.view(complex).reshape(symbol.shape)
                cotangent -= state * np.vecdot(state, cotangent).real[..., None]
            cotangents.append(cotangent)
        return cotangents

    def _has_same_constants(self, plain_description: TapeDescription) -> bool:
        traced_description = self._validator.description
        if plain_description.structure != traced_description.structure:
            return False
        if len(plain_description.parameters) != len(traced_description.parameters):
            return False
        for index, parameter in enumerate(plain_description.parameters):
            if index in self._symbols:
                continue
            if is_traced(parameter):
                return False
            traced_parameter = traced_description.parameters[index]
            if compute_exact_key(parameter) != compute_exact_key(traced_parameter):
                return False
        return True

    def _is_close(self, actual: np.ndarray, expected: np.ndarray) -> bool:
        tolerance = self._tolerance
        return np.allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def flatten_sample(sample: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return each array of `sample` as one row of floats, which is the input of a `Formula`."""
    return convert_to_floats([values.reshape(1, -1) for values in sample])


def convert_like_arguments(sample: Sequence[np.ndarray], arguments: Arguments) -> list[Tensor]:
    """Copy each array of `sample` into the type that it has in `arguments`, with no derivative."""
    return list(map(_convert_like, sample, arguments.arrays, strict=True))


def _convert_like(values: np.ndarray, original: Tensor) -> Tensor:
    if hasattr(original, "new_empty"):
        return original.new_tensor(values)
    if isinstance(original, qp.numpy.tensor):
        return qp.numpy.array(values, requires_grad=original.requires_grad)
    if isinstance(original, np.ndarray) and original.shape == values.shape:
        return values.copy()
    return values.copy()[()]  # A scalar sample of a batch is a NumPy scalar.


def _stack_objects(parameter: Any) -> Tensor:
    """Return `parameter` as one array. A list of autograd's boxes arrives as an object array."""
    if type(parameter) is np.ndarray and parameter.dtype == object:
        return anp.array(parameter.tolist())
    return parameter


def _flatten_parameter(values: np.ndarray, symbol: TracedArray) -> np.ndarray:
    """Flatten `values` to real numbers, in the order of `symbol.real_slots`."""
    if symbol.kind == "c":
        return values.astype(complex).ravel().view(float)
    return values.ravel()


def _adapt_cotangent(cotangent: np.ndarray, parameter: Tensor) -> np.ndarray:
    """Reshape `cotangent` like `parameter`, and drop its imaginary part if that is real."""
    values = detach_to_numpy(parameter)
    if not np.iscomplexobj(values):
        cotangent = cotangent.real
    return cotangent.reshape(values.shape)


def _compute_autograd_vjp(
    function: _ParameterFunction, inputs: Sequence[Tensor], cotangents: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return the gradients of `inputs`. autograd's complex gradients are the conjugates of ours."""
    active_cotangents = []

    def compute_active_outputs(arrays: Sequence[Tensor]) -> Any:
        active_outputs = []
        for output, cotangent in zip(function(list(arrays)), cotangents, strict=True):
            if isbox(output):
                active_outputs.append(output)
                active_cotangents.append(_adapt_cotangent(cotangent, output).conj())
        return autograd.builtins.tuple(active_outputs)

    vjp, _ = autograd.make_vjp(compute_active_outputs)(tuple(map(np.asarray, inputs)))
    return [np.conj(gradient) for gradient in vjp(tuple(active_cotangents))]


def _compute_torch_vjp(
    function: _ParameterFunction, inputs: Sequence[Tensor], cotangents: Sequence[np.ndarray]
) -> list[np.ndarray]:
    torch = sys.modules["torch"]
    leaves = [array.clone().requires_grad_() for array in inputs]
    # Every leaf joins the sum, so that an unused one gets a gradient of 0.
    total = sum((0 * leaf).real.sum() for leaf in leaves)
    for output, cotangent in zip(function(leaves), cotangents, strict=True):
        if torch.is_tensor(output) and output.requires_grad:
            output_cotangent = output.new_tensor(_adapt_cotangent(cotangent, output))
            total = total + (output_cotangent.conj() * output).real.sum()
    return [detach_to_numpy(gradient) for gradient in torch.autograd.grad(total, leaves)]
