"""What a model stores of a user's circuit: its argument names, shapes and number of outputs."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pennylane as qp

from ..._core.arrays import convert_to_numpy
from ..._core.storage import storable
from ..._core.types import QuantumFunction, Tensor
from ..._core.validation import check_gate_count, validate_integer
from .arguments import Weights, split_weights
from .circuit import CapturedCircuit
from .outputs import CircuitOutputs

type Shape = int | Sequence[int]

N_STORED_SAMPLES = 3


@storable("CircuitSignature", {"samples": "rows"})
@dataclass(frozen=True)
class CircuitSignature:
    """What a model knows of a user's circuit. The circuit itself is code, and is never stored."""

    data_name: str = field(compare=False)  # The argument that takes a sample.
    shapes: dict[str, tuple[int, ...]]  # The shape of each argument that takes weights.
    # A few training samples. Synthetic ones could be invalid, as for `qp.BasisState`.
    samples: np.ndarray = field(repr=False, compare=False)
    outputs: tuple[int, bool] = (1, False)  # Their number, and whether they sum to 1.

    encoding: ClassVar[None] = None
    """The circuit gets its samples unchanged."""

    def __post_init__(self) -> None:
        check_gate_count(self.n_weights, "Pass smaller `weight_shapes`.")

    @property
    def n_weights(self) -> int:
        """The length of the flat weights."""
        return sum(math.prod(shape) for shape in self.shapes.values())

    @cached_property
    def generic_weights(self) -> np.ndarray:
        """Fixed flat weights. At special ones, such as zeros, different circuits would agree."""
        return 0.55 + 0.45 * np.cos(np.arange(1, self.n_weights + 1) ** 1.5)

    def split_weights(self, flat_weights: Tensor) -> dict[str, Any]:
        """Return `flat_weights`, which may be traced, by argument name."""
        return split_weights(flat_weights, self.shapes)

    def flatten_weights(self, weights: Weights) -> np.ndarray:
        """Return `weights` as one vector. An array stands for all the weights."""
        if isinstance(weights, Mapping):
            arrays = [convert_to_numpy(weights[name]) for name in self.shapes]
            return np.concatenate([np.ravel(array) for array in arrays])
        return np.ravel(convert_to_numpy(weights))

    def capture_circuit(self, circuit: QuantumFunction, samples: np.ndarray) -> CapturedCircuit:
        """Bind `circuit`, which has this signature, to its prepared `samples`."""
        weights = self.split_weights(self.generic_weights)
        return CapturedCircuit(circuit, {self.data_name: samples}, weights)


def infer_signature(
    circuit: QuantumFunction | None,
    weight_shapes: Shape | Mapping[str, Shape] | None,
    samples: np.ndarray,
) -> CircuitSignature:
    """Tell the data argument of a circuit from its weight arguments, and count its outputs.

    Args:
        circuit: The estimator's `circuit`.
        weight_shapes: The estimator's `weight_shapes`.
        samples: Prepared training samples.
    """
    if not callable(circuit) or weight_shapes is None:
        raise ValueError(
            "A model of your own circuit needs a QNode as `circuit`, and the shapes of its weight "
            "arguments, as in `weight_shapes={'weights': (2, 3)}`. Pass both."
        )
    body = circuit
    if isinstance(circuit, qp.QNode):
        body = circuit.func
    parameters = inspect.signature(body).parameters
    if not isinstance(weight_shapes, Mapping):
        weight_shapes = dict.fromkeys(list(parameters)[1:2], weight_shapes)
    shapes = {}
    for name, shape in weight_shapes.items():
        lengths = np.ravel(shape).tolist()
        shapes[name] = tuple(validate_integer(length, "weight_shapes") for length in lengths)

    other_parameters = [parameter for name, parameter in parameters.items() if name not in shapes]
    data_parameters = [
        parameter
        for parameter in other_parameters
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    ]
    if not data_parameters:
        data_parameters = other_parameters[:1]
    if not shapes or len(data_parameters) != 1:
        raise ValueError(
            f"The circuit's arguments are {list(parameters)}, and `weight_shapes` names "
            f"{list(shapes)}. Name every argument that is trained, leave one for the data, and "
            "give the rest defaults."
        )

    stored_samples = samples[:N_STORED_SAMPLES].copy()
    signature = CircuitSignature(data_parameters[0].name, shapes, stored_samples)
    outputs = CircuitOutputs(signature.capture_circuit(circuit, stored_samples))
    return replace(signature, outputs=(outputs.size, outputs.sum_to_one))
