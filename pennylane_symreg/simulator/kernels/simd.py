"""The innermost loops, as numba intrinsics that use explicit LLVM vector types.

LLVM does not vectorise these loops reliably from plain Python, because it cannot prove that source
and target do not alias. Each function here runs at compile time and emits LLVM IR. The `tables`
module describes the memory layout.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from .tables import BIT_A, BIT_B, COLUMN_ORDER, DENSE, KIND, LANES, ROW_ORDER

type Pointer = Any
"""Inside a kernel, the address of a number. It is indexed like a flat array."""

type Value = ir.Value
type Builder = ir.IRBuilder
type Type = types.Type

type IntrinsicDefinition = tuple[Signature, Callable[..., Value | None]]
"""The signature of an intrinsic, and its code generator."""

_INT64 = ir.IntType(64)
_FMA_FLAGS = ("contract",)
_GROUPS_PER_PASS = 32  # This many groups of amplitudes stay in the L1 cache between passes.

_FLOAT_POINTER = types.CPointer(types.float64)
_STEP_POINTER = types.CPointer(types.int64)


class _Complex(NamedTuple):
    """The real and imaginary parts of a complex scalar or vector, or pointers to them."""

    real: Value
    imag: Value


class _VectorEmitter:
    """Emits arithmetic on `width` complex elements at a time."""

    def __init__(self, builder: Builder, width: int) -> None:
        self.builder = builder
        self.width = width
        if width == 1:
            self.value_type = ir.DoubleType()
        else:
            self.value_type = ir.VectorType(ir.DoubleType(), width)

    def broadcast_scalar(self, scalar: Value) -> Value:
        """Return a vector with `scalar` in every lane."""
        vector = self.value_type(ir.Undefined)
        for lane in range(self.width):
            vector = self.builder.insert_element(vector, scalar, _INT64(lane))
        return vector

    def load(self, pointer: Value) -> _Complex:
        real_pointer, imag_pointer = self._get_component_pointers(pointer)
        real = self.builder.load(real_pointer, align=8)
        imag = self.builder.load(imag_pointer, align=8)
        return _Complex(real, imag)

    def store(self, pointer: Value, value: _Complex) -> None:
        real_pointer, imag_pointer = self._get_component_pointers(pointer)
        self.builder.store(value.real, real_pointer, align=8)
        self.builder.store(value.imag, imag_pointer, align=8)

    def multiply_add(self, addend: _Complex | None, x: _Complex, y: _Complex) -> _Complex:
        """Return `addend + x * y`, or the product alone if `addend` is None."""
        builder = self.builder
        real = builder.fmul(x.real, y.real, flags=_FMA_FLAGS)
        imag = builder.fmul(x.real, y.imag, flags=_FMA_FLAGS)
        if addend is not None:
            real = builder.fadd(addend.real, real, flags=_FMA_FLAGS)
            imag = builder.fadd(addend.imag, imag, flags=_FMA_FLAGS)
        real = builder.fsub(real, builder.fmul(x.imag, y.imag, flags=_FMA_FLAGS), flags=_FMA_FLAGS)
        imag = builder.fadd(imag, builder.fmul(x.imag, y.real, flags=_FMA_FLAGS), flags=_FMA_FLAGS)
        return _Complex(real, imag)

    def _get_component_pointers(self, pointer: Value) -> _Complex:
        builder = self.builder
        pointer_type = self.value_type.as_pointer()
        real_pointer = builder.bitcast(builder.gep(pointer, [_INT64(0)]), pointer_type)
        imag_pointer = builder.bitcast(builder.gep(pointer, [_INT64(LANES)]), pointer_type)
        return _Complex(real_pointer, imag_pointer)


class _StepEmitter(_VectorEmitter):
    """Emits the addresses and the loop of one step on one tile.

    A *group* is the four elements whose indices differ only in the step's two bits.
    """

    def __init__(self, builder: Builder, width: int, step: Value, lane_bits: Value) -> None:
        super().__init__(builder, width)
        self.step = step
        self.bit_a = builder.add(self.load_step_column(_INT64(BIT_A)), lane_bits)
        self.bit_b = builder.add(self.load_step_column(_INT64(BIT_B)), lane_bits)
        mask_a = builder.shl(_INT64(1), self.bit_a)
        mask_b = builder.shl(_INT64(1), self.bit_b)
        self.mask = builder.or_(mask_a, mask_b)

    def load_step_column(self, column: Value) -> Value:
        return self.builder.load(self.builder.gep(self.step, [column]))

    def is_dense(self) -> Value:
        return self.builder.icmp_signed("==", self.load_step_column(_INT64(KIND)), _INT64(DENSE))

    def get_element_pointer(self, tile: Value, element: Value) -> Value:
        """Return a pointer to the real part of `element` in `tile`."""
        builder = self.builder
        lane = builder.and_(element, _INT64(LANES - 1))
        offset = builder.sub(builder.add(element, element), lane)
        return builder.gep(tile, [offset])

    def get_amplitude_pointer(self, tile: Value, index: Value) -> Value:
        """Return a pointer to the first element of `tile` whose two bits equal `index`, 0 to 3."""
        builder = self.builder
        offset_a = builder.shl(builder.lshr(index, _INT64(1)), self.bit_a)
        offset_b = builder.shl(builder.and_(index, _INT64(1)), self.bit_b)
        return self.get_element_pointer(tile, builder.or_(offset_a, offset_b))

    def get_entry_pointer(self, matrix: Value, row: Value, column: Value) -> Value:
        builder = self.builder
        flat_index = builder.add(builder.mul(row, _INT64(4)), column)
        return builder.gep(matrix, [builder.mul(flat_index, _INT64(2 * LANES))])

    @contextmanager
    def loop_over_groups(self, cursor: Value, count: Value) -> Iterator[Callable[[Value], Value]]:
        """Emit a loop over `count` vectors of groups, which advances `cursor` past them.

        Yields a function that offsets a pointer into the first group to the current group.
        """
        builder = self.builder
        with cgutils.for_range(builder, count):
            element = builder.load(cursor)
            if self.width == 1:
                yield lambda pointer: self.get_element_pointer(pointer, element)
            else:
                yield lambda pointer: builder.gep(pointer, [builder.add(element, element)])
            # With the step's two bits set, the carry of the addition skips them.
            incremented = builder.add(builder.or_(element, self.mask), _INT64(self.width))
            builder.store(builder.and_(incremented, builder.not_(self.mask)), cursor)


def _emit_scalar_and_vector_loops(
    builder: Builder, step: Value, lane_bits: Value, emit_loop: Callable[[_StepEmitter], None]
) -> None:
    # A step that mixes the lanes of one vector needs the scalar loop.
    vector_emitter = _StepEmitter(builder, LANES, step, lane_bits)
    lane_mask = builder.and_(vector_emitter.mask, _INT64(LANES - 1))
    mixes_lanes = builder.icmp_signed("!=", lane_mask, _INT64(0))
    with builder.if_else(mixes_lanes) as (scalar_branch, vector_branch):
        with scalar_branch:
            emit_loop(_StepEmitter(builder, 1, step, lane_bits))
        with vector_branch:
            emit_loop(vector_emitter)


def _emit_matrix_product(
    emitter: _StepEmitter,
    matrix: Value,
    source: Value,
    target: Value,
    n_elements: Value,
    adjoint: Value,
    *,
    is_dense: bool,
) -> None:
    builder = emitter.builder
    rows = [emitter.load_step_column(_INT64(ROW_ORDER + i)) for i in range(4)]
    columns = [emitter.load_step_column(_INT64(COLUMN_ORDER + i)) for i in range(4)]
    output_indices = [builder.select(adjoint, columns[i], rows[i]) for i in range(4)]
    input_indices = [builder.select(adjoint, rows[i], columns[i]) for i in range(4)]

    # Load the non-zero matrix entries once, outside the loop.
    entries = {}
    for i in range(4):
        for j in range(4):
            if not is_dense and i // 2 != j // 2:
                continue
            direct = emitter.get_entry_pointer(matrix, output_indices[i], input_indices[j])
            transposed = emitter.get_entry_pointer(matrix, input_indices[j], output_indices[i])
            real, imag = emitter.load(builder.select(adjoint, transposed, direct))
            entries[i, j] = _Complex(real, builder.select(adjoint, builder.fneg(imag), imag))

    source_pointers = [emitter.get_amplitude_pointer(source, index) for index in input_indices]
    target_pointers = [emitter.get_amplitude_pointer(target, index) for index in output_indices]
    cursor = cgutils.alloca_once_value(builder, _INT64(0))
    n_iterations = builder.udiv(n_elements, _INT64(4 * emitter.width))
    with emitter.loop_over_groups(cursor, n_iterations) as offset_to_group:
        inputs = [emitter.load(offset_to_group(pointer)) for pointer in source_pointers]
        outputs: dict[int, _Complex] = {}
        for (i, j), entry in entries.items():
            outputs[i] = emitter.multiply_add(outputs.get(i), entry, inputs[j])
        for i, pointer in enumerate(target_pointers):
            emitter.store(offset_to_group(pointer), outputs[i])


def _emit_outer_product_quadrant(
    emitter: _StepEmitter,
    quadrant: Value,
    cursor: Value,
    count: Value,
    matrix: Value,
    left: Value,
    right: Value,
) -> None:
    # The accumulators of one 2x2 quadrant just fit in the registers. Quadrants 0 and 1 are the
    # diagonal ones, since a split matrix has no others.
    builder = emitter.builder
    first_row = builder.shl(builder.and_(quadrant, _INT64(1)), _INT64(1))
    first_column = builder.xor(first_row, builder.and_(quadrant, _INT64(2)))
    rows = [
        emitter.load_step_column(builder.add(first_row, _INT64(ROW_ORDER + i))) for i in range(2)
    ]
    columns = [
        emitter.load_step_column(builder.add(first_column, _INT64(COLUMN_ORDER + j)))
        for j in range(2)
    ]
    entry_pointers = {
        (i, j): emitter.get_entry_pointer(matrix, rows[i], columns[j])
        for i in range(2)
        for j in range(2)
    }
    accumulators = {}
    for position, pointer in entry_pointers.items():
        entry = emitter.load(pointer)
        accumulators[position] = _Complex(
            cgutils.alloca_once_value(builder, entry.real),
            cgutils.alloca_once_value(builder, entry.imag),
        )

    left_pointers = [emitter.get_amplitude_pointer(left, index) for index in rows]
    right_pointers = [emitter.get_amplitude_pointer(right, index) for index in columns]
    with emitter.loop_over_groups(cursor, count) as offset_to_group:
        left_values = [emitter.load(offset_to_group(pointer)) for pointer in left_pointers]
        right_values = [emitter.load(offset_to_group(pointer)) for pointer in right_pointers]
        for (i, j), accumulator in accumulators.items():
            conjugate = _Complex(right_values[j].real, builder.fneg(right_values[j].imag))
            total = _Complex(builder.load(accumulator.real), builder.load(accumulator.imag))
            total = emitter.multiply_add(total, left_values[i], conjugate)
            builder.store(total.real, accumulator.real)
            builder.store(total.imag, accumulator.imag)

    for position, accumulator in accumulators.items():
        total = _Complex(builder.load(accumulator.real), builder.load(accumulator.imag))
        emitter.store(entry_pointers[position], total)


def _emit_outer_product(
    emitter: _StepEmitter, matrix: Value, left: Value, right: Value, n_elements: Value
) -> None:
    builder = emitter.builder
    is_dense = emitter.is_dense()
    n_groups = builder.udiv(n_elements, _INT64(4 * emitter.width))
    is_single_pass = builder.icmp_signed("<", n_groups, _INT64(_GROUPS_PER_PASS))
    groups_per_pass = builder.select(is_single_pass, n_groups, _INT64(_GROUPS_PER_PASS))
    cursor = cgutils.alloca_once_value(builder, _INT64(0))
    with cgutils.for_range(builder, builder.udiv(n_groups, groups_per_pass)):
        pass_start = builder.load(cursor)
        n_quadrants = builder.select(is_dense, _INT64(4), _INT64(2))
        with cgutils.for_range(builder, n_quadrants) as loop:
            builder.store(pass_start, cursor)
            _emit_outer_product_quadrant(
                emitter, loop.index, cursor, groups_per_pass, matrix, left, right
            )


@intrinsic
def apply_matrix(
    _: object,
    step: Type,
    lane_bits: Type,
    matrix: Type,
    source: Type,
    target: Type,
    n_elements: Type,
    adjoint: Type,
) -> IntrinsicDefinition:
    """Write `matrix @ source` to `target`, on the two wires of `step`.

    Args:
        step: A row of `Tables.steps` or `Tables.gates`.
        lane_bits: The layout of `source` and `target`.
        matrix: The tile of a 4x4 matrix.
        source: The input tile.
        target: The output tile, which may be `source`.
        n_elements: The number of complex elements in `source`.
        adjoint: Whether to apply the adjoint of `matrix`.
    """

    def generate_code(
        _context: BaseContext, builder: Builder, _signature: Signature, arguments: list[Value]
    ) -> None:
        step, lane_bits, matrix, source, target, n_elements, adjoint = arguments

        def emit_loop(emitter: _StepEmitter) -> None:
            with builder.if_else(emitter.is_dense()) as (dense_branch, split_branch):
                with dense_branch:
                    _emit_matrix_product(
                        emitter, matrix, source, target, n_elements, adjoint, is_dense=True
                    )
                with split_branch:
                    _emit_matrix_product(
                        emitter, matrix, source, target, n_elements, adjoint, is_dense=False
                    )

        _emit_scalar_and_vector_loops(builder, step, lane_bits, emit_loop)

    signature = types.void(
        _STEP_POINTER,
        types.int64,
        _FLOAT_POINTER,
        _FLOAT_POINTER,
        _FLOAT_POINTER,
        types.int64,
        types.boolean,
    )
    return signature, generate_code


@intrinsic
def add_outer_product(
    _: object, step: Type, lane_bits: Type, matrix: Type, left: Type, right: Type, n_elements: Type
) -> IntrinsicDefinition:
    """Add `|left><right|` to `matrix`, traced over all wires but the two of `step`."""

    def generate_code(
        _context: BaseContext, builder: Builder, _signature: Signature, arguments: list[Value]
    ) -> None:
        step, lane_bits, matrix, left, right, n_elements = arguments

        def emit_loop(emitter: _StepEmitter) -> None:
            _emit_outer_product(emitter, matrix, left, right, n_elements)

        _emit_scalar_and_vector_loops(builder, step, lane_bits, emit_loop)

    signature = types.void(
        _STEP_POINTER, types.int64, _FLOAT_POINTER, _FLOAT_POINTER, _FLOAT_POINTER, types.int64
    )
    return signature, generate_code


@intrinsic
def add_entry_product(
    _: object, accumulator: Type, terms: Type, cos_sin: Type, imag_sign: Type, amplitude: Type
) -> IntrinsicDefinition:
    """Add a matrix entry A + B cos + C sin, times `amplitude`, to `accumulator` in each lane.

    Args:
        accumulator: One complex vector, updated in place.
        terms: The complex scalars A, B and C.
        cos_sin: The cosine for each lane, then the sine for each lane.
        imag_sign: 1, or -1 to conjugate the entry.
        amplitude: One complex vector.
    """

    def generate_code(
        _context: BaseContext, builder: Builder, _signature: Signature, arguments: list[Value]
    ) -> None:
        accumulator, terms, cos_sin, imag_sign, amplitude = arguments
        emitter = _VectorEmitter(builder, LANES)
        term_floats = builder.bitcast(terms, accumulator.type)

        def load_term(index: int) -> Value:
            scalar = builder.load(builder.gep(term_floats, [_INT64(index)]))
            return emitter.broadcast_scalar(scalar)

        def evaluate_component(offset: int) -> Value:
            constant = load_term(offset)
            cosine_term = load_term(offset + 2)
            sine_term = load_term(offset + 4)
            cosine, sine = emitter.load(cos_sin)
            product = builder.fmul(cosine_term, cosine, flags=_FMA_FLAGS)
            partial_sum = builder.fadd(constant, product, flags=_FMA_FLAGS)
            product = builder.fmul(sine_term, sine, flags=_FMA_FLAGS)
            return builder.fadd(partial_sum, product, flags=_FMA_FLAGS)

        real = evaluate_component(0)
        imag = builder.fmul(evaluate_component(1), emitter.broadcast_scalar(imag_sign))
        entry = _Complex(real, imag)
        total = emitter.multiply_add(emitter.load(accumulator), entry, emitter.load(amplitude))
        emitter.store(accumulator, total)

    signature = types.void(_FLOAT_POINTER, terms, _FLOAT_POINTER, types.float64, _FLOAT_POINTER)
    return signature, generate_code


@intrinsic
def get_pointer(_: object, base: Type, offset: Type) -> IntrinsicDefinition:
    """Return a pointer `offset` items past `base`, a contiguous array or another pointer.

    Unlike a slice, a pointer has no reference count, and its indices are not checked for a sign.
    """

    def generate_code(
        context: BaseContext, builder: Builder, _signature: Signature, arguments: list[Value]
    ) -> Value:
        start, n_items = arguments
        if isinstance(base, types.Array):
            start = context.make_array(base)(context, builder, start).data
        return builder.gep(start, [n_items])

    return types.CPointer(base.dtype)(base, types.int64), generate_code
