"""Run a simulation inside a compiled JAX function on the CPU, without a Python callback.

This module is imported only when JAX compiles such a function.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.types import Tensor
from ..autodiff.function import Arrays
from ..kernels.handler import API_VERSION, compile_handler
from ..kernels.sweep import allocate_workspace
from ..lowering import join_angles
from ..program import Program
from .measurements import AmplitudeReader, Reader
from .observables import KernelReader
from .validation import validate_states

_FFI_TARGET = "symreg_simulate"
_MAX_CHUNKS = 2  # With more chunks a callback is faster, since Python runs them on several threads.


class SimulationLike(Protocol):
    """The members of `Simulation` that the XLA calls use."""

    slots: Arrays
    readers: Sequence[Reader]
    on_backward: Callable[[], None] | None

    def select_program(self, inputs: Sequence[Tensor]) -> Program:
        """Return the program for the shapes of `inputs`."""

    def split_rows(self, program: Program, inputs: Sequence[Tensor], n_rows: int) -> list[slice]:
        """Split `n_rows` rows into the chunks that threads run."""

    def compute_input_gradients(
        self,
        inputs: Sequence[Tensor],
        argnums: Sequence[int],
        angle_gradient: Tensor,
        state_gradient: Tensor,
    ) -> list[Tensor]:
        """Return the gradients of the `inputs` at the indices `argnums`."""


def can_use_handler(simulation: SimulationLike, inputs: Sequence[Tensor], n_rows: int) -> bool:
    """Return whether the job is small, needs only the kernels, and XLA accepts the handler.

    Args:
        simulation: The function to run.
        inputs: Arrays with the shapes and dtypes of its inputs.
        n_rows: The batch size.
    """
    if simulation.on_backward is not None:
        return False
    if not all(isinstance(reader, KernelReader | AmplitudeReader) for reader in simulation.readers):
        return False
    angle_blocks = inputs[: len(simulation.slots)]
    if any(block.dtype.kind == "c" for block in angle_blocks):
        return False
    chunks = simulation.split_rows(simulation.select_program(inputs), inputs, n_rows)
    if len(chunks) > _MAX_CHUNKS:
        return False
    return register_handler()


class HandlerCalls:
    """The calls of the XLA handler for one simulation and its inputs.

    The constructor emits the forward call. A backward pass emits the same call again, and XLA
    merges the two.

    Args:
        simulation: The function to run.
        inputs: Its inputs, as traced JAX arrays.
        n_rows: The batch size.
    """

    def __init__(self, simulation: SimulationLike, inputs: Sequence[Tensor], n_rows: int) -> None:
        program = simulation.select_program(inputs)
        angle_blocks = inputs[: len(simulation.slots)]
        self._simulation = simulation
        self._inputs = inputs
        self._n_rows = n_rows
        self._dimension = 2**program.n_wires
        self._angles = _join_angle_blocks(angle_blocks, simulation.slots)
        self._tables = program.get_tables(len(self._angles))
        self._empty_states = np.empty((0, self._dimension), complex)

        first_reader = simulation.readers[0]
        if isinstance(first_reader, KernelReader):
            self._kernel_reader = first_reader
        else:
            self._kernel_reader = KernelReader([], [], program.n_wires)

        initial_states = self._empty_states
        if len(inputs) > len(angle_blocks):
            initial_states = inputs[-1]
        self._final_states, self._values = self._call_handler(
            initial_states.astype(np.result_type(initial_states.dtype, float)),
            value_cotangent=np.empty((0, 0)),
            state_cotangent=self._empty_states,
            n_output_states=n_rows,
            real_output_shape=(n_rows, self._kernel_reader.size),
        )

    def forward(self) -> list[Tensor]:
        """Return the values of each reader."""
        outputs = []
        for reader in self._simulation.readers:
            if reader is self._kernel_reader:
                outputs.append(self._values)
            else:
                outputs.append(self._final_states)
        return outputs

    def backward(self, cotangents: Sequence[Tensor], argnums: Sequence[int]) -> list[Tensor]:
        """Return the gradients of the inputs at `argnums`, from the readers' `cotangents`."""
        value_cotangent = np.empty((self._n_rows, 0))
        state_cotangent = self._empty_states
        for reader, cotangent in zip(self._simulation.readers, cotangents, strict=True):
            if reader is self._kernel_reader:
                value_cotangent = cotangent.astype(float)
            else:
                state_cotangent = cotangent.astype(complex)

        states_argnum = len(self._simulation.slots)
        n_state_gradients = 0
        if states_argnum in argnums:
            n_state_gradients = self._n_rows
        state_gradient, angle_gradient = self._call_handler(
            self._final_states,
            value_cotangent=value_cotangent,
            state_cotangent=state_cotangent,
            n_output_states=n_state_gradients,
            real_output_shape=self._angles.shape,
        )
        return self._simulation.compute_input_gradients(
            self._inputs, argnums, angle_gradient, state_gradient
        )

    def _call_handler(
        self,
        states: Tensor,
        *,
        value_cotangent: Tensor,
        state_cotangent: Tensor,
        n_output_states: int,
        real_output_shape: Sequence[int],
    ) -> tuple[Tensor, Tensor]:
        """Emit one call of the handler.

        Args:
            states: The initial states of a forward pass, or the final states of a backward pass.
            value_cotangent: The cotangent of the kernel reader's values. With no rows, it selects
                the forward pass.
            state_cotangent: The cotangent of the final states. With no rows, it is zero.
            n_output_states: The number of rows of the first result.
            real_output_shape: The shape of the second result.

        Returns:
            The final states and the kernel reader's values, or the gradients of the initial
            states and of the angles.
        """
        is_backward = len(value_cotangent) > 0
        n_cotangent_rows = 0
        if is_backward:
            n_cotangent_rows = self._n_rows
        scratch, stride, _ = allocate_workspace(self._tables, self._n_rows, is_backward)
        result_types = [
            jax.ShapeDtypeStruct((n_output_states, self._dimension), complex),
            jax.ShapeDtypeStruct(real_output_shape, float),
            jax.ShapeDtypeStruct((n_cotangent_rows, self._dimension), complex),
            jax.ShapeDtypeStruct((1, len(scratch)), float),
        ]
        sizes = np.array([[self._tables.n_bits, self._dimension, self._n_rows, stride]], np.int64)
        # The handler reads its arguments by position. `n_bits`, the first table field, is a size.
        output_states, real_output, _, _ = jax.ffi.ffi_call(_FFI_TARGET, result_types)(
            *self._tables[1:],
            *self._kernel_reader.readout,
            sizes,
            self._angles,
            states,
            value_cotangent,
            state_cotangent,
        )
        return output_states, real_output


@cache
def register_handler() -> bool:
    """Register the handler with XLA, and return whether jaxlib supports its `API_VERSION`.

    Another major version has another memory layout, so XLA must never call the handler. Within a
    major version, XLA itself rejects a minor version that it no longer supports.
    """
    major, minor = read_xla_api_version()
    if major != API_VERSION[0] or minor < API_VERSION[1]:
        return False
    jax.devices("cpu")  # Before the backend exists, JAX would defer the registration and its error.
    address, _ = compile_handler(_describe_invalid_inputs)
    try:
        jax.ffi.register_ffi_target(_FFI_TARGET, jax.ffi.pycapsule(address), platform="cpu")
    except jax.errors.JaxRuntimeError:
        return False
    return True


def read_xla_api_version() -> tuple[int, int]:
    """Return the major and minor version of the installed jaxlib's foreign function interface."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    version = dict(re.findall(r"^#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header, re.MULTILINE))
    return int(version["MAJOR"]), int(version["MINOR"])


def _join_angle_blocks(blocks: Sequence[Tensor], slots: Arrays) -> Tensor:
    """Join JAX `blocks` into a program's angles. `slots` has the angle index of each column."""
    n_rows = max(map(len, blocks))
    columns = jnp.hstack([jnp.broadcast_to(block, (n_rows, block.shape[1])) for block in blocks])
    column_order = np.argsort(np.concatenate(slots))
    return columns[:, column_order].astype(float)


def _describe_invalid_inputs(angles: np.ndarray, states: np.ndarray) -> str:
    """Return the error message for `angles` and `states` that the handler has rejected."""
    try:
        join_angles([angles], [np.arange(angles.shape[1])])
        validate_states(states)
    except ValueError as error:
        return str(error)
    return "The angles or the states contain NaN or infinity."
