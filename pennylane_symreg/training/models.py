"""The differentiable models that a fit trains: a compiled program, or a circuit on a device."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .._core.arrays import split_range
from .._core.types import Linearization
from ..circuits import Encoding
from ..hardware import Estimate, Route
from ..hardware.execution import STATE_VECTOR_ENGINE, BackendIdentity, Engine
from ..simulator import Program, encode_samples

MAX_CACHED_AMPLITUDES = 2**24
_CHUNK_AMPLITUDES = 2**18


class LazyStates:
    """Samples whose states are too large to cache, and so are encoded whenever they are indexed."""

    def __init__(self, encoding: Encoding, features: np.ndarray) -> None:
        self._encoding = encoding
        self._features = features

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        return encode_samples(self._encoding, self._features[index])


class LazyInputs(Protocol):
    """Samples that are encoded on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: slice | np.ndarray) -> Any: ...


type Inputs = np.ndarray | LazyInputs
"""Samples after all the computation that does not depend on the weights, such as encoding."""


class Model(Protocol):
    """A differentiable map from flat weights and inputs to outputs `(n_samples, n_outputs)`."""

    shots: int | None = None

    def __call__(self, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Return the outputs for `inputs` at `weights`."""

    def linearize(self, weights: np.ndarray, inputs: Inputs) -> Linearization:
        """Return the outputs for `inputs`, and their pullback to `weights`."""

    def estimate(self, weights: np.ndarray, inputs: Inputs, matrix: np.ndarray) -> Estimate:
        """Return the outputs for `inputs` times `matrix`, and their standard errors from shots."""
        values = self(weights, inputs) @ matrix
        return Estimate(values, np.zeros_like(values))

    def describe_backend(self, weights: np.ndarray, inputs: Inputs) -> BackendIdentity:
        """Identify the backend by its circuit for the first of `inputs`. None if it is exact."""
        return None


class SimulatorModel(Model):
    """A compiled program on a built-in engine, with no QNode or autograd. Its inputs are states.

    Args:
        program: The gates after the encoding. Its angles are the flat weights.
        diagonals: The diagonal of the one observable, or a column for each of several. With None,
            the outputs are the complex states themselves.
        engine: The engine that runs the program.
        is_current: For a traced circuit, returns whether the user's code still gives this program.
    """

    def __init__(
        self,
        program: Program,
        diagonals: np.ndarray | None,
        engine: Engine = STATE_VECTOR_ENGINE,
        is_current: Callable[[], bool] = lambda: True,
    ) -> None:
        self.program = program
        self.diagonals = diagonals
        self.engine = engine
        self.is_current = is_current

    @cached_property
    def _returns_all_probabilities(self) -> bool:
        """Whether `diagonals` is the identity, whose product would dominate a wide circuit."""
        diagonals = self.diagonals
        if diagonals is None or diagonals.shape != (len(diagonals),) * 2:
            return False
        return np.array_equal(diagonals, np.eye(len(diagonals)))

    def __call__(self, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
        n_wires = self.program.n_wires
        if self.diagonals is None or self.diagonals.ndim > 1:
            chunks = split_range(len(inputs), _CHUNK_AMPLITUDES >> n_wires)
            chunk_outputs = [self.linearize(weights, inputs[chunk])[0] for chunk in chunks]
            return np.concatenate(chunk_outputs)
        if isinstance(inputs, LazyStates):
            chunks = split_range(len(inputs), MAX_CACHED_AMPLITUDES >> (n_wires + 2))
            return np.concatenate([self(weights, inputs[chunk]) for chunk in chunks])
        expectations = self.program.compute_expectations(weights, inputs[:], self.diagonals)
        return expectations[:, None]

    def linearize(self, weights: np.ndarray, inputs: Inputs) -> Linearization:
        diagonals = self.diagonals
        if diagonals is not None and diagonals.ndim == 1:  # The kernel then stores no state.
            values, pull_back_values = self.program.linearize(weights, inputs[:], diagonals)
            return values[:, None], lambda cotangent: pull_back_values(cotangent[:, 0])

        states = self.program.forward(weights, inputs[:])
        if diagonals is None:
            return states, lambda cotangent: self.program.vjp(weights, states, cotangent)

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            if not self._returns_all_probabilities:
                cotangent = cotangent.dot(diagonals.T)
            return self.program.vjp(weights, states, states * (2 * cotangent))

        probabilities = np.square(states.real) + np.square(states.imag)
        if self._returns_all_probabilities:
            return probabilities, pull_back
        return probabilities.dot(diagonals), pull_back


class DeviceModel(Model):
    """A circuit on any PennyLane device. Its inputs are the preprocessed samples."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self.shots = route.shots

    def __call__(self, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
        outputs = self._route(inputs, weights)
        return np.asarray(outputs, dtype=float).reshape(len(inputs), -1)

    def linearize(self, weights: np.ndarray, inputs: Inputs) -> Linearization:
        values, pull_back_values = self._route.linearize(inputs[:], weights)

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            return pull_back_values(cotangent.reshape(values.shape))

        return values.reshape(len(inputs), -1), pull_back

    def estimate(self, weights: np.ndarray, inputs: Inputs, matrix: np.ndarray) -> Estimate:
        return self._route.estimate(inputs[:], weights, matrix)

    def describe_backend(self, weights: np.ndarray, inputs: Inputs) -> BackendIdentity:
        return self._route.describe_backend(inputs[:1], weights)
