"""Eq. 13 from the gates in each generator's light cone, exactly or on random states."""

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pennylane as qp

from .._core.tensors import has_traced_parameters, is_compiling
from .._core.types import Operator, Tensor, WireOrder
from .._core.validation import check_memory_limit, validate_integer
from .._core.workarounds import contains_exponential
from ..errors import SymmetryWarning, UnsupportedGateError
from ..simulator import LoweredCircuit, Program, lower_operations
from ..simulator.autodiff.function import Arrays, call_row_function
from ..simulator.compile.cones import ConeFinder
from ..simulator.device.measurements import AmplitudeReader
from ..simulator.device.simulation import Simulation
from ..simulator.lowering import join_angles
from ..simulator.tracing import Replay
from ..symmetry import Symmetry
from .algorithm import (
    SATURATION_MESSAGE,
    SATURATION_WIRES,
    Algorithm,
    Blocks,
    UnitaryPenaltyOptions,
    get_zero_error,
    is_saturated,
)
from .light_cone import ConeTerm, find_light_cone
from .matrix import MatrixPenalty

_DEFAULT_N_STATES = 8
_MAX_XLA_WIRES = 6
_MAX_CACHED_PROGRAMS = 32


def check_penalty_width(n_wires: int, method: str, *, is_cone: bool = False) -> None:
    """Raise `TooLargeError` if a penalty on `n_wires` wires exceeds the memory limit.

    Args:
        n_wires: The number of wires to simulate.
        method: `"exact"`, whose limit is 13 wires, or `"sampled"`, whose limit is 26.
        is_cone: Whether the wires are a light cone that is wider than its generator. This changes
            the remedy in the message.
    """
    if is_cone:
        subject = f"a light cone of {n_wires} wires"
        width_remedy = "fewer layers or commuting entanglers"
    else:
        subject = f"{n_wires} wires"
        width_remedy = "`symmetry='local'`"
    if method == "exact":
        check_memory_limit(
            4 * 16 * 4**n_wires,
            f"Holding S, W and their products for the exact penalty on {subject}",
            "Use `method='sampled'` with a product or local S (up to 26 wires), "
            f"`method='measured'` on a device, or {width_remedy}.",
        )
    else:
        check_memory_limit(
            8 * 16 * 2**n_wires,
            f"The sampled penalty on {subject}",
            f"Use `method='measured'` on a device, or {width_remedy}.",
        )


class Evaluation(NamedTuple):
    """A penalty, with its gradient and its standard error."""

    value: float
    gradient: np.ndarray  # Zero unless it was requested.
    standard_error: float


class GatePenalty(Algorithm):
    """The `"exact"` and `"sampled"` methods, which run the gates of W on the built-in simulator.

    Attributes:
        n_states: The number of random states per generator, for the `"sampled"` method.
        has_warned: Whether saturation has been reported.
    """

    def __init__(
        self, generators: Sequence[Symmetry], wires: WireOrder, options: UnitaryPenaltyOptions
    ) -> None:
        super().__init__(generators, wires, options)
        self.n_states = _DEFAULT_N_STATES
        if options.n_states is not None:
            self.n_states = validate_integer(options.n_states, "n_states")
        self.has_warned = False
        self._term_cache: dict[Program, dict[int, ConeTerm]] = {}

    def __call__(self, blocks: Blocks, step: int | None) -> Tensor:
        """Return the penalty, as one differentiable operation for each of `blocks`."""
        self._error_getters = []
        total = 0.0
        for block_index, block in enumerate(blocks):
            try:
                lowered = self.lower_block(block)
            except UnsupportedGateError:
                total += self._evaluate_by_matrix(block)
                continue
            angles, slots, _ = lowered.gather_parameters()
            if self._is_cheaper_in_xla(angles):
                total += self._evaluate_in_xla(lowered.program, angles, slots)
                continue
            # A compiled function is traced once, so its `step` would never advance.
            seeds_by_angles = step is None or any(map(qp.math.is_abstract, angles))
            seed = (0, block_index)
            if step is not None:
                seed = (step, block_index)
            function = _BlockFunction(
                self, lowered.program, slots, seed, seeds_by_angles=seeds_by_angles
            )
            outputs = call_row_function(function, angles, qp.math.get_interface(*angles))
            total += outputs[0][0, 0]
            self._error_getters.append(function.get_standard_error)
        return total / len(blocks)

    def evaluate_replays(self, replays: Sequence[Replay], step: int) -> Tensor:
        """Return the penalty of traced blocks, from their `replays`. `step` seeds the states."""
        self._error_getters = []
        total = 0.0
        for block_index, replay in enumerate(replays):
            trace = replay.trace
            seed = (step, block_index)
            function = _BlockFunction(
                self, trace.program, trace.angle_indices, seed, seeds_by_angles=False
            )
            outputs = replay.apply_to_angles(function)
            total += outputs[0][0, 0]
            self._error_getters.append(function.get_standard_error)
        return total / len(replays)

    def evaluate(
        self, program: Program, angles: np.ndarray, step: int | Sequence[int], with_gradient: bool
    ) -> Evaluation:
        """Return the penalty of one block, in plain NumPy.

        Args:
            program: The compiled gates of the block.
            angles: The angles of `program`, of shape `(n_angles,)`.
            step: One or more integers that seed the random states, along with `options.seed`.
            with_gradient: Whether to compute the gradient with respect to `angles`.
        """
        terms = self.get_terms(program)
        results = {}
        squares = np.zeros(len(self.generators))
        for index, term in terms.items():
            cone_angles = angles[term.cone.angle_indices]
            if self.options.method == "exact":
                result = term.compute_square(cone_angles, with_gradient=with_gradient)
            else:
                rng = np.random.default_rng([self.options.seed, index, *np.ravel(step)])
                result = term.estimate_square(
                    cone_angles, self.n_states, rng, with_gradient=with_gradient
                )
            results[index] = result
            squares[index] = result.value
        if not self.has_warned and self.is_saturated(program, squares):
            self.has_warned = True
            warnings.warn(SATURATION_MESSAGE, SymmetryWarning, stacklevel=2)

        value, derivatives = self.scale_squares(squares)
        gradient = np.zeros(len(angles))
        variance = 0.0
        for index, result in results.items():
            variance += (derivatives[index] * result.standard_error) ** 2
            if result.gradient is not None:
                gradient[terms[index].cone.angle_indices] += derivatives[index] * result.gradient
        return Evaluation(float(value), gradient, float(np.sqrt(variance)))

    def lower_block(self, block: Sequence[Operator]) -> LoweredCircuit:
        """Convert `block` to a simulator program and its angles."""
        return lower_operations(block, self.wires, may_prepare=False)

    def get_terms(self, program: Program) -> dict[int, ConeTerm]:
        """Return the term of each generator, by index, from a cache.

        A generator that commutes with every gate of `program` has no term.
        """
        if program not in self._term_cache:
            # A circuit that branches on its weights can produce any number of programs.
            if len(self._term_cache) >= _MAX_CACHED_PROGRAMS:
                self._term_cache.clear()
            self._term_cache[program] = self._build_terms(program)
        return self._term_cache[program]

    def estimate_squares(self, program: Program, angles: np.ndarray) -> np.ndarray:
        """Estimate the normalised squares of `program` at `angles`, well enough for a diagnosis."""
        squares = np.zeros(len(self.generators))
        rng = np.random.default_rng(self.options.seed)
        for index, term in self.get_terms(program).items():
            n_states = 1  # One state suffices to test for zero.
            if term.n_wires >= SATURATION_WIRES:
                n_states = 2 ** max(0, 16 - term.n_wires)
            cone_angles = angles[term.cone.angle_indices]
            estimate = term.estimate_square(cone_angles, n_states, rng, with_gradient=False)
            squares[index] = estimate.value
        return squares

    def is_saturated(self, program: Program, squares: np.ndarray) -> bool:
        """Return whether `program` has terms, and all their normalised `squares` are saturated."""
        terms = self.get_terms(program)
        saturated = [is_saturated(squares[index], term.n_wires) for index, term in terms.items()]
        return bool(saturated) and all(saturated)

    def _build_terms(self, program: Program) -> dict[int, ConeTerm]:
        finder = ConeFinder(program.gates)
        terms = {}
        for index, generator in enumerate(self.generators):
            cone = find_light_cone(finder, generator)
            if cone.gates:
                is_cone = len(generator.support) < len(cone.wires)
                check_penalty_width(len(cone.wires), self.options.method, is_cone=is_cone)
                terms[index] = ConeTerm(cone, generator)
        return terms

    def _is_cheaper_in_xla(self, angles: Sequence[Tensor]) -> bool:
        """Return whether a host callback would cost more than the same arithmetic in XLA."""
        is_small = self.options.method == "exact" and len(self.wires) <= _MAX_XLA_WIRES
        if not (is_small and self.generators and any(map(qp.math.is_abstract, angles))):
            return False
        # The arithmetic needs double precision.
        return bool(sys.modules["jax"].config.jax_enable_x64) and is_compiling()

    def _evaluate_in_xla(self, program: Program, angles: list[Tensor], slots: Arrays) -> Tensor:
        simulation = Simulation(program, slots, [AmplitudeReader(program.n_wires)])
        basis = np.eye(2**program.n_wires)
        (outputs,) = call_row_function(simulation, [*angles, basis], "jax")
        self._error_getters.append(get_zero_error)
        penalty = MatrixPenalty(self.generators, self.wires, self.options)
        return penalty.evaluate_matrices([outputs.T])

    def _evaluate_by_matrix(self, block: Sequence[Operator]) -> Tensor:
        """Return the penalty of a `block` that evolves a Hamiltonian with trained coefficients."""
        other_gates = [
            gate
            for gate in block
            if not (contains_exponential(gate) and has_traced_parameters(gate))
        ]
        self.lower_block(other_gates)  # Any other unsupported gate raises here.
        self._error_getters.append(get_zero_error)
        penalty = MatrixPenalty(self.generators, self.wires, self.options)
        return penalty([block], step=None)


class _BlockFunction:
    """The penalty of one block for each row of angles, as a `RowFunction`.

    Args:
        penalty: The algorithm that evaluates each row.
        program: The compiled gates of the block.
        slots: For each input array, the indices of its columns among the angles of `program`.
        seed: The step and the index of the block, which seed the random states.
        seeds_by_angles: Whether a checksum of the angles also enters the seed.
    """

    outputs: Sequence[tuple[int, type]] = ((1, float),)

    def __init__(
        self,
        penalty: GatePenalty,
        program: Program,
        slots: list[np.ndarray],
        seed: tuple[int, int],
        *,
        seeds_by_angles: bool,
    ) -> None:
        self._evaluate = partial(penalty.evaluate, program)
        self._slots = slots
        self._seed = seed
        self._seeds_by_angles = seeds_by_angles
        self._standard_error = np.nan

    def get_standard_error(self) -> float:
        """Return the standard error of the last row that was evaluated."""
        return self._standard_error

    def forward(
        self, inputs: Arrays, with_gradient: bool
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        evaluations = []
        for angles in join_angles(inputs, self._slots):
            checksum = 0
            if self._seeds_by_angles:
                checksum = crc32(angles.data)
            evaluations.append(self._evaluate(angles, (*self._seed, checksum), with_gradient))
        values, gradients, standard_errors = map(np.array, zip(*evaluations, strict=True))
        self._standard_error = standard_errors[-1]
        if with_gradient:
            return [values[:, None]], gradients
        return [values[:, None]], None

    def backward(
        self,
        inputs: Arrays,
        cotangents: Arrays,
        argnums: Sequence[int],
        saved_gradients: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        if saved_gradients is None:
            _, saved_gradients = self.forward(inputs, with_gradient=True)
        angle_gradients = cotangents[0] * saved_gradients
        input_gradients = []
        for argnum in argnums:
            gradient = angle_gradients[:, self._slots[argnum]]
            if len(inputs[argnum]) <= 1:  # All rows share this input.
                gradient = gradient.sum(axis=0, keepdims=True)
            input_gradients.append(gradient)
        return input_gradients
