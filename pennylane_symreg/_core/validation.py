"""Validate user input. Each error names the argument, the value received and the remedy."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from ..errors import TooLargeError
from .arrays import CHUNK_ENTRIES, convert_to_numpy, split_by_memory

MAX_GIB = 8.0
"""The maximum working memory of one job."""

MAX_WIRES = 2**16
"""The maximum width of a circuit description. Each method also has a lower limit."""

MAX_GATES = 10**6
"""The maximum number of gates, or of weights, in one circuit."""

MAX_INITIALIZATIONS = 10**5
"""The maximum number of initialisations of a model, or of particles in a swarm."""

REAL_KINDS = "biuf"
"""NumPy's dtype kinds of real numbers: Boolean, signed, unsigned and floating point."""

_UNITARITY_TOLERANCE = 1e-6  # Accepts a matrix that was stored in single precision.


def validate_unmasked[T](values: T, name: str) -> T:
    """Return `values`, the argument `name`, unless it has masked entries.

    A conversion to a plain array would silently use the numbers under the mask.
    """
    if np.ma.is_masked(values):
        raise ValueError(f"`{name}` has masked entries. Drop or impute them.")
    return values


def validate_array(
    values: object, name: str, *, ndim: int | None = None, dtype: type = float, kinds: str = ""
) -> Any:
    """Return `values` as a non-empty array of finite numbers.

    Args:
        values: An array, a PyTorch tensor or nested sequences.
        name: The argument's name, for error messages.
        ndim: The required number of axes, or None for any.
        dtype: The dtype to cast to.
        kinds: NumPy dtype kinds, such as `REAL_KINDS`, that are neither cast nor copied.
    """
    validate_unmasked(values, name)
    try:
        array = np.asarray(convert_to_numpy(values))
        if array.dtype.kind == "c" and "c" not in kinds and dtype is not complex:
            raise TypeError("they are complex")
        if array.dtype.kind not in kinds:
            array = array.astype(dtype, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{name}` must be a rectangular array of real numbers ({error}). "
            "Convert or drop the other entries."
        ) from error
    if array.size == 0:
        raise ValueError(f"`{name}` is empty, with shape {array.shape}. Pass at least one value.")
    if ndim is not None and array.ndim != ndim:
        raise ValueError(
            f"`{name}` must have {ndim} axes, but has shape {array.shape}. Reshape it."
        )
    if array.dtype.kind in "fc" and not _is_finite(array):
        first_index = tuple(int(i) for i in np.argwhere(~np.isfinite(array))[0])
        raise ValueError(
            f"`{name}` holds NaN or infinity, first at index {first_index}. "
            "Drop or impute such values."
        )
    return array


def _is_finite(array: np.ndarray) -> bool:
    """Return whether all entries are finite, checking a large array in chunks to bound memory."""
    if array.size <= CHUNK_ENTRIES:
        return bool(np.isfinite(array).all())
    return all(np.isfinite(array[chunk_slice]).all() for chunk_slice in split_by_memory(array))


def validate_integer(
    value: object, name: str, *, minimum: int = 1, limit: int | None = None
) -> int:
    """Return `value` as an int within the given bounds.

    Args:
        value: An integer of any type but `bool`.
        name: The argument's name, for error messages.
        minimum: The smallest valid value.
        limit: The largest valid value, if any. A larger one raises `TooLargeError`.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` is {value!r}. Pass an integer of at least {minimum}.")
    if limit is not None and int(value) > limit:
        raise TooLargeError(f"`{name}` is {value}, and the limit is {limit:,}. Lower it.")
    return int(value)


def validate_float(value: object, name: str, *, positive: bool = False) -> float:
    """Return `value` as a finite, non-negative float.

    Args:
        value: A real number of any type.
        name: The argument's name, for the error message.
        positive: Whether to reject 0 too.
    """
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf or (positive and value == 0):
        bound = "of at least 0"
        if positive:
            bound = "above 0"
        raise ValueError(f"`{name}` is {value!r}. Pass a finite number {bound}.")
    return float(value)


def validate_choice[T](value: T, name: str, options: Collection[Any]) -> T:
    """Return `value` if it matches one of `options` in type and value.

    Args:
        value: The value to check.
        name: The argument's name, for the error message.
        options: The valid values.
    """
    candidate: object = value
    if isinstance(value, np.bool_):  # A parameter grid may supply NumPy's Booleans.
        candidate = value.item()
    if not any(isinstance(candidate, type(option)) and candidate == option for option in options):
        raise ValueError(f"`{name}` is {value!r}. Pass one of {', '.join(map(repr, options))}.")
    return value


def validate_unitary(values: object, name: str) -> np.ndarray:
    """Return `values`, the argument `name`, as a complex unitary of shape `(2**n, 2**n)`."""
    matrix: np.ndarray = validate_array(values, name, ndim=2, dtype=complex)
    dimension = len(matrix)
    if matrix.shape != (dimension, dimension) or dimension.bit_count() != 1:
        raise ValueError(f"`{name}` has shape {matrix.shape}. Pass a 2**n by 2**n matrix.")
    deviation = np.abs(matrix.conj().T @ matrix - np.eye(dimension)).max()
    if deviation > _UNITARITY_TOLERANCE:
        raise ValueError(
            f"`{name}` is not unitary: its Gram matrix is {deviation:.2g} from the identity. "
            "Pass a unitary, such as `scipy.linalg.polar(matrix)[0]`."
        )
    return matrix


# Exported scripts contain a copy of this function, so it may use no global name but `np`.
def normalize_rows(rows: np.ndarray, *, first_row: int = 0) -> np.ndarray:
    """Scale each row to unit norm, for amplitude encoding.

    Args:
        rows: Vectors along the last axis.
        first_row: The index of `rows[0]` in the data set, for the error message.
    """
    max_magnitudes = np.abs(rows).max(axis=-1, keepdims=True)
    if not max_magnitudes.all():
        row_index = first_row + int(np.flatnonzero(max_magnitudes == 0)[0])
        raise ValueError(
            f"Amplitude encoding cannot normalise row {row_index}, which is all zeros. "
            "Drop the row, or add a constant feature."
        )
    rows = rows / max_magnitudes  # The squares in the norm could otherwise overflow or underflow.
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def reraise_with_note(error: Exception, note: str, *, index_error_message: str) -> NoReturn:
    """Re-raise an error from a user's circuit with added context.

    Args:
        error: The error to raise.
        note: The context to add.
        index_error_message: The message for an `IndexError`, which indicates an input of the
            wrong shape and is converted to a `ValueError`.
    """
    if isinstance(error, IndexError):
        raise ValueError(f"{index_error_message} {note}") from error
    error.add_note(note)
    raise error


def check_memory_limit(n_bytes: int, job: str, remedy: str) -> None:
    """Raise `TooLargeError` if a job needs more than `MAX_GIB`. Call it before allocating.

    Args:
        n_bytes: The memory that the job needs.
        job: A description of the job, which starts the error message.
        remedy: The sentence that ends the error message.
    """
    if n_bytes > MAX_GIB * 2**30:
        if n_bytes < 2**1000:
            required_gib = f"{n_bytes / 2**30:.3g}"
        else:  # The quotient could overflow a float.
            required_gib = f"2**{n_bytes.bit_length() - 31}"
        raise TooLargeError(
            f"{job} needs {required_gib} GiB, and the limit is {MAX_GIB:g} GiB. {remedy}"
        )


def check_gate_count(n_gates: int, remedy: str) -> None:
    """Raise `TooLargeError`, ending in `remedy`, if `n_gates` exceeds `MAX_GATES`.

    Call it before building the circuit, with its number of gates or of weights.
    """
    if n_gates > MAX_GATES:
        raise TooLargeError(
            f"The circuit has {n_gates:,} gates or weights. The limit is {MAX_GATES:,}. {remedy}"
        )
