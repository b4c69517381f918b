"""The named encodings, which map a sample to a quantum state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pennylane as qp

from .._core.arrays import convert_to_numpy
from .._core.storage import storable
from .._core.tensors import detach_to_numpy, is_traced
from .._core.types import Tensor
from .._core.validation import (
    MAX_WIRES,
    normalize_rows,
    validate_array,
    validate_choice,
    validate_integer,
)
from .ansatz import Ansatz, Gate

ENCODINGS = ("amplitude", "angle", "dense_angle", "tree")


@storable("Encoding")
@dataclass(frozen=True)
class Encoding:
    """A named encoding on n wires. Calling it with a sample or a batch queues its gates.

    | Name | Features | State |
    |---|---|---|
    | `"amplitude"` | 2^n | The sample, scaled to unit norm |
    | `"angle"` | n | RY(x[j]) on wire j |
    | `"dense_angle"` | 2n | RY(x[j]), then RZ(x[n + j]), on wire j |
    | `"tree"` | 3 per pair | RY on one wire; on the next, one RY for each value of the first |
    """

    name: str
    n_wires: int

    def __post_init__(self) -> None:
        validate_choice(self.name, "encoding", ENCODINGS)
        n_wires = validate_integer(self.n_wires, "n_wires", limit=MAX_WIRES)
        object.__setattr__(self, "n_wires", n_wires)

    @property
    def takes_amplitudes(self) -> bool:
        """Whether the features are the amplitudes of the state. Otherwise they are angles."""
        return self.name == "amplitude"

    @property
    def n_constant_features(self) -> int:
        """The number of features that are constant for tabular data, to preserve sign and norm."""
        return int(self.takes_amplitudes)

    @cached_property
    def ansatz(self) -> Ansatz:
        """The gates of an angle encoding, with the features as their weights."""
        assert not self.takes_amplitudes
        wires = range(self.n_wires)
        if self.name == "tree":
            gates = [gate for wire in wires for gate in _build_tree_gates(wire)]
        else:
            gates = [Gate("RY", (wire,), wire) for wire in wires]
        if self.name == "dense_angle":
            gates += [Gate("RZ", (wire,), self.n_wires + wire) for wire in wires]
        return Ansatz(tuple(gates), self.n_wires)

    @property
    def n_features(self) -> int:
        """The length of one sample."""
        if self.takes_amplitudes:
            return 2**self.n_wires
        return self.ansatz.n_weights

    def validate_features(self, x: Tensor) -> np.ndarray:
        """Return the sample or batch `x` in double precision, with amplitudes normalised."""
        x = convert_to_numpy(x)
        dtype: type = float
        if self.takes_amplitudes and np.iscomplexobj(x):
            dtype = complex
        features: np.ndarray = validate_array(x, "X", dtype=dtype)
        self._check_shape(features.shape)
        if self.takes_amplitudes:
            return normalize_rows(features)
        return features

    def __call__(self, x: Tensor) -> None:
        """Queue the gates for the sample or batch `x`."""
        if isinstance(x, list | tuple) and any(map(is_traced, x)):
            x = qp.math.stack(x)
        is_traced_input = is_traced(x)
        if qp.math.is_abstract(x):
            self._check_shape(x.shape)
        elif is_traced_input:  # `x` itself is queued, so that gradients reach it.
            self.validate_features(detach_to_numpy(x))
        else:
            x = self.validate_features(x)
        if self.takes_amplitudes:
            qp.StatePrep(x, range(self.n_wires), normalize=is_traced_input)
        else:
            self.ansatz.queue(x)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) not in (1, 2) or shape[-1] != self.n_features:
            raise ValueError(
                f"The data has shape {shape}, but {self.name} encoding on {self.n_wires} wires "
                f"takes rows of {self.n_features} features. Resize or pad the samples, "
                "or change `n_wires`."
            )


def _build_tree_gates(wire: int) -> list[Gate]:
    """Return the tree encoding's gates that target `wire`. A pair of wires has three features."""
    first_feature = wire // 2 * 3
    if wire % 2 == 0:
        return [Gate("RY", (wire,), first_feature)]
    control = wire - 1
    flip_control = Gate("PauliX", (control,))
    rotation_if_zero = Gate("CRY", (control, wire), first_feature + 1)
    rotation_if_one = Gate("CRY", (control, wire), first_feature + 2)
    return [flip_control, rotation_if_zero, flip_control, rotation_if_one]
