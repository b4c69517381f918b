"""The penalty as a PennyLane transform."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from itertools import pairwise
from typing import Any

import pennylane as qp

from .._core.types import Arguments, QuantumFunction, Tape, Tensor, TransformResult, WireOrder
from .._core.upstream import enable_jax_support
from .._core.validation import validate_integer
from ..circuits.capture.record import compute_exact_key, extract_gates, find_used_wires
from ..circuits.capture.split import check_is_unitary
from ..symmetry.fitting import SymmetryContext, fit_symmetry
from ..symmetry.spec import SymmetryLike, parse_symmetry
from .algorithm import UnitaryPenaltyOptions
from .build import symmetry_penalty
from .penalty import Penalty
from .unitary import UnitaryPenalty, choose_algorithm

type _WeightExtractor = Callable[[Sequence[Any], Arguments], Arguments]
"""Maps the positional and keyword arguments of a call to the weights, by name."""


@qp.transform
def symmetry_loss(
    tape: Tape,
    symmetry: SymmetryLike | None = None,
    n_encoding_ops: int | None = None,
    *,
    wires: WireOrder | None = None,
    **options: Any,
) -> TransformResult:
    r"""Transform a circuit so that its result is $\lVert S W S^\dagger - W \rVert_F$.

    On a QNode, a quantum function or a `TorchLayer` it takes the arguments of `symmetry_penalty`,
    so it gives the output penalty too. The result is called like the original, and ignores the data
    that it receives.

    A tape does not show which gates hold data, so it requires `symmetry` and `n_encoding_ops`. The
    result is the usual pair of tapes and a postprocessing function, but the list of tapes is empty.

    Args:
        tape: A tape, a QNode or a quantum function.
        symmetry: S: a `Symmetry`, a unitary matrix, a PennyLane operator, or a list of these.
        n_encoding_ops: How many leading operations are the encoding. It may be 0.
        wires: The wire order. By default, the wires in use, sorted.
        **options: `squared`, `normalize`, `method`, `n_states`, `device`, `shots` and `seed`,
            as in `symmetry_penalty`.

    Examples:
        >>> import numpy as np
        >>> tape = qp.tape.QuantumScript([qp.RY(1.0, 0), qp.RY(np.pi / 3, 0)])
        >>> tapes, combine = symmetry_loss(tape, symmetry=qp.Z(0), n_encoding_ops=1)
        >>> print(round(combine(qp.execute(tapes, qp.device("default.qubit"))), 6))
        1.414214
    """
    spec = None
    if symmetry is not None:
        spec = parse_symmetry(symmetry)
    if spec is None or spec.needs_data or n_encoding_ops is None:
        raise ValueError(
            "A tape does not show which gates hold the data. Pass an explicit `symmetry`, and "
            "`n_encoding_ops` (0 if there is no encoding), or transform the QNode instead."
        )
    n_encoding_ops = validate_integer(n_encoding_ops, "n_encoding_ops", minimum=0)
    if n_encoding_ops >= len(tape.operations):
        raise ValueError(
            f"`n_encoding_ops` is {n_encoding_ops}, which leaves none of the tape's "
            f"{len(tape.operations)} operations for W. Pass a smaller number."
        )
    wire_order = _resolve_wire_order(tape, wires)

    gates = extract_gates(tape.operations)
    n_encoding_gates = len(extract_gates(tape.operations[:n_encoding_ops]))
    ansatz_gates = gates[n_encoding_gates:]
    check_is_unitary(ansatz_gates)

    penalty_options = UnitaryPenaltyOptions(**options)
    generators = fit_symmetry(spec, "unitary", SymmetryContext(wires=wire_order)).generators
    with qp.QueuingManager.stop_recording():
        algorithm = choose_algorithm(generators, wire_order, penalty_options)
        value = algorithm([ansatz_gates], step=None)
    return [], lambda _: value


def _resolve_wire_order(tape: Tape, wires: WireOrder | None) -> WireOrder:
    """Check that `wires` includes every wire of `tape`. If it is None, return the wires in use."""
    used_wires = find_used_wires([tape])
    if wires is None:
        return used_wires
    wire_order = tuple(wires)
    missing_wires = [wire for wire in used_wires if wire not in wire_order]
    if missing_wires:
        raise ValueError(f"`wires` lacks {missing_wires}, which the tape uses. Add them.")
    return wire_order


def _transform_circuit(
    circuit: QuantumFunction, /, *args: Any, **options: Any
) -> Callable[..., Tensor]:
    """Apply `symmetry_loss` to a QNode, a quantum function or a `TorchLayer`.

    Args:
        circuit: The circuit to transform.
        *args: The positional arguments of `symmetry_penalty`, or with `n_encoding_ops` those of
            the tape transform.
        **options: The keyword arguments of the same function.
    """
    enable_jax_support()
    if "n_encoding_ops" in options:
        return _apply_tape_transform(circuit, args, options)
    penalty = symmetry_penalty(circuit, *args, **options)
    if penalty.reads_layer:
        return lambda inputs=None: penalty()
    settings = options.get("settings")
    if settings is None:
        settings = {}
    if not isinstance(penalty, UnitaryPenalty):
        return _wrap_penalty(circuit, penalty, settings)

    if isinstance(circuit, qp.QNode):
        queue_blocks = _build_ansatz_function(circuit.func, penalty, settings)
        ansatz = qp.QNode(queue_blocks, circuit.device, diff_method=None)
        return _evaluate_queued_blocks(ansatz, penalty)
    queue_blocks = _build_ansatz_function(circuit, penalty, settings)
    return _evaluate_queued_blocks(queue_blocks, penalty)


def _apply_tape_transform(
    circuit: QuantumFunction, args: Sequence[Any], options: Arguments
) -> Callable[..., Tensor]:
    """Transform `circuit` so that its result is `symmetry_loss(tape, *args, **options)`."""
    device_wires = None
    if isinstance(circuit, qp.QNode):
        device_wires = circuit.device.wires

    def transform_tape(tape: Tape) -> TransformResult:
        tape_options = {"wires": find_used_wires([tape], device_wires), **options}
        _, postprocess = symmetry_loss(tape, *args, **tape_options)
        return [tape], postprocess

    return qp.transform(transform_tape, is_informative=True)(circuit)


def _wrap_penalty(
    circuit: QuantumFunction, penalty: Penalty, settings: Arguments
) -> Callable[..., Tensor]:
    """Return `penalty` as a function with the signature of `circuit`, at fixed `settings`."""
    extract_weights = _build_weight_extractor(circuit, penalty, settings)

    @wraps(circuit, updated=())
    def compute_penalty(*args: Any, **kwargs: Any) -> Tensor:
        return penalty(**extract_weights(args, kwargs))

    return compute_penalty


def _build_ansatz_function(
    circuit: QuantumFunction, penalty: UnitaryPenalty, settings: Arguments
) -> QuantumFunction:
    """Return a quantum function that queues each block of W, followed by a barrier.

    Args:
        circuit: The function whose signature the result has.
        penalty: Provides the blocks.
        settings: The values of the arguments that are neither data nor weights.
    """
    extract_weights = _build_weight_extractor(circuit, penalty, settings)

    @wraps(circuit)
    def queue_blocks(*args: Any, **kwargs: Any) -> qp.measurements.ProbabilityMP:
        for block in penalty.blocks(**extract_weights(args, kwargs)):
            for gate in block:
                qp.apply(gate)
            qp.Barrier(penalty.wires)
        return qp.probs(penalty.wires)

    return queue_blocks


def _build_weight_extractor(
    circuit: QuantumFunction, penalty: Penalty, settings: Arguments
) -> _WeightExtractor:
    """Return a function that extracts the weights from the arguments of a call.

    Args:
        circuit: The function whose signature the call has.
        penalty: Provides the names of the weights and of the data, which is ignored.
        settings: Every other argument must have its value in `settings`, or else its default.
    """
    signature = inspect.signature(circuit)
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}

    def extract_weights(args: Sequence[Any], kwargs: Arguments) -> Arguments:
        arguments = {**signature.bind_partial(*args).arguments, **kwargs}
        weights = {name: arguments.pop(name) for name in penalty.weight_names if name in arguments}
        for name in arguments.keys() - penalty.data_names:
            expected_value = settings.get(name, defaults.get(name))
            if compute_exact_key(arguments[name]) != compute_exact_key(expected_value):
                raise ValueError(
                    f"`{name}` is {arguments[name]!r}, which differs from its value when the "
                    "penalty was built. Pass it to `symmetry_loss` in `settings`."
                )
        return weights

    return extract_weights


@partial(qp.transform, is_informative=True)
def _evaluate_queued_blocks(tape: Tape, penalty: UnitaryPenalty) -> TransformResult:
    """Split `tape` into blocks at its barriers, and make `penalty` of them its result."""
    operations = tape.operations
    barrier_indices = [
        index for index, gate in enumerate(operations) if isinstance(gate, qp.Barrier)
    ]
    blocks = [operations[start + 1 : end] for start, end in pairwise([-1, *barrier_indices])]
    return [tape], lambda _: penalty.evaluate_blocks(blocks)


symmetry_loss.register(qp.QNode, _transform_circuit)
symmetry_loss.register(Callable, _transform_circuit)
