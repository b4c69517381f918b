"""Type aliases that many modules share, including short names for PennyLane's types."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from pennylane.devices import Device
from pennylane.measurements import MeasurementProcess as Measurement
from pennylane.operation import Operator
from pennylane.tape import QuantumScript as Tape
from pennylane.typing import TensorLike as Tensor

__all__ = ["Device", "Measurement", "Operator", "Tape", "Tensor"]

type DeviceLike = Device | str | None
"""A PennyLane device or its name. None selects a default."""

type DiffMethod = str | Callable[..., Any] | None
"""The `diff_method` of a QNode: a name or a gradient transform."""

type QuantumFunction = Callable[..., Any]
"""A QNode, or a function that queues gates."""

type Arguments = Mapping[str, Any]
"""Values for a quantum function's arguments, by name."""

type Columns = dict[str, np.ndarray]
"""All samples of each data argument, by name. The first axis indexes the samples."""

type TransformResult = tuple[Sequence[Tape], Callable[[Sequence[Any]], Any]]
"""What a PennyLane transform returns: tapes, and the function that combines their results."""

type RandomState = int | np.random.Generator | np.random.RandomState | None
"""A seed or a random number generator."""

type WireOrder = Sequence[Hashable]
"""Wire labels, of which the first is the most significant bit."""

type Pullback = Callable[[np.ndarray], np.ndarray]
"""Maps the gradient of a loss with respect to some outputs to that with respect to the weights."""

type Linearization = tuple[np.ndarray, Pullback]
"""The outputs of a function, and its pullback at the same weights."""

type ArrayPair = tuple[np.ndarray, np.ndarray]

type ValueAndGradient = tuple[float, np.ndarray]
"""A value and its gradient."""

type ShotStatistics = tuple[float, float, float]
"""An observable's maximum single-shot variance, and the centre and radius of its value range."""
