"""A `RowFunction` as a JAX primitive. This module is imported only for JAX inputs.

A primitive, unlike `jax.custom_vjp`, is batched before it is differentiated. `grad(vmap(f))` is
therefore one batch with shared weights, instead of one gradient per row that is summed afterwards.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..._core.types import Tensor
from .function import FIRST_ORDER_ONLY_MESSAGE, RowFunction
from .vmap import MappedAxes, vmap_backward, vmap_forward


def apply_row_function(function: RowFunction, inputs: Sequence[Tensor]) -> list[jax.Array]:
    """Apply `function` to `inputs`, and return arrays in JAX's default precision."""
    return list(_forward_p.bind(*map(jnp.asarray, inputs), function=function))


def _infer_output_types(
    *inputs: jax.Array, function: RowFunction, **_: object
) -> list[ShapedArray]:
    n_rows = max(array.shape[0] for array in inputs)
    return [
        ShapedArray((n_rows, n_columns), jax.dtypes.canonicalize_dtype(dtype))
        for n_columns, dtype in function.outputs
    ]


def _infer_gradient_types(
    *arrays: jax.Array, function: RowFunction, argnums: Sequence[int]
) -> list[ShapedArray]:
    return [ShapedArray(arrays[argnum].shape, arrays[argnum].dtype) for argnum in argnums]


def _run_forward(arrays: list[np.ndarray], function: RowFunction) -> list[np.ndarray]:
    outputs, _ = function.forward(arrays, False)
    return outputs


def _run_backward(
    arrays: list[np.ndarray], function: RowFunction, argnums: Sequence[int]
) -> list[np.ndarray]:
    n_inputs = len(arrays) - len(function.outputs)
    cotangents = _conjugate_arrays(arrays[n_inputs:])
    return _conjugate_arrays(function.backward(arrays[:n_inputs], cotangents, argnums))


def _conjugate_arrays(arrays: Sequence[Tensor]) -> list[Tensor]:
    """Convert between JAX's complex gradients and those of a `RowFunction`, their conjugates."""
    return [array.conj() for array in arrays]


def _raise_first_order_only(*_args: object, **_kwargs: object) -> NoReturn:
    raise qp.exceptions.QuantumFunctionError(FIRST_ORDER_ONLY_MESSAGE)


def _create_primitive(
    name: str,
    infer_types: Callable[..., list[ShapedArray]],
    run: Callable[..., list[np.ndarray]],
) -> Primitive:
    """Create a primitive that runs NumPy code, through a callback under `jit`.

    Args:
        name: The primitive's name.
        infer_types: The abstract evaluation rule.
        run: Takes a list of NumPy arrays and the primitive's parameters, and returns the results.
    """

    def run_on_host(*arrays: jax.Array, **params: Any) -> list[np.ndarray]:
        results = run([np.asarray(array) for array in arrays], **params)
        result_types = infer_types(*arrays, **params)
        return [
            result.astype(result_type.dtype, copy=False)
            for result, result_type in zip(results, result_types, strict=True)
        ]

    def run_eagerly(*arrays: jax.Array, **params: Any) -> list[jax.Array]:
        return [jnp.asarray(result) for result in run_on_host(*arrays, **params)]

    def run_in_callback(*arrays: jax.Array, **params: Any) -> list[jax.Array]:
        result_types = infer_types(*arrays, **params)
        return jax.pure_callback(partial(run_on_host, **params), result_types, *arrays)

    lower_to_callback = mlir.lower_fun(run_in_callback)
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(infer_types)
    primitive.def_impl(run_eagerly)
    mlir.register_lowering(primitive, lower_to_callback)
    if run is not _raise_first_order_only:
        mlir.register_lowering(primitive, partial(_lower_on_cpu, lower_to_callback), platform="cpu")
    return primitive


def _lower_on_cpu(
    lower_to_callback: Callable[..., Any],
    context: mlir.LoweringRuleContext,
    *operands: Any,
    **params: Any,
) -> Any:
    """Lower to the FFI handler if the function supports it, and otherwise `lower_to_callback`."""
    function = params["function"]
    if not hasattr(function, "import_xla_backend"):
        return lower_to_callback(context, *operands, **params)

    argnums = params.get("argnums")  # Only the backward primitive has them.
    n_inputs = len(context.avals_in)
    if argnums is not None:
        n_inputs -= len(function.outputs)
    n_rows = max(aval.shape[0] for aval in context.avals_in)
    placeholder_inputs = [
        np.broadcast_to(np.zeros((), aval.dtype), aval.shape)
        for aval in context.avals_in[:n_inputs]
    ]
    xla = function.import_xla_backend()
    if xla is None or not xla.can_use_handler(function, placeholder_inputs, n_rows):
        return lower_to_callback(context, *operands, **params)

    def call_handler(*arrays: jax.Array) -> list[jax.Array]:
        calls = xla.HandlerCalls(function, arrays[:n_inputs], n_rows)
        if argnums is None:
            results = calls.forward()
        else:
            cotangents = _conjugate_arrays(arrays[n_inputs:])
            results = _conjugate_arrays(calls.backward(cotangents, argnums))
        return [
            result.astype(aval.dtype)
            for result, aval in zip(results, context.avals_out, strict=True)
        ]

    with jax.enable_x64(True):
        return mlir.lower_fun(call_handler)(context, *operands)


def _compute_jvp(
    inputs: Sequence[jax.Array], tangents: Sequence[Tensor], *, function: RowFunction
) -> tuple[list[jax.Array], list[jax.Array]]:
    argnums = tuple(i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    nonzero_tangents = [tangents[argnum] for argnum in argnums]
    outputs = _forward_p.bind(*inputs, function=function)
    return outputs, _tangent_p.bind(*inputs, *nonzero_tangents, function=function, argnums=argnums)


def _transpose_tangent_map(
    cotangents: Iterable[Tensor], *arrays: jax.Array, function: RowFunction, argnums: Sequence[int]
) -> list[jax.Array | None]:
    inputs = arrays[: -len(argnums)]
    cotangents = map(ad.instantiate_zeros, cotangents)
    gradients = _backward_p.bind(*inputs, *cotangents, function=function, argnums=argnums)
    return [None] * len(inputs) + list(gradients)


def _batch_forward(
    inputs: Sequence[jax.Array], axes: MappedAxes, *, function: RowFunction
) -> tuple[list[jax.Array], list[int]]:
    outputs = vmap_forward(jnp, partial(_forward_p.bind, function=function), inputs, axes)
    return outputs, [0] * len(outputs)


def _batch_backward(
    arrays: Sequence[jax.Array], axes: MappedAxes, *, function: RowFunction, argnums: Sequence[int]
) -> tuple[list[jax.Array], list[int]]:
    backward = partial(_backward_p.bind, function=function, argnums=argnums)
    gradients = vmap_backward(jnp, backward, arrays, axes, len(function.outputs), argnums)
    return gradients, [0] * len(gradients)


_forward_p = _create_primitive("symreg_forward", _infer_output_types, _run_forward)
ad.primitive_jvps[_forward_p] = _compute_jvp
batching.primitive_batchers[_forward_p] = _batch_forward

# The linear map from input tangents to output tangents. Reverse mode only transposes it.
_tangent_p = _create_primitive("symreg_tangent", _infer_output_types, _raise_first_order_only)
ad.primitive_transposes[_tangent_p] = _transpose_tangent_map
ad.primitive_jvps[_tangent_p] = _raise_first_order_only
batching.primitive_batchers[_tangent_p] = _raise_first_order_only
mlir.register_lowering(_tangent_p, _raise_first_order_only)

_backward_p = _create_primitive("symreg_backward", _infer_gradient_types, _run_backward)
ad.primitive_jvps[_backward_p] = _raise_first_order_only
batching.primitive_batchers[_backward_p] = _batch_backward
