"""Record a trace: run the circuit on plain numbers and on symbols, compile it, and verify it."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pennylane as qp

from ...circuits.capture.errors import TransientRefusalError, UntraceableError
from ...circuits.capture.monitoring import RANDOM_DRAW_REASON, Observation, observe_execution
from ...circuits.capture.record import compute_exact_key, lock_queue
from ..symbolic import Graph, TracedArray
from ..symbolic.graph import build_source_mask, get_source_bit
from ..symbolic.values import create_traced_array
from .arguments import Arguments
from .description import is_symbolic
from .source import Recording, TapeSource
from .trace import Trace
from .validation import Validator
from .verification import Verifier, convert_like_arguments, flatten_sample

_SUPPORTED_FLOAT_DTYPES = ("float32", "float64", "complex64", "complex128")


@lock_queue
def record_trace(source: TapeSource, arguments: Arguments, sample_index: int) -> Trace:
    """Trace a circuit on one sample.

    Args:
        source: The circuit.
        arguments: The arguments of the call.
        sample_index: The index of the sample in each `SampleBatch`.

    Raises:
        UntraceableError: If only the circuit itself can give its results, or its errors.
    """
    graph = Graph()
    sample = arguments.get_sample(sample_index)
    if arguments.framework == "torch":
        graph.is_grad_enabled = sys.modules["torch"].is_grad_enabled()
    argnums = []
    if graph.is_grad_enabled:
        argnums = [
            index for index, array in enumerate(arguments.arrays) if qp.math.requires_grad(array)
        ]
    graph.trained_mask = build_source_mask(argnums)
    try:
        with qp.QueuingManager.stop_recording():
            return _build_verified_trace(source, arguments, sample, argnums, graph)
    except TransientRefusalError:
        raise
    except Exception as error:  # Code that expects an array may reject a traced one in any way.
        raise UntraceableError(_describe_failure(error, graph)) from error
    finally:
        graph.is_closed = True


def _describe_failure(error: Exception, graph: Graph) -> str:
    """Return the first refusal of `graph`, of which `error` may be a mere consequence."""
    if graph.refusal_reason:
        return graph.refusal_reason
    if isinstance(error, UntraceableError):
        return str(error)
    return f"tracing raised {type(error).__name__}: {error}"


def _build_verified_trace(
    source: TapeSource,
    arguments: Arguments,
    sample: Sequence[np.ndarray],
    argnums: Sequence[int],
    graph: Graph,
) -> Trace:
    """Run the circuit on plain numbers and on symbols, and return the trace if the runs agree.

    Args:
        source: The circuit.
        arguments: The arguments of the call.
        sample: The values of `arguments.arrays` for one sample.
        argnums: The indices of the trained arrays.
        graph: An empty graph to record into.
    """
    plain_recording, observation = _record_plain_run(source, arguments, sample)
    with warnings.catch_warnings(action="ignore"):  # The first run has emitted them.
        inputs = _create_traced_inputs(graph, arguments, sample)
        validator = Validator(source, arguments, inputs, graph, observation.branching_code)
        if observation.branches != validator.branches:  # The first run may have filled a cache.
            plain_recording, observation = _record_plain_run(source, arguments, sample)
        if observation.branches != validator.branches:
            graph.refuse("it branches on the type of an argument")
        _check_measurements_and_wires(validator.recording, graph)
        trace = Trace(graph, validator, plain_recording.tape)

        verifier = Verifier(source, arguments, validator, graph)
        verifier.compare_parameters(plain_recording, sample)
        verifier.verify_sample(_perturb_sample(sample, trace), argnums)
        if source.check is not None:
            source.check(plain_recording)
    return trace


def _record_plain_run(
    source: TapeSource, arguments: Arguments, sample: Sequence[np.ndarray]
) -> tuple[Recording, Observation]:
    """Run the circuit on a copy of `sample`. It must not mutate it or draw random numbers."""
    copied_arguments = arguments.substitute_arrays(convert_like_arguments(sample, arguments))
    original_key = compute_exact_key(copied_arguments)
    try:
        with _forbid_torch_draws(), observe_execution() as observation:
            recording = source.record(*copied_arguments)
    except UntraceableError:
        raise
    except Exception as error:
        raise TransientRefusalError(f"it raised {type(error).__name__}: {error}") from error
    if observation.has_drawn:
        raise TransientRefusalError(RANDOM_DRAW_REASON)
    if compute_exact_key(copied_arguments) != original_key:
        raise UntraceableError("it changes an argument in place")
    return recording, observation


@contextmanager
def _forbid_torch_draws() -> Iterator[None]:
    """Undo and refuse a draw from PyTorch's global generator, whose calls cannot be observed."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    initial_state = torch.get_rng_state()
    yield
    if not torch.equal(initial_state, torch.get_rng_state()):
        torch.set_rng_state(initial_state)
        raise TransientRefusalError(RANDOM_DRAW_REASON)


def _create_traced_inputs(
    graph: Graph, arguments: Arguments, sample: Sequence[np.ndarray]
) -> list[TracedArray]:
    inputs = []
    for original, values in zip(arguments.arrays, sample, strict=True):
        is_inexact = values.dtype.kind in "fc"
        if is_inexact and not str(original.dtype).endswith(_SUPPORTED_FLOAT_DTYPES):
            graph.refuse(f"an argument has the dtype {original.dtype}")
        array = create_traced_array(graph, graph.add_input, values)
        if hasattr(original, "new_empty"):
            from ..symbolic.in_torch import TracedTensor  # PyTorch is an optional dependency.

            array = TracedTensor(graph, array.slots, array.dtype)
        inputs.append(array)
    return inputs


def _check_measurements_and_wires(recording: Recording, graph: Graph) -> None:
    if any(isinstance(wire, TracedArray) for wire in recording.tape.wires):
        graph.refuse("an array names its wires")
    for measurement in recording.tape.measurements:
        if measurement.mv is not None or any(map(is_symbolic, qp.pytrees.flatten(measurement)[0])):
            graph.refuse("it measures what depends on its arguments or on another measurement")


def _perturb_sample(sample: Sequence[np.ndarray], trace: Trace) -> list[np.ndarray]:
    """Return a point near `sample` that passes the guards of `trace`.

    A zero or a tie in `sample` itself could hide a difference between the trace and the circuit.
    """
    rng = np.random.default_rng(0)
    perturbed_sample = []
    for values in sample:
        offsets = rng.uniform(1, 3, values.shape)
        if values.dtype.kind in "fc":
            perturbed_values = 0.9 * values + 0.03 * offsets  # Preserves [0, 1] and [-1, 1].
        else:
            perturbed_values = values + offsets.astype(values.dtype)
        perturbed_sample.append(np.asarray(perturbed_values, values.dtype))
    if trace.has_guards and not trace.evaluate_guards(flatten_sample(perturbed_sample)).all():
        (guarded_mask,) = trace.guard_formula.source_masks
        for index, values in enumerate(sample):
            if guarded_mask & get_source_bit(index):
                perturbed_sample[index] = values
    return perturbed_sample
