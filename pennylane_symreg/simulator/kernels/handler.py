"""The kernels as a handler for XLA's foreign function interface (FFI), which runs without Python.

The structures are those of `xla/ffi/api/c_api.h`, read as arrays of 64-bit words. XLA only ever
appends fields to them. Python runs only to report the handler's metadata and to format an error.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding
import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from .jit import compile_c_callback, helper
from .readout import Readout, accumulate_readout_vjp, compute_readout, find_invalid_state
from .simd import Builder, IntrinsicDefinition, Pointer, Type, Value
from .sweep import run_sweep
from .tables import TERM_FLOATS, Tables

API_VERSION = (0, 6)
"""The major and minor version of the FFI whose layout the offsets below follow."""

# Word offsets in a call frame.
_FRAME_EXTENSION = 1
_FRAME_API = 2
_FRAME_ARGUMENTS = 9
_FRAME_RESULTS = 14

# Word offsets in a buffer.
_BUFFER_DTYPE = 2
_BUFFER_DATA = 3
_BUFFER_RANK = 4
_BUFFER_SHAPE = 5

# Word offsets in the API table, in the metadata extension, and in the metadata.
_API_CREATE_ERROR = 6
_EXTENSION_TYPE = 1
_EXTENSION_METADATA = 3
_METADATA_API_VERSION = 3

# Values of XLA's enumerations.
_METADATA_EXTENSION_TYPE = 1
_COMPLEX128_DTYPE = 18
_INVALID_ARGUMENT_CODE = 3

_ERROR_ARGUMENTS_BYTES = 28  # The size of the structure that creates an error.

# The handler's arguments: the 8 arrays of `Tables`, the 6 arrays of `Readout`, and then these.
_SIZES_ARGUMENT = 14  # `n_bits`, `dim`, `n_rows` and `tile_stride`.
_ANGLES_ARGUMENT = 15
_STATES_ARGUMENT = 16
_VALUE_COTANGENTS_ARGUMENT = 17
_STATE_COTANGENTS_ARGUMENT = 18

# The handler's results.
_STATES_RESULT = 0  # The final states, or the cotangents of the input states.
_VALUES_RESULT = 1  # The measured values, or the gradient with respect to the angles.
_COTANGENTS_RESULT = 2  # Scratch space for the total cotangents of the final states.
_WORKSPACE_RESULT = 3

# Compiled code can call a kernel only through its dispatcher.
_run_sweep = run_sweep.dispatcher  # type: ignore[attr-defined]
_compute_readout = compute_readout.dispatcher  # type: ignore[attr-defined]
_accumulate_readout_vjp = accumulate_readout_vjp.dispatcher  # type: ignore[attr-defined]
_find_invalid_state = find_invalid_state.dispatcher  # type: ignore[attr-defined]

_call_python_handler = types.ExternalFunction("symreg_in_python", types.int64(types.int64))
_HandlerFunction = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


@intrinsic
def _cast_to_void_pointer(_: object, address: Type) -> IntrinsicDefinition:
    def generate_code(
        context: Any, builder: Builder, _signature: object, arguments: list[Value]
    ) -> Value:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate_code


@helper
def _read_word(address: int, index: int) -> int:
    return carray(_cast_to_void_pointer(address), index + 1, np.int64)[index]


@helper
def _read_buffer(buffers: int, index: int) -> tuple[Pointer, int, int]:
    """Return the data pointer, the row count and the words per row of `buffers[index]`."""
    buffer = _read_word(buffers, index)
    shape = _read_word(buffer, _BUFFER_SHAPE)
    words_per_row = 1
    if _read_word(buffer, _BUFFER_DTYPE) & 0xFF == _COMPLEX128_DTYPE:
        words_per_row = 2
    for axis in range(1, _read_word(buffer, _BUFFER_RANK)):
        words_per_row *= _read_word(shape, axis)
    data = _cast_to_void_pointer(_read_word(buffer, _BUFFER_DATA))
    return data, _read_word(shape, 0), words_per_row


@helper
def _view_as_float(buffers: int, index: int) -> np.ndarray:
    data, n_rows, words_per_row = _read_buffer(buffers, index)
    return carray(data, (n_rows, words_per_row), np.float64)


@helper
def _view_as_int(buffers: int, index: int) -> np.ndarray:
    data, n_rows, words_per_row = _read_buffer(buffers, index)
    return carray(data, (n_rows, words_per_row), np.int64)


@helper
def _view_as_complex(buffers: int, index: int) -> np.ndarray:
    data, n_rows, words_per_row = _read_buffer(buffers, index)
    return carray(data, (n_rows, words_per_row // 2), np.complex128)


@helper
def _are_inputs_valid(angles: np.ndarray, states: np.ndarray) -> bool:
    n_finite = 0
    for angle in angles.flat:
        n_finite += np.isfinite(angle)
    return n_finite == angles.size and _find_invalid_state(states) < 0


def _handle_call(frame: int) -> int:
    """Run a forward pass or, if there are value cotangents, a backward pass from the final states.

    Returns:
        0, or the address of an XLA error.
    """
    extension = _read_word(frame, _FRAME_EXTENSION)
    if extension and _read_word(extension, _EXTENSION_TYPE) & 0xFF == _METADATA_EXTENSION_TYPE:
        return _call_python_handler(frame)

    arguments = _read_word(frame, _FRAME_ARGUMENTS)
    results = _read_word(frame, _FRAME_RESULTS)
    angles = _view_as_float(arguments, _ANGLES_ARGUMENT)
    states = _view_as_float(arguments, _STATES_ARGUMENT)
    value_cotangents = _view_as_float(arguments, _VALUE_COTANGENTS_ARGUMENT)
    is_backward = len(value_cotangents) > 0
    unchecked_states = states
    if is_backward:  # The states are the output of a forward pass, which checked its input.
        unchecked_states = states[:0]
    if not _are_inputs_valid(angles, unchecked_states):
        return _call_python_handler(frame)

    n_bits, dim, n_rows, tile_stride = _view_as_int(arguments, _SIZES_ARGUMENT)[0]
    terms, n_terms, _ = _read_buffer(arguments, 3)
    frequencies, n_gates, _ = _read_buffer(arguments, 4)
    wide_offsets, n_wide_offsets, _ = _read_buffer(arguments, 5)
    tables = Tables(
        n_bits=n_bits,
        steps=_view_as_int(arguments, 0),
        blocks=_view_as_int(arguments, 1),
        gates=_view_as_int(arguments, 2),
        terms=carray(terms, (n_terms, 3, TERM_FLOATS), np.float64),
        frequencies=carray(frequencies, n_gates, np.float64),
        wide_offsets=carray(wide_offsets, n_wide_offsets, np.int64),
        wide_entries=_view_as_int(arguments, 6),
        wide_terms=_view_as_complex(arguments, 7),
    )
    readout = Readout(
        _view_as_int(arguments, 8),
        _view_as_float(arguments, 9),
        _view_as_float(arguments, 10),
        coefficients=_view_as_float(arguments, 11),
        high_columns=_view_as_int(arguments, 12),
        low_columns=_view_as_int(arguments, 13),
    )

    values = _view_as_float(results, _VALUES_RESULT)
    state_cotangents = _view_as_float(results, _COTANGENTS_RESULT)
    buffer = _view_as_float(results, _WORKSPACE_RESULT)[0]
    empty_matrix = values[:0]
    empty_vector = buffer[:0]
    gradient = empty_matrix
    if is_backward:
        # The circuit may return the states as well as values, so both contribute a cotangent.
        direct_cotangents = _view_as_float(arguments, _STATE_COTANGENTS_ARGUMENT)
        for row in range(n_rows):
            for column in range(state_cotangents.shape[1]):
                if len(direct_cotangents):
                    state_cotangents[row, column] = direct_cotangents[row, column]
                else:
                    state_cotangents[row, column] = 0.0
        _accumulate_readout_vjp(
            readout,
            _view_as_complex(arguments, _STATES_ARGUMENT),
            value_cotangents,
            _view_as_complex(results, _COTANGENTS_RESULT),
        )
        gradient = values
        gradient[:] = 0.0

    _run_sweep(
        tables,
        angles,
        states,
        dim,
        n_rows,
        diagonal=empty_vector,
        expectation_cotangents=empty_vector,
        state_cotangents=state_cotangents,
        expectations=empty_vector,
        result_states=_view_as_float(results, _STATES_RESULT),
        gradient=gradient,
        tile_cotangents=empty_matrix,
        buffer=buffer,
        tile_stride=tile_stride,
        saves_states=np.bool_(False),  # A literal would make numba compile the kernel again.
    )
    if not is_backward:
        _compute_readout(readout, _view_as_complex(results, _STATES_RESULT), values)
    return 0


def _view_as_words(address: int) -> Any:
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))


def _copy_argument(frame: int, index: int) -> np.ndarray:
    """Return a copy of the two-dimensional argument at `index` of a call `frame`."""
    arguments = _view_as_words(_view_as_words(frame)[_FRAME_ARGUMENTS])
    buffer = _view_as_words(arguments[index])
    n_rows, n_columns = _view_as_words(buffer[_BUFFER_SHAPE])[:2]
    dtype = np.dtype(float)
    if buffer[_BUFFER_DTYPE] & 0xFF == _COMPLEX128_DTYPE:
        dtype = np.dtype(complex)
    data = ctypes.string_at(buffer[_BUFFER_DATA], n_rows * n_columns * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(n_rows, n_columns)


def _write_api_version(extension: int) -> None:
    metadata = _view_as_words(_view_as_words(extension)[_EXTENSION_METADATA])
    major, minor = API_VERSION
    metadata[_METADATA_API_VERSION] = major | (minor << 32)  # Two 32-bit fields in one word.


def _create_xla_error(frame: int, message: str) -> int:
    api = _view_as_words(_view_as_words(frame)[_FRAME_API])
    create_error = _HandlerFunction(api[_API_CREATE_ERROR])
    message_buffer = ctypes.create_string_buffer(message.encode())
    error_arguments = (ctypes.c_int64 * 4)(
        _ERROR_ARGUMENTS_BYTES, 0, ctypes.addressof(message_buffer), _INVALID_ARGUMENT_CODE
    )
    return int(create_error(ctypes.addressof(error_arguments)))


@cache
def compile_handler(format_error: Callable[[np.ndarray, np.ndarray], str]) -> tuple[Any, Any]:
    """Compile the FFI handler, or load it from the disk cache.

    Args:
        format_error: Returns the error message for invalid angles or states.

    Returns:
        The handler as a ctypes function pointer, and the objects that must stay alive with it.
    """

    @_HandlerFunction
    def handle_in_python(frame: int) -> int:
        extension = _view_as_words(frame)[_FRAME_EXTENSION]
        if extension:
            extension_type = _view_as_words(extension)[_EXTENSION_TYPE] & 0xFF
            if extension_type == _METADATA_EXTENSION_TYPE:
                _write_api_version(extension)
                return 0
        angles = _copy_argument(frame, _ANGLES_ARGUMENT)
        states = _copy_argument(frame, _STATES_ARGUMENT)
        return _create_xla_error(frame, format_error(angles, states))

    address = ctypes.cast(handle_in_python, ctypes.c_void_p).value
    llvmlite.binding.add_symbol(_call_python_handler.symbol, address)
    callback = compile_c_callback(_handle_call, types.int64(types.int64))
    return callback.ctypes, (callback, handle_in_python)
