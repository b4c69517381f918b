"""Match what a user passes, also for a `TorchLayer`, to a circuit's data and weight arguments."""

import inspect
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Protocol

import numpy as np
import pennylane as qp
from autograd.tracer import getval

from ..._core.types import Arguments, Tensor
from ..._core.validation import REAL_KINDS, validate_array

type Weights = Tensor | Mapping[str, Tensor]
"""One array, or one for each trained argument."""


class TorchLayer(Protocol):
    """The attributes of a `qp.qnn.TorchLayer` that this package reads."""

    qnode: qp.QNode
    input_arg: str
    qnode_weights: dict[str, Tensor]


def get_torch_layer(circuit: Any) -> TorchLayer | None:
    """Return `circuit` if it is a `TorchLayer`, and otherwise None."""
    if hasattr(circuit, "qnode_weights"):
        return circuit
    return None


def is_distribution(value: object) -> bool:
    """Return whether `value` is a `scipy.stats` distribution, or nested lists of them."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel()[:1].tolist()
    if isinstance(value, list | tuple):
        return bool(value) and is_distribution(value[0])
    return hasattr(type(value), "rvs") or hasattr(type(value), "icdf")


def name_data(circuit: object, data: Any) -> dict[str, Any]:
    """Return the samples or distributions in `data`, keyed by argument name of `circuit`."""
    if data is None:
        return {}
    layer = get_torch_layer(circuit)
    if layer is not None:
        if not isinstance(data, Mapping):
            data = {layer.input_arg: data}
        return {name: _flatten_layer_inputs(inputs) for name, inputs in data.items()}
    if not isinstance(data, Mapping):
        raise ValueError(
            "`data` must map each data argument of the circuit to all of its rows, "
            "as in `data={'x': X}`."
        )
    return dict(data)


def _flatten_layer_inputs(inputs: Tensor) -> Tensor:
    """Flatten all axes but the last, which holds one sample of a `TorchLayer`."""
    if is_distribution(inputs):
        return inputs
    if not hasattr(inputs, "reshape"):
        inputs = validate_array(inputs, "data", kinds=REAL_KINDS)
    if inputs.ndim == 0:
        return inputs
    return inputs.reshape(-1, inputs.shape[-1])


def find_tensor_examples(data: Arguments, layer: TorchLayer | None) -> dict[str, Tensor]:
    """Return an empty tensor for each `data` argument that the circuit or `layer` takes as one."""
    examples = {name: X.new_empty(0) for name, X in data.items() if hasattr(X, "new_empty")}
    if layer is None or not data:
        return examples
    example = examples.get(layer.input_arg)
    if example is None or not example.is_floating_point():
        first_weights = next(iter(layer.qnode_weights.values()))
        example = first_weights.new_empty(0).cpu().double()
    return {layer.input_arg: example}


def check_argument_names(signature: inspect.Signature, names: Sequence[str]) -> None:
    """Raise unless `names` are distinct arguments of `signature`, with all required ones."""
    for name in names:
        if names.count(name) > 1:
            raise ValueError(
                f"{name!r} is in more than one of `data`, `weights` and `settings`. "
                "Name each argument once."
            )
    parameters = signature.parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for name in names:
            if name not in signature.parameters:
                raise ValueError(
                    f"The circuit has no argument {name!r}. "
                    f"Use the names in its signature: {', '.join(signature.parameters)}."
                )
    for parameter in parameters:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic and parameter.name not in names:
            raise ValueError(
                f"The circuit's argument {parameter.name!r} has no default and was not named. "
                "Put it in `data`, `weights` or `settings`."
            )


def convert_list_to_array(value: Any) -> Any:
    """Convert nested lists of plain numbers to an array, and return any other `value` unchanged."""
    if not isinstance(value, list | tuple):
        return value
    leaves, _ = qp.pytrees.flatten(value)
    if not all(isinstance(leaf, Real) for leaf in leaves):
        return value
    try:
        return np.array(value, dtype=float)
    except ValueError:  # Ragged lists stay lists.
        return value


def is_empty_weight(weights: Any) -> bool:
    """Return whether an entry of the weights holds no number, as an unused bias may."""
    return weights is None or 0 in getattr(weights, "shape", ())


def split_weights(flat_weights: Tensor, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """Split `flat_weights`, which may be traced, into one array for each entry of `shapes`."""
    weights = {}
    start = 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        weights[name] = flat_weights[start:stop].reshape(shape)
        start = stop
    return weights


def bind_weights(
    shapes: Arguments, signature_order: Sequence[str], args: Sequence[Any], kwargs: Arguments
) -> dict[str, Any]:
    """Return the weights of a call by name.

    Positional weights may follow the order of `shapes` or that of the circuit's signature.

    Args:
        shapes: The result of `get_nested_shape` for the example of each weight argument.
        signature_order: The names of all the circuit's arguments.
        args: The positional arguments of the call.
        kwargs: Its keyword arguments.
    """
    names = tuple(shapes)
    if kwargs.keys() - shapes.keys() or len(args) + len(kwargs) != len(names):
        raise TypeError(
            f"The penalty got {len(args)} arguments by position and {list(kwargs)} by name. "
            f"Pass the weights and nothing else: {', '.join(names)}."
        )
    ranks = {name: index for index, name in enumerate(signature_order)}
    names_by_signature = tuple(sorted(names, key=lambda name: ranks.get(name, len(ranks))))
    positional_orders = dict.fromkeys(
        tuple(name for name in order if name not in kwargs) for order in (names, names_by_signature)
    )
    bindings = [{**dict(zip(order, args, strict=True)), **kwargs} for order in positional_orders]
    matches = [weights for weights in bindings if _find_wrong_shape(weights, shapes) is None]
    if len(matches) > 1:
        raise TypeError(
            f"`weights` has the order {names}, but the circuit's arguments have the order "
            f"{names_by_signature}. Pass the weights by name, or make the orders agree."
        )
    if not matches:
        name = str(_find_wrong_shape(bindings[0], shapes))
        raise ValueError(
            f"`{name}` has shape {get_nested_shape(bindings[0][name])}, but the example in "
            f"`weights` has shape {shapes[name]}. Pass one set of weights of that shape at each "
            "call."
        )
    return {name: convert_list_to_array(value) for name, value in matches[0].items()}


def _find_wrong_shape(weights: Arguments, shapes: Arguments) -> str | None:
    for name, value in weights.items():
        if get_nested_shape(value) != shapes[name]:
            return name
    return None


def get_nested_shape(value: Any) -> Any:
    """Return the shape of an array or a rectangular list, or the shapes in another container."""
    value = getval(value)
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {key: get_nested_shape(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return tuple(qp.math.shape(value))
    shapes = [get_nested_shape(item) for item in value]
    if shapes and isinstance(shapes[0], tuple) and shapes.count(shapes[0]) == len(shapes):
        return len(shapes), *shapes[0]
    return shapes
