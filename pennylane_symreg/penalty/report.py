"""The warnings for a unitary penalty that cannot regularise, and the text of `explain`."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from textwrap import indent

import numpy as np
import pennylane as qp

from .._core.types import Arguments, Operator, WireOrder
from ..circuits.capture import CapturedCircuit
from ..circuits.capture.split import Cut
from ..density import Density
from ..errors import SymmetryWarning, TooLargeError
from ..simulator import Program, lower_operations
from ..symmetry.description import describe_symmetries
from .algorithm import MIN_SQUARE, SATURATION_MESSAGE, Algorithm, UnitaryPenaltyOptions
from .gates import GatePenalty
from .measured import MeasuredPenalty

_ALWAYS_ZERO_MESSAGE = (
    "The penalty is always zero: S commutes with W at any weights, so it cannot regularise. "
    "Choose another `symmetry`, or an ansatz that can break this one."
)
_MAX_DIAGNOSED_WIRES = 22
_N_LISTED_WIRES = 12

type BlockPrograms = list[tuple[Program, np.ndarray]]
"""The program and the angles of each block of W."""


def diagnose_cut(cut: Cut, algorithm: Algorithm) -> str | None:
    """Run `diagnose_penalty` for `algorithm` on the trainable blocks of `cut`."""

    def lower_blocks(weights: Arguments) -> BlockPrograms:
        lowered_blocks = [
            lower_operations(block, algorithm.wires, may_prepare=False)
            for block in cut.record_ansatz(weights)
        ]
        return [(block.program, block.compute_angles()) for block in lowered_blocks]

    return diagnose_penalty(lower_blocks, cut.probes.weights, algorithm)


def diagnose_penalty(
    lower_blocks: Callable[[Arguments], BlockPrograms],
    probe_weights: Sequence[Arguments],
    algorithm: Algorithm,
) -> str | None:
    """Warn if the penalty is always zero or has saturated.

    Args:
        lower_blocks: Maps weights to the program and the angles of each block of W.
        probe_weights: Sets of weights. Saturation is tested at the last set. A zero penalty is
            tested there and at the first two, which are random.
        algorithm: The penalty's algorithm.

    Returns:
        The text of the warning, or None if there was none.

    Raises:
        TooLargeError: If a light cone is too wide for the method of `algorithm`.
    """
    if not algorithm.generators:  # The search for symmetries has warned already.
        return None
    if isinstance(algorithm, GatePenalty):
        gate_penalty = algorithm
    else:  # The diagnosis is classical, so it submits no circuit.
        sampled_options = UnitaryPenaltyOptions(method="sampled")
        gate_penalty = GatePenalty(algorithm.generators, algorithm.wires, sampled_options)

    def estimate_block_squares(weights: Arguments) -> list[tuple[Program, np.ndarray]]:
        """Return each block's program and normalised squares, or `[]` if a block is too wide."""
        blocks = lower_blocks(weights)
        widths = _list_term_widths(gate_penalty, [program for program, _ in blocks])
        if max(widths, default=0) > _MAX_DIAGNOSED_WIRES:
            return []
        return [
            (program, gate_penalty.estimate_squares(program, angles)) for program, angles in blocks
        ]

    try:
        example_estimates = estimate_block_squares(probe_weights[-1])
    except TooLargeError:
        if gate_penalty is algorithm:
            raise
        example_estimates = []

    is_zero = False
    if example_estimates:
        if all(
            gate_penalty.is_saturated(program, squares) for program, squares in example_estimates
        ):
            gate_penalty.has_warned = True
            _emit_warning(SATURATION_MESSAGE)
            return SATURATION_MESSAGE
        # The iterator is lazy, so the first non-zero square ends the evaluation.
        random_estimates = chain.from_iterable(map(estimate_block_squares, probe_weights[:2]))
        estimates = chain(example_estimates, random_estimates)
        is_zero = all(squares.max() < MIN_SQUARE for _, squares in estimates)
    if is_zero or all(generator.is_trivial for generator in algorithm.generators):
        _emit_warning(_ALWAYS_ZERO_MESSAGE)
        return _ALWAYS_ZERO_MESSAGE
    return None


def _emit_warning(message: str) -> None:
    warnings.warn(message, SymmetryWarning, stacklevel=8)


def _list_term_widths(gate_penalty: GatePenalty, programs: Sequence[Program]) -> list[int]:
    """Return the wire count of every term that `gate_penalty` evaluates for `programs`."""
    widths = []
    for program in programs:
        widths += [term.n_wires for term in gate_penalty.get_terms(program).values()]
    return widths


def format_explanation(
    circuit: CapturedCircuit,
    cut: Cut,
    algorithm: Algorithm,
    density: Density | None,
    warning_message: str | None,
) -> str:
    """Return the text of `UnitaryPenalty.explain`.

    Args:
        circuit: The user's circuit.
        cut: Its separation into the encoding and W.
        algorithm: The penalty's algorithm.
        density: The input density, or None without data.
        warning_message: The result of `diagnose_cut`.
    """
    has_device_transforms = bool(circuit.device_transforms)
    sections = {
        "Cut": _describe_cut(cut, algorithm.wires, has_device_transforms=has_device_transforms),
        "Data": _describe_data(density),
        "Symmetry": _describe_symmetry(cut, algorithm, density),
        "Cost": _describe_cost(cut, algorithm),
        "Warning": warning_message,
    }
    return "\n".join(f"{title}\n{indent(text, '  ')}" for title, text in sections.items() if text)


def _describe_cut(cut: Cut, wires: WireOrder, *, has_device_transforms: bool) -> str:
    wire_labels = [repr(wire) for wire in wires]
    if len(wire_labels) > 2 * _N_LISTED_WIRES:
        wire_labels = [*wire_labels[:_N_LISTED_WIRES], "...", wire_labels[-1]]
    lines = [f"wire order: [{', '.join(wire_labels)}], most significant first"]
    lines.append(f"encoding: {_format_gate_counts(cut.encoding_gates)}")
    has_data = bool(cut.probes.samples[0])
    if cut.fixed and has_data:
        fixed_gate_counts = _format_gate_counts(cut.fixed)
        lines.append(f"fixed gates, counted in the {cut.fixed_side}: {fixed_gate_counts}")
    if has_device_transforms:
        lines.append("the device's transforms, such as its noise, are no part of the circuit")
    if len(cut.blocks) == 1:
        lines.append(f"W: {_format_gate_counts(cut.blocks[0])}")
    else:
        for block_number, block in enumerate(cut.blocks, start=1):
            lines.append(f"W, block {block_number}: {_format_gate_counts(block)}")
        lines.append("the penalty is the mean over blocks; S is from the first upload")
    return "\n".join(lines)


def _format_gate_counts(gates: Sequence[Operator]) -> str:
    if not gates:
        return "no gates"
    if len(gates) == 1:
        return f"1 gate: {gates[0].name}"
    count_by_name = Counter(gate.name for gate in gates)
    counts = ", ".join(f"{count} {name}" for name, count in count_by_name.items())
    return f"{len(gates)} gates: {counts}"


def _describe_data(density: Density | None) -> str:
    if density is None:
        return "none"
    return density.describe()


def _describe_symmetry(cut: Cut, algorithm: Algorithm, density: Density | None) -> str:
    index_by_wire = {wire: index for index, wire in enumerate(algorithm.wires)}
    observables = cut.probes.observables
    readout = None
    if observables:
        # S commutes with a generic combination only if it commutes with each term.
        coefficients = 1 / (np.pi + np.arange(len(observables)))
        with qp.QueuingManager.stop_recording():
            readout = qp.map_wires(qp.dot(coefficients, observables), index_by_wire)
    try:
        return describe_symmetries(algorithm.generators, density, readout=readout)
    except TooLargeError:
        return describe_symmetries(algorithm.generators, density)


def _describe_cost(cut: Cut, algorithm: Algorithm) -> str:
    formula = "||S W - W S||_F"
    if algorithm.normalize:
        formula += " / sqrt(2^n)"
    if algorithm.options.squared:
        formula += ", squared"
    max_value = algorithm.scale * 4**algorithm.power
    if isinstance(algorithm, MeasuredPenalty):
        cost = _describe_measured_cost(cut, algorithm)
    else:
        assert isinstance(algorithm, GatePenalty)
        cost = _describe_classical_cost(cut, algorithm)
    return f"value: {formula}, from 0 to {max_value:.4g}\n{cost}"


def _describe_measured_cost(cut: Cut, algorithm: MeasuredPenalty) -> str:
    route = algorithm.route
    circuit_count = len(algorithm.generators) * len(cut.blocks) * algorithm.n_states
    shots_text = "without shots"
    if route.shots:
        shots_text = f"{route.shots:,} shots each"
    return (
        f"measured on {route.execution.name}: {circuit_count:,} circuits on "
        f"{len(algorithm.wires) + 1} wires per value, {shots_text}; `plan` counts a gradient"
    )


def _describe_classical_cost(cut: Cut, algorithm: GatePenalty) -> str:
    method = algorithm.options.method
    programs = [algorithm.lower_block(block).program for block in cut.blocks]
    widths = _list_term_widths(algorithm, programs)
    if method == "exact":
        states_text = f"{sum(2**width for width in widths):,} basis states"
    else:
        states_text = f"{algorithm.n_states * len(widths):,} random states"
    max_width = max(widths, default=0)
    wires_text = f"{max_width} wires"
    if max_width < len(algorithm.wires):
        wires_text = f"light cones of up to {wires_text}"
    return (
        f"{method}: applies W to {states_text} of {wires_text} per call, classically; "
        "no circuit is submitted"
    )
