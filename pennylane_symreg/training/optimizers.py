"""Update rules, as pure functions of the parameters, the gradient and the optimiser's state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._core.storage import storable
from .._core.types import Linearization
from .._core.validation import validate_choice, validate_float
from ..simulator.kernels.jit import kernel

type OptimizerState = tuple[np.ndarray, ...]
"""Nesterov's velocity, Adam's two moments, or nothing. Each has the shape of the parameters."""

_STATE_ARRAY_COUNTS = {"gd": 0, "nesterov": 1, "adam": 2, "spsa": 0}
_ADAM_BETA2 = 0.999
_ADAM_EPSILON = 1e-8
_SPSA_STREAM = 2


@storable("Optimizer")
@dataclass(frozen=True)
class Optimizer:
    """Gradient descent, Nesterov momentum, Adam, or the update rule of SPSA.

    No schedule depends on the length of a run, so a longer run passes through the states of a
    shorter one.

    Attributes:
        name: `"gd"`, `"nesterov"`, `"adam"` or `"spsa"`. SPSA is gradient descent whose learning
            rate decays as `(1 + step / 100) ** -0.602`. The caller supplies its two-point gradient.
        learning_rate: The learning rate at step 0.
        momentum: Nesterov's momentum, or Adam's beta1.
        half_life: If not None, the learning rate is divided by `1 + step / half_life`.

    Examples:
        >>> import numpy as np
        >>> optimizer = Optimizer("gd", 0.25)
        >>> x = np.array([1.0])
        >>> optimizer.update(x, 2 * x, optimizer.create_state(x), 0)[0]
        array([0.5])
    """

    name: str = "adam"
    learning_rate: float = 0.05
    momentum: float = 0.9
    half_life: float | None = None

    def __post_init__(self) -> None:
        validate_choice(self.name, "optimizer", _STATE_ARRAY_COUNTS)
        learning_rate = validate_float(self.learning_rate, "learning_rate", positive=True)
        object.__setattr__(self, "learning_rate", learning_rate)

    def create_state(self, params: np.ndarray) -> OptimizerState:
        """Return the optimiser's state before the first step."""
        return (np.zeros_like(params),) * _STATE_ARRAY_COUNTS[self.name]

    def compute_lookahead(self, params: np.ndarray, state: OptimizerState) -> np.ndarray:
        """Return the point at which to evaluate the gradient.

        Nesterov momentum shifts `params` by the velocity in `state`. The other rules return the
        array `params` itself.
        """
        if self.name == "nesterov":
            return params - self.momentum * state[0]
        return params

    def update(
        self, params: np.ndarray, gradient: np.ndarray, state: OptimizerState, step: int
    ) -> tuple[np.ndarray, OptimizerState]:
        """Return the next parameters and the next state, without modifying the arguments.

        Args:
            params: The current parameters.
            gradient: The gradient at the point from `compute_lookahead`.
            state: The optimiser's current state.
            step: The index of this step, from 0.
        """
        learning_rate = self.learning_rate
        if self.half_life is not None:
            learning_rate /= 1 + step / self.half_life
        if self.name == "adam":
            return self._update_with_adam(params, gradient, state, step, learning_rate)
        if self.name == "nesterov":
            velocity = self.momentum * state[0] + learning_rate * gradient
            return params - velocity, (velocity,)
        if self.name == "spsa":
            learning_rate /= (1 + step / 100) ** 0.602
        return params - learning_rate * gradient, ()

    def _update_with_adam(
        self,
        params: np.ndarray,
        gradient: np.ndarray,
        state: OptimizerState,
        step: int,
        learning_rate: float,
    ) -> tuple[np.ndarray, OptimizerState]:
        # The moments are stored as decayed sums rather than means. Their constant factors and the
        # bias corrections then fold into two scalars, which saves passes over the arrays.
        first_moments, second_moments = state
        mean_factor = (1 - self.momentum) / (1 - self.momentum ** (step + 1))
        rms_factor = math.sqrt((1 - _ADAM_BETA2) / (1 - _ADAM_BETA2 ** (step + 1)))
        results = np.empty((3, params.size))
        _compute_adam_update(
            params.ravel(),
            gradient.ravel(),
            first_moments.ravel(),
            second_moments.ravel(),
            self.momentum,
            learning_rate * mean_factor / rms_factor,
            _ADAM_EPSILON / rms_factor,
            results,
        )
        results = results.reshape(3, *params.shape)
        return results[0], (results[1], results[2])


@kernel
def _compute_adam_update(
    params: np.ndarray,
    gradient: np.ndarray,
    first_moments: np.ndarray,
    second_moments: np.ndarray,
    momentum: float,
    learning_rate: float,
    epsilon: float,
    results: np.ndarray,
) -> None:
    """Write the next `params`, `first_moments` and `second_moments` to the rows of `results`.

    NumPy needs ten calls for this, which take a tenth of a small circuit's training step.
    """
    # The order of these statements decides which multiply-adds are fused, and so the last bit.
    for i in range(len(params)):
        first_moment = momentum * first_moments[i] + gradient[i]
        results[1, i] = first_moment
        second_moment = _ADAM_BETA2 * second_moments[i] + gradient[i] * gradient[i]
        results[2, i] = second_moment
        direction = first_moment / (math.sqrt(second_moment) + epsilon)
        results[0, i] = params[i] - learning_rate * direction


def linearize_by_spsa(
    function: Callable[[np.ndarray], np.ndarray], weights: np.ndarray, seed: int, step: int
) -> Linearization:
    """Estimate the value and the pullback of `function` from two calls, for any number of weights.

    Args:
        function: Maps weights to outputs.
        weights: The point of the estimate. If it has several axes, the first axis of both it and
            the outputs indexes independent circuits, and each gets a separate finite difference.
        seed: Seeds the direction of the perturbation, together with `step`.
        step: The training step. The perturbation shrinks as it grows.
    """
    rng = np.random.default_rng([seed, _SPSA_STREAM, step])
    direction = rng.choice([-1.0, 1.0], weights.shape)
    perturbation_size = 0.2 / (step + 1) ** 0.101
    plus_outputs = function(weights + perturbation_size * direction)
    minus_outputs = function(weights - perturbation_size * direction)
    directional_derivative = (plus_outputs - minus_outputs) / (2 * perturbation_size)

    def pull_back(cotangent: np.ndarray) -> np.ndarray:
        products = cotangent * directional_derivative
        if weights.ndim > 1:
            return products.sum(axis=(1, 2), keepdims=True) * direction
        return products.sum() * direction

    return (plus_outputs + minus_outputs) / 2, pull_back
