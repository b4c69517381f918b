"""A compiled circuit that runs on batches of states, with its vector-Jacobian product."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from .._core.types import ArrayPair, Linearization
from .._core.validation import check_memory_limit
from .compile.fusion import GatePredicate, fuse_gates
from .compile.layout import build_tables
from .compile.templates import NativeGate, get_adjoint_template
from .kernels.batch import Batch, ReusableBatch
from .kernels.tables import Tables

# From this width, one more pass over a state costs more than rebuilding a block for every row.
_MIN_WIRES_FOR_MIXED_BLOCKS = 9


class Program:
    """A fused circuit of fixed and one-parameter gates.

    The methods share these conventions:

    - `states` have shape `(n_rows, 2**n_wires)` and are real or complex. Wire 0 is the most
      significant bit. None is the all-zero basis state. A single row of states is broadcast
      against any number of rows of angles.
    - `angles` have shape `(n_angles,)`, or `(n_rows, n_angles)` for different angles in each row.
      A shared gate must have the same angle in every row, and only the sum of its gradient over
      the rows is meaningful.
    - A `cotangent` c of the outputs defines the change in a loss, `dL = Re(vdot(c, d outputs))`.

    Args:
        gates: The gates, in time order.
        n_wires: The number of wires.
    """

    def __init__(self, gates: tuple[NativeGate, ...], n_wires: int) -> None:
        self.gates = gates
        self.n_wires = n_wires
        self.n_angles = max(
            (gate.angle_index + 1 for gate in gates if gate.angle_index is not None), default=0
        )

    def forward(self, angles: ArrayLike, states: ArrayLike | None) -> np.ndarray:
        """Return the output states. With the identity as `states`, they are W transposed."""
        batch = self._create_batch(angles, states)
        outputs = np.empty((batch.n_rows, 2 * batch.dim))
        batch.run(result_states=outputs)
        return outputs.view(complex)

    def vjp(self, angles: ArrayLike, outputs: ArrayLike, cotangent: ArrayLike) -> np.ndarray:
        """Return the gradient with respect to the angles.

        Args:
            angles: The angles of the forward pass. The gradient has the same shape.
            outputs: The result of `forward`.
            cotangent: The cotangent of `outputs`.
        """
        return self._create_batch(angles, outputs).run(state_cotangents=cotangent)

    def vjp_states(self, angles: ArrayLike, outputs: ArrayLike, cotangent: ArrayLike) -> ArrayPair:
        """Return the result of `vjp(angles, outputs, cotangent)`, and the input states' cotangent.

        Args:
            angles: The angles of the forward pass.
            outputs: The result of `forward`.
            cotangent: The cotangent of `outputs`.
        """
        batch = self._create_batch(angles, outputs)
        input_cotangent = np.empty((batch.n_rows, 2 * batch.dim))
        gradient = batch.run(state_cotangents=cotangent, result_states=input_cotangent)
        return gradient, input_cotangent.view(complex)

    def compute_expectations(
        self, angles: ArrayLike, states: ArrayLike | None, diagonal: ArrayLike
    ) -> np.ndarray:
        """Return each row's expectation value of a diagonal observable, without storing states.

        Args:
            angles: The gates' angles.
            states: The input states.
            diagonal: The observable's eigenvalues, shape `(2**n_wires,)`.
        """
        batch = self._create_batch(angles, states, diagonal)
        expectations = np.empty(batch.n_rows)
        batch.run(expectations=expectations)
        return expectations

    def linearize(
        self, angles: ArrayLike, states: ArrayLike | None, diagonal: ArrayLike
    ) -> Linearization:
        """Return the expectation values, and the function from their cotangent to the gradient.

        Args:
            angles: The gates' angles. The gradient has the same shape.
            states: The input states.
            diagonal: The observable's eigenvalues, shape `(2**n_wires,)`.
        """
        return self._create_batch(angles, states, diagonal).linearize()

    def create_reusable_batch(self, n_angles: int, states: ArrayLike) -> ReusableBatch:
        """Prepare many passes on the same `states`, each with one vector of `n_angles` angles."""
        return ReusableBatch(self._create_batch(np.zeros(n_angles), states))

    def get_tables(self, n_angle_rows: int) -> Tables:
        """Return the tables for a batch with `n_angle_rows` rows of angles."""
        if n_angle_rows == 1:
            return self.shared_tables
        return self.per_row_tables

    @cached_property
    def adjoint(self) -> Program:
        """The inverse circuit, which takes the same angles."""
        gates = []
        # In the reversed order, a gate's predecessor is its former successor, which had the flag.
        fuse_with_previous = False
        for gate in reversed(self.gates):
            template = get_adjoint_template(gate.template)
            gates.append(
                NativeGate(template, gate.wires, gate.angle_index, gate.shared, fuse_with_previous)
            )
            fuse_with_previous = gate.fuse_with_previous
        return Program(tuple(gates), self.n_wires)

    @cached_property
    def shared_tables(self) -> Tables:
        """The tables for one row of angles, which all states share."""
        return self._compile_tables(is_per_row=lambda _: False)

    @cached_property
    def per_row_tables(self) -> Tables:
        """The tables for one row of angles per state."""
        return self._compile_tables(lambda gate: gate.angle_index is not None and not gate.shared)

    def _compile_tables(self, is_per_row: GatePredicate) -> Tables:
        check_width(self.n_wires)
        allow_mixed_blocks = self.n_wires >= _MIN_WIRES_FOR_MIXED_BLOCKS
        blocks = fuse_gates(self.gates, is_per_row, allow_mixed_blocks=allow_mixed_blocks)
        return build_tables(blocks, self.n_wires)

    def _create_batch(
        self, angles: ArrayLike, states: ArrayLike | None, diagonal: ArrayLike | None = None
    ) -> Batch:
        # Copy the angles, because the caller may modify them before it calls a pullback.
        angles = np.array(angles, float, order="C")
        if angles.ndim not in (1, 2) or angles.shape[-1] < self.n_angles:
            raise ValueError(
                f"`angles` has shape {angles.shape}. Pass {self.n_angles} angles for each row."
            )
        n_angle_rows = 1
        if angles.ndim == 2:
            n_angle_rows = len(angles)
        return Batch(self.get_tables(n_angle_rows), 2**self.n_wires, angles, states, diagonal)


def check_width(n_wires: int) -> None:
    """Raise `TooLargeError` if a state, its cotangent and their working copies exceed memory."""
    state_bytes = 16 * 2**n_wires
    remedy = "Use fewer wires, or a device such as `default.tensor`."
    check_memory_limit(4 * state_bytes, f"Simulating {n_wires} wires", remedy)


@lru_cache(maxsize=256)
def compile_gates(gates: tuple[NativeGate, ...], n_wires: int) -> Program:
    """Return the program of `gates` on `n_wires`. Equal arguments return the same cached object."""
    return Program(gates, n_wires)
