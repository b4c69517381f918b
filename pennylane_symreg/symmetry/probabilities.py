"""Recognise outputs that are probabilities, which a map that flips the label must not negate."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pennylane as qp
from scipy.special import expit

from .._core.tensors import detach_to_numpy
from .._core.types import Tensor
from .interception import intercept_qnodes, record_call

NEGATED_PROBABILITIES_MESSAGE = (
    "A map that flips the label negates the output, but the circuit returns probabilities. Twirl "
    "the function that returns logits or `qp.expval`, and convert its result to probabilities."
)

_TORCH_PROBABILITY_FUNCTIONS = {"sigmoid", "special_expit", "softmax"}
_TORCH_LOG_PROBABILITY_FUNCTIONS = {"log_sigmoid", "log_softmax"}
_TOLERANCE = 1e-6


class ProbabilityLog:
    """The probabilities that arise inside one call of a function or a module.

    They are the results of `qp.probs` and of PyTorch's sigmoid and softmax, and (1 + z) / 2 and the
    sigmoid of each `qp.expval` z.
    """

    def __init__(self) -> None:
        # The logged arrays, by their source and shape.
        self._arrays: dict[tuple[object, ...], list[np.ndarray]] = defaultdict(list)

    @contextmanager
    def collect_values(self) -> Iterator[None]:
        """Log the probabilities for the duration of the context."""
        with ExitStack() as stack:
            stack.enter_context(intercept_qnodes(self._call_qnode))
            if "torch" in sys.modules:
                from .torch_calls import TorchCallObserver  # PyTorch is optional.

                stack.enter_context(TorchCallObserver(self._log_torch_call))
            yield

    def contains_output(self, output: Tensor) -> bool:
        """Return whether `output` is a distribution, or a logged probability or its complement."""
        if qp.math.is_abstract(output):
            return False
        values = detach_to_numpy(output)
        if values.dtype.kind != "f":
            return False
        if (values < 0).any():  # They may be log-probabilities.
            values = np.exp(np.minimum(values, 1))
        if _is_distribution(values):
            return True
        if np.isclose(values, values.round(), rtol=0, atol=_TOLERANCE).all():
            return False  # An expectation value of 1 equals its own probability.
        for probabilities in self._iterate_columns(values.size):
            for candidate in (probabilities, 1 - probabilities):
                if np.allclose(values.ravel(), candidate, rtol=0, atol=_TOLERANCE):
                    return True
        return False

    def _iterate_columns(self, length: int) -> Iterator[np.ndarray]:
        """Yield each logged array, or column of one, that has `length` entries."""
        for arrays in self._arrays.values():
            stacked = np.array(arrays)  # A loop over the samples logs one array for each.
            for array in [*arrays, stacked]:
                if array.size == length:
                    yield array.ravel()
                elif array.ndim > 0 and array.size == length * array.shape[-1]:
                    yield from array.reshape(length, -1).T

    def _log_values(self, source: object, values: np.ndarray) -> None:
        self._arrays[source, values.shape].append(values.copy())

    def _call_qnode(self, qnode: qp.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        measurements = record_call(qnode, args, kwargs).measurements
        result = qnode(*args, **kwargs)
        leaves, _ = qp.pytrees.flatten(result)
        for index, (measurement, leaf) in enumerate(zip(measurements, leaves, strict=False)):
            if qp.math.is_abstract(leaf):
                continue
            if isinstance(measurement, qp.measurements.ProbabilityMP):
                self._log_values(("probs", index), detach_to_numpy(leaf))
            elif isinstance(measurement, qp.measurements.ExpectationMP):
                expectations = detach_to_numpy(leaf).real
                self._log_values(("outcome", index), np.asarray((1 + expectations) / 2))
                self._log_values(("expit", index), np.asarray(expit(expectations)))
        return result

    def _log_torch_call(self, name: str, arguments: list[Any], result: Tensor) -> None:
        if name in _TORCH_PROBABILITY_FUNCTIONS:
            self._log_values(name, detach_to_numpy(result))
        elif name in _TORCH_LOG_PROBABILITY_FUNCTIONS:
            self._log_values(name, np.asarray(np.exp(detach_to_numpy(result))))


def _is_distribution(values: np.ndarray) -> bool:
    """Return whether non-negative `values` sum to 1 along some axis."""
    axes = [axis for axis, length in enumerate(values.shape) if length > 1]
    return any(np.allclose(values.sum(axis), 1) for axis in axes)
