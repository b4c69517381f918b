"""Traced arrays, which record the floating-point arithmetic that NumPy performs on them.

Overflow and Boolean arithmetic are never emulated. Such operands become guards, and NumPy computes
on their values. The same applies when Python uses an integer or a Boolean as an index, a condition
or text. Any other use of the value of a float refuses the trace.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial, partialmethod
from importlib import import_module
from typing import Any
from zlib import crc32

import autoray
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from ..._core.arrays import convert_to_numpy
from ..._core.tensors import Symbolic, is_traced
from .arithmetic import (
    BOOLEAN_EQUIVALENTS,
    ELEMENTWISE_FUNCTIONS,
    PIECEWISE_CONSTANT_FUNCTIONS,
    PREDICATE_NAMES,
    get_range_check,
    get_stability_check,
    round_to_single_precision,
)
from .complex_arithmetic import apply_complex_ufunc
from .graph import Graph

_MAX_OBJECT_ARRAY_SIZE = 2**14
_EXACT_INTEGER_UFUNCS = """
    add subtract multiply negative square absolute maximum minimum floor_divide remainder
""".split()  # noqa: SIM905
_ORDER_COMPARISONS = ("__lt__", "__le__", "__gt__", "__ge__")

# These NumPy functions read only the shape and the dtype.
_METADATA_FUNCTIONS = """
    shape ndim size result_type iscomplexobj isrealobj zeros_like ones_like empty_like
""".split()  # noqa: SIM905
# These methods call the NumPy function of the same name.
_DELEGATED_METHODS = """
    ravel swapaxes squeeze copy repeat take diagonal trace cumsum cumprod sum prod max min all any
    mean std var dot clip round argmax argmin argsort
""".split()  # noqa: SIM905

ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The handlers of `functions.py`, keyed by the name of the NumPy function that each records.

A handler takes the traced array that NumPy dispatched on, the function, and its positional and
keyword arguments. It returns `NotImplemented` for a call that it cannot record on whole arrays.
"""


class TracedArray(Symbolic, NDArrayOperatorsMixin):
    """An array of slots of a graph, with the interface of a NumPy array.

    A complex entry has two slots, which are stored as the components of one complex number. All
    values are in double precision. A single-precision result is rounded after each operation,
    because a branch may depend on its last bit.

    Args:
        graph: The graph that records the operations.
        slots: The slot of each entry.
        dtype: The dtype of the array that this one represents.
    """

    __array_priority__ = 2000.0

    def __init__(self, graph: Graph, slots: ArrayLike, dtype: DTypeLike = float) -> None:
        self.graph = graph
        self.slots = np.asarray(slots)
        self.dtype = np.dtype(dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self.slots.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.slots.ndim

    @property
    def size(self) -> Any:
        """The number of entries."""
        return self.slots.size

    @property
    def kind(self) -> str:
        """NumPy's kind of the dtype, with `"i"` for unsigned integers too."""
        return self.dtype.kind.replace("u", "i")

    @property
    def real_slots(self) -> np.ndarray:
        """The slots as integers. Those of a complex array have a trailing axis of length 2."""
        if self.kind != "c":
            return self.slots
        return np.stack([self.real.slots, self.imag.slots], axis=-1)

    @property
    def real(self) -> TracedArray:
        """The real part."""
        if self.kind != "c":
            return self
        real_dtype = np.zeros(0, self.dtype).real.dtype
        return self.with_slots(self.slots.real.astype(int), real_dtype)

    @property
    def imag(self) -> TracedArray:
        """The imaginary part."""
        return self.with_slots(self.slots.imag.astype(int), self.real.dtype)

    @property
    def T(self) -> TracedArray:
        """The transpose."""
        return self.with_slots(self.slots.T)

    def get_example_values(self) -> np.ndarray:
        """Return the values for the example arguments, without adding a guard."""
        if self.kind == "c":
            return np.asarray(self.real.get_example_values() + 1j * self.imag.get_example_values())
        return np.asarray(self.graph.values[self.slots])

    def get_constant(self) -> np.ndarray:
        """Return the plain values. Integers and Booleans become guards; floats must be constant."""
        if self.graph.is_closed:
            return self.get_example_values().astype(self.dtype)
        if self.kind in "bi":
            return self.graph.guard_values(self.slots).astype(self.dtype)
        if self.graph.get_source_mask(self.real_slots):
            self.graph.refuse("it takes the plain value of an argument")
        return self.get_example_values().astype(self.dtype)

    def convert_to_tensor(self, dtype: np.dtype) -> TracedArray:
        """Return the same symbols with the interface of a PyTorch tensor of type `dtype`."""
        tensor_type = import_module(".in_torch", __package__).TracedTensor
        return tensor_type(self.graph, self.slots).astype(dtype)

    def with_slots(self, slots: ArrayLike, dtype: DTypeLike | None = None) -> TracedArray:
        """Return an array of `slots` on the same graph. `dtype` defaults to that of this array."""
        if dtype is None:
            dtype = self.dtype
        return type(self)(self.graph, slots, dtype)

    def round_to_dtype(self, dtype: np.dtype) -> TracedArray:
        """Round double-precision results to the real `dtype`."""
        if dtype == np.float32:
            rounded_slots = self.graph.record_step(round_to_single_precision, self.slots)
            return self.with_slots(rounded_slots, dtype)
        if dtype.kind == "f" and dtype != np.float64:
            self.graph.refuse(f"it computes in {dtype}")
        return self.with_slots(self.slots, dtype)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> TracedArray:
        """Convert the values to `dtype`. Traced arrays are immutable, so `copy` has no effect."""
        dtype = np.dtype(dtype)
        if self.graph.is_closed:
            return self.get_constant().astype(dtype)  # type: ignore[return-value]
        if dtype == self.dtype:
            return self
        if dtype.kind not in "biufc":
            self.graph.refuse(f"it converts an argument to {dtype}")
        if dtype.kind == "c":
            return self.with_slots(self.slots + 0j, dtype)
        if dtype.kind == "b":
            return (self.real != 0) | (self.imag != 0)
        if dtype.kind == "f" or np.can_cast(self.dtype, dtype):
            return self.real.round_to_dtype(dtype)
        truncated_slots = self._apply_elementwise("trunc", [self.real.slots], self.real.dtype)
        if dtype == np.int64:
            return self.with_slots(truncated_slots, dtype)
        # The conversion may overflow, so NumPy performs it on guarded values.
        values = self.graph.guard_values(truncated_slots).astype(self.real.dtype)
        return self.with_slots(self.graph.add_constant(values.astype(dtype)), dtype)

    def tolist(self) -> Any:
        """Return nested lists of Python numbers, which are traced if they are floats."""
        if self.ndim:
            return [row.tolist() for row in self]
        if self.kind in "bi" or self.graph.is_closed:
            return self.get_constant().item()
        return TracedNumber(self.graph, self.slots, np.result_type(self.dtype, float))

    def unwrap(self) -> np.ndarray:
        """Return an object array of traced numbers. `pennylane.numpy` calls this on operands."""
        return np.asarray(self)

    def resolve_dtypes(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> tuple[np.dtype, ...]:
        """Return the dtypes in which `ufunc` takes each of `inputs`, and that of its result."""
        dtypes: list[Any] = []
        for value in inputs:
            if type(value) in (int, float):  # A Python number adopts the other operand's dtype.
                dtypes.append(type(value))
            elif type(value) is TracedNumber:
                dtypes.append(float)
            else:
                dtypes.append(lift_value(value, self.graph).dtype)
        return ufunc.resolve_dtypes((*dtypes, None))

    def apply_to_entries(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Call `function(*args, **kwargs)` with each traced array converted to a NumPy array.

        Integers and Booleans become guarded values. Floats become object arrays of traced numbers.
        """
        numpy_args = _convert_to_entries(list(args))
        numpy_kwargs = {name: _convert_to_entries(value) for name, value in kwargs.items()}
        result = function(*numpy_args, **numpy_kwargs)
        if result is None:
            self.graph.refuse("it changes an array in place")
        if isinstance(result, np.ndarray) and result.dtype == object:
            return lift_operands([result], self)[0]
        return result

    def __getattr__(self, name: str) -> Any:
        if name in ("reshape", "transpose", "flatten"):
            method = getattr(self.slots, name)
            return lambda *args, **kwargs: self.with_slots(method(*args, **kwargs))
        if name in _DELEGATED_METHODS:
            return partial(getattr(np, name), self)
        if name in (*ELEMENTWISE_FUNCTIONS, "conj", "conjugate") and hasattr(np, name):
            # `np.sin` of an object array calls `entry.sin()`.
            return partial(getattr(np, name), self)
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[TracedArray]:
        return map(self.with_slots, self.slots)

    def __getitem__(self, index: Any) -> TracedArray:
        if type(self) is TracedArray:  # Fast path: circuits index an argument for most gates.
            return TracedArray(self.graph, self.slots[index], self.dtype)
        return self.with_slots(self.slots[index])

    def __bool__(self) -> bool:
        return bool(np.asarray(self.astype(bool)))

    def __int__(self) -> int:
        return int(np.asarray(self.astype(int)).item())

    def __round__(self, decimals: int | None = None) -> Any:
        if decimals is None:
            return int(np.round(self))
        return np.round(self, decimals)

    def __index__(self) -> int:
        if self.kind != "i" or self.ndim:
            raise TypeError("only an integer can be an index")
        return int(self)

    def __hash__(self) -> int:
        if self.ndim:
            raise TypeError("an array has no hash")
        if self.graph.is_closed:
            return hash(self.get_constant().item())
        if self.kind == "c" or self.get_example_values() % 1:
            self.graph.refuse("it takes the hash of a float")
        return hash(self.graph.guard_values(self.slots).item())

    def __float__(self) -> float:
        return float(self.get_constant().item())

    def __complex__(self) -> complex:
        return complex(self.get_constant().item())

    def __str__(self) -> str:
        if _is_called_by_pennylane():
            return self._describe_slots()
        return str(self._read_for_text())

    def __repr__(self) -> str:
        if _is_called_by_pennylane():
            return self._describe_slots()
        return repr(self._read_for_text())

    def __format__(self, specification: str) -> str:
        return format(self._read_for_text(), specification)

    def _describe_slots(self) -> str:
        checksum = crc32(self.slots.tobytes())
        return f"Traced({self.dtype}{list(self.shape)}, {checksum:08x})"

    def _read_for_text(self) -> Any:
        """Return the values to format. Floats invalidate the trace, but `print` does not raise."""
        if self.kind in "bi" or self.graph.is_closed:
            return self.get_constant()[()]
        self.graph.invalidate("it converts an argument to text")
        return self.get_example_values()[()]

    def __copy__(self) -> TracedArray:
        return self

    def __deepcopy__(self, _memo: object) -> TracedArray:
        return self

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        if self.kind in "bi" or self.graph.is_closed:
            return np.asarray(self.get_constant())
        if self.slots.size > _MAX_OBJECT_ARRAY_SIZE:
            self.graph.refuse(f"it converts an argument of {self.slots.size:,} numbers to an array")
        entries = (_TracedEntry(self.graph, slot, self.dtype) for slot in self.slots.flat)
        return np.fromiter(entries, object, self.slots.size).reshape(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        (target,) = kwargs.pop("out", [None])
        if self.graph.is_closed:
            return getattr(ufunc, method)(*_replace_closed_symbols(inputs), **kwargs)
        # `angle += w` only rebinds a NumPy scalar, but it mutates an array or a tensor.
        if target is not None and (type(target) is not TracedArray or target.ndim):
            self.graph.refuse("it changes an array in place")
        if method != "__call__" or kwargs:
            return self.apply_to_entries(getattr(ufunc, method), inputs, kwargs)

        operands = lift_operands(inputs, self)
        first_operand = operands[0]
        name = ufunc.__name__
        if name in ARRAY_FUNCTIONS:
            return ARRAY_FUNCTIONS[name](first_operand, ufunc, inputs, {})
        kinds = {operand.kind for operand in operands}
        if "c" in kinds:
            return apply_complex_ufunc(name, *operands)
        if kinds == {"b"}:
            name = BOOLEAN_EQUIVALENTS.get(name, name)
        *operand_dtypes, result_dtype = first_operand.resolve_dtypes(ufunc, inputs)
        if operand_dtypes[0].kind != "f" and name not in PREDICATE_NAMES:
            return _apply_integer_ufunc(ufunc, inputs, operands, result_dtype)
        if name not in ELEMENTWISE_FUNCTIONS:
            self.graph.refuse(f"it calls {name}, which is not traced")

        operand_slots = []
        for operand, dtype in zip(operands, operand_dtypes, strict=True):
            if dtype.kind == "f":
                operand = operand.astype(dtype)
            operand_slots.append(operand.slots)
        result_slots = first_operand._apply_elementwise(name, operand_slots, operand_dtypes[0])
        return first_operand.with_slots(result_slots).round_to_dtype(result_dtype)

    def _apply_elementwise(
        self, name: str, operand_slots: Sequence[np.ndarray], dtype: np.dtype
    ) -> np.ndarray:
        """Record the ufunc `name` on `operand_slots` of type `dtype`, and return its slots.

        The result of a piecewise constant function must not depend on the rounding of a sum.
        """
        graph = self.graph
        function = ELEMENTWISE_FUNCTIONS[name]
        if function not in PIECEWISE_CONSTANT_FUNCTIONS:
            return graph.record_step(function, *operand_slots)
        if dtype.kind == "f" and any(graph.is_inexact[slots].any() for slots in operand_slots):
            stability_slots = graph.record_step(
                get_stability_check(function, dtype), *operand_slots
            )
            reason = "a comparison depends on the rounding error of a sum"
            graph.require_conditions(stability_slots, reason)
        result_slots = graph.record_step(function, *operand_slots)
        graph.is_inexact[result_slots] = False
        return result_slots

    def __array_function__(self, function: Any, _types: object, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if self.graph.is_closed:
            return function(*_replace_closed_symbols(args), **kwargs)
        if name in _METADATA_FUNCTIONS:
            placeholder_args = []
            for value in args:
                if value is self:
                    value = np.zeros(self.shape, self.dtype)
                placeholder_args.append(value)
            return function(*placeholder_args, **kwargs)
        if args and name in ARRAY_FUNCTIONS and not {"out", "dtype"} & kwargs.keys():
            result = ARRAY_FUNCTIONS[name](self, function, args, kwargs)
            if result is not NotImplemented:
                return result
        return self.apply_to_entries(function, args, kwargs)


def _convert_to_entries(value: Any) -> Any:
    """Replace each traced array in nested lists and tuples by a NumPy array of its entries."""
    if type(value) in (list, tuple):
        return type(value)(map(_convert_to_entries, value))
    if isinstance(value, TracedArray):
        return np.asarray(value)
    return value


def _replace_closed_symbols(value: Any) -> Any:
    """Replace each symbol that has outlived its run by its example value."""
    if type(value) in (list, tuple):
        return type(value)(map(_replace_closed_symbols, value))
    if isinstance(value, TracedArray) and value.graph.is_closed:
        return value.get_constant()[()]
    return value


def _is_called_by_pennylane() -> bool:
    """Return whether the caller's caller is PennyLane, which hashes parameters by their text."""
    module_name = sys._getframe(2).f_globals.get("__name__")
    return str(module_name).startswith("pennylane.")


class TracedNumber(TracedArray):
    """A traced Python float or complex number.

    Its comparisons return Python's Booleans, which add and invert as integers, unlike NumPy's.
    """

    def with_slots(self, slots: ArrayLike, dtype: DTypeLike | None = None) -> TracedArray:
        """Return a traced NumPy value of `slots`. `dtype` defaults to that of this number."""
        if dtype is None:
            dtype = self.dtype
        return TracedArray(self.graph, slots, dtype)

    def __round__(self, decimals: int | None = None) -> Any:
        if decimals is not None:
            self.graph.refuse("it rounds a Python float to decimal digits")
        return super().__round__()

    def _apply_operator(self, *operands: Any, name: str) -> Any:
        result = getattr(TracedArray, name)(self, *operands)
        if all(type(operand) in (bool, int, float, complex, TracedNumber) for operand in operands):
            return result.tolist()
        return result


class _TracedEntry(TracedArray):
    """A traced number inside an object array.

    It leaves ufuncs to NumPy, because `pennylane.numpy` loses an entry that overrides them.
    """

    __array_ufunc__ = staticmethod(np.ndarray.__array_ufunc__)  # type: ignore[assignment]

    def with_slots(self, slots: ArrayLike, dtype: DTypeLike | None = None) -> TracedArray:
        if dtype is None:
            dtype = self.dtype
        return TracedArray(self.graph, slots, dtype)

    def __getattr__(self, name: str) -> Any:
        getattr(self[...], name)  # Raises AttributeError for an unknown name.
        return partial(self._call_method, name=name)

    def _require_order(self, other: TracedArray) -> None:
        """Refuse NaN, and a tie of trained values, which object arrays order differently."""
        number: Any = self[...]
        source_mask = self.graph.get_source_mask(np.append(other.slots, self.slots))
        is_trained = source_mask & self.graph.trained_mask
        is_below = number < other if is_trained else number <= other
        is_ordered = is_below | (number > other)
        reason = "it sorts or selects among equal values or NaN"
        self.graph.require_conditions(is_ordered.slots, reason)

    def _call_method(self, *args: Any, name: str, **kwargs: Any) -> Any:
        if name in _ORDER_COMPARISONS and not self.graph.is_closed:
            self._require_order(lift_value(args[0], self.graph))
        result = getattr(self[...], name)(*args, **kwargs)
        if not isinstance(result, TracedArray) or result.ndim:
            return result
        if result.kind in "bi":
            return result.get_constant()[()]
        return _TracedEntry(result.graph, result.slots, result.dtype)


def _define_scalar_operators() -> None:
    """Override every arithmetic operator of `_TracedEntry` and `TracedNumber`."""
    for name, method in vars(NDArrayOperatorsMixin).items():
        if not callable(method):
            continue
        setattr(_TracedEntry, name, partialmethod(_TracedEntry._call_method, name=name))
        pure_name = name
        if name != "__invert__":
            # Python's numbers are immutable, so `__iadd__` is `__add__`.
            pure_name = name.replace("__i", "__")
        setattr(TracedNumber, name, partialmethod(TracedNumber._apply_operator, name=pure_name))


_define_scalar_operators()
for _array_type in (TracedArray, TracedNumber, _TracedEntry):
    autoray.register_backend(_array_type, "numpy")  # `qp.math` then dispatches to NumPy.


def create_traced_array(
    graph: Graph, allocate_slots: Callable[[np.ndarray], np.ndarray], values: np.ndarray
) -> TracedArray:
    """Return a traced array that represents a NumPy array.

    Args:
        graph: The graph of the trace.
        allocate_slots: `graph.add_input` or `graph.add_constant`.
        values: The example values, which also determine the shape and the dtype.
    """
    if values.dtype.kind not in "biufc":
        graph.refuse(f"it computes with values of type {values.dtype}")
    if values.dtype.kind != "c":
        return TracedArray(graph, allocate_slots(values), values.dtype)
    slots = allocate_slots(np.stack([values.real, values.imag], axis=-1))
    return TracedArray(graph, slots[..., 0] + 1j * slots[..., 1], values.dtype)


def lift_value(value: Any, graph: Graph) -> TracedArray:
    """Convert `value` to a traced array on `graph`.

    It may be a constant, a traced value, or a sequence or an object array of these.
    """
    if isinstance(value, TracedArray):
        if value.graph is not graph:
            graph.refuse("it stores an argument outside the function")
        if type(value) in (_TracedEntry, TracedNumber):
            return value[...]
        return value
    if isinstance(value, list | tuple):
        entries = [lift_value(entry, graph) for entry in value]
    elif getattr(value, "dtype", None) == np.dtype(object):
        entries = [lift_value(entry, graph) for entry in np.asarray(value).ravel()]
    elif is_traced(value):
        graph.refuse("it reads a trained value that is not one of its arguments")
    else:
        return create_traced_array(graph, graph.add_constant, np.asarray(convert_to_numpy(value)))
    slots = np.array([entry.slots for entry in entries]) if entries else np.empty(0, int)
    shape = getattr(value, "shape", slots.shape)
    return TracedArray(graph, slots.reshape(shape), get_common_dtype(entries))


def lift_operands(values: Sequence[Any], reference: TracedArray) -> list[TracedArray]:
    """Convert `values` to traced arrays on the graph of `reference`.

    If any of them, or `reference`, represents a PyTorch tensor, then all the results do.
    """
    operands = [lift_value(value, reference.graph) for value in values]
    for candidate in (reference, *operands):
        if type(candidate) not in (TracedArray, TracedNumber, _TracedEntry):
            return [candidate.with_slots(operand.slots, operand.dtype) for operand in operands]
    return operands


def get_common_dtype(arrays: Sequence[TracedArray]) -> np.dtype:
    """Return the dtype of the concatenation of `arrays`."""
    if not arrays:
        return np.dtype(float)
    return np.result_type(*{array.dtype for array in arrays})


def _apply_integer_ufunc(
    ufunc: np.ufunc, inputs: Sequence[Any], operands: Sequence[TracedArray], dtype: np.dtype
) -> Any:
    """Apply a ufunc to integers or Booleans.

    Some operations are exact in double precision unless they overflow, so only the range check
    becomes a guard. For any other operation, each value does.

    Args:
        ufunc: The operation.
        inputs: Its operands, as the user's code passed them.
        operands: The same operands as traced arrays.
        dtype: The dtype of the result.
    """
    first_operand = operands[0]
    graph = first_operand.graph
    is_square = ufunc is np.power and type(inputs[1]) is int and inputs[1] == 2
    if is_square and first_operand.kind == "i":
        return np.square(first_operand)
    if dtype.kind in "iu" and ufunc.__name__ in _EXACT_INTEGER_UFUNCS:
        operand_slots = [operand.slots for operand in operands]
        result_slots = graph.record_step(ELEMENTWISE_FUNCTIONS[ufunc.__name__], *operand_slots)
        checked_slots = np.concatenate([slots.ravel() for slots in (result_slots, *operand_slots)])
        range_slot = graph.record_step(get_range_check(dtype), checked_slots, is_reduction=True)
        if graph.guard_values(range_slot):
            return first_operand.with_slots(result_slots, dtype)
    return first_operand.apply_to_entries(ufunc, inputs, {})
