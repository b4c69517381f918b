"""The classical head of a model: an affine map from a circuit's outputs to decisions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize

from .._core.types import ValueAndGradient
from ..circuits import Outputs
from . import losses

type AffineParameters = tuple[Any, Any]
"""A scale and an offset: two numbers, or arrays for `outputs @ scale + offset`."""

_MAX_ASINH_SCALE = 50  # Only a diverging run reaches this, shortly before it would overflow.
_EXPECTATION_GAIN = 4.0
_INITIAL_DIAGONAL = 0.1


@dataclass(frozen=True)
class Head:
    """Maps outputs `(n_samples, n_outputs)` to decisions, and these to a loss.

    A head is immutable. Its methods take its trained parameters as the flat array `params`.

    Attributes:
        loss_name: `"cross_entropy"`, `"squared_error"` or `"linear"`.
        is_trained: If false, the decision is the output itself.
        has_offset: If false, the offset stays 0, as a symmetry that flips the label requires.
        n_decisions: The number of decisions for each sample.
    """

    loss_name: str
    is_trained: bool = True
    has_offset: bool = True
    n_decisions: int = 1

    @cached_property
    def loss_function(self) -> losses.Loss:
        """The function for `loss_name`. In cross-entropy, trained decisions are logits."""
        if self.loss_name == "linear":
            return losses.compute_linear_loss
        if self.loss_name != "cross_entropy":
            return losses.compute_squared_error
        if self.n_decisions > 1:
            return losses.compute_softmax_cross_entropy
        if self.is_trained:
            return losses.compute_logistic_cross_entropy
        return losses.compute_born_cross_entropy

    @property
    def n_parameters(self) -> int:
        """The number of trained parameters."""
        raise NotImplementedError

    def create_parameters(self, affine: AffineParameters | None = None) -> np.ndarray:
        """Return the parameters for the scale and offset in `affine`, or else the initial ones."""
        raise NotImplementedError

    def get_affine_parameters(self, params: np.ndarray) -> AffineParameters:
        """Return the scale and the offset."""
        raise NotImplementedError

    def compute_decisions(self, params: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Map `outputs` to decisions of shape `(n_samples,)` or `(n_samples, n_decisions)`."""
        raise NotImplementedError

    def pull_back(
        self,
        params: np.ndarray,
        outputs: np.ndarray,
        cotangent: np.ndarray,
        params_gradient: np.ndarray,
    ) -> np.ndarray:
        """Backpropagate through the head, and return the gradient with respect to `outputs`.

        Args:
            params: The head's parameters.
            outputs: The circuit's outputs.
            cotangent: The gradient with respect to the decisions.
            params_gradient: The gradient with respect to `params` is added to this array.
        """
        raise NotImplementedError

    def calibrate(
        self,
        params: np.ndarray,
        outputs: np.ndarray,
        targets: np.ndarray,
        sample_weights: np.ndarray | None,
    ) -> np.ndarray:
        """Return the parameters that minimise the loss plus a small ridge term, at fixed outputs.

        Args:
            params: The head's current parameters.
            outputs: The circuit's outputs.
            targets: The target of each sample.
            sample_weights: A factor on the loss of each sample, or None.
        """
        raise NotImplementedError

    def compute_ridge_gradient(self, params: np.ndarray) -> np.ndarray:
        """Return the gradient of the ridge penalty on `params`, or 0 if this head has none."""
        return np.zeros_like(params)

    def has_diverged(self, params: np.ndarray) -> bool:
        """Return whether `params` is about to overflow."""
        return False

    def differentiate_loss(
        self,
        params: np.ndarray,
        outputs: np.ndarray,
        targets: np.ndarray,
        sample_weights: np.ndarray | None,
        params_gradient: np.ndarray,
    ) -> ValueAndGradient:
        """Return the mean loss, and its gradient with respect to `outputs`.

        Args:
            params: The head's parameters.
            outputs: The circuit's outputs.
            targets: The target of each sample.
            sample_weights: A factor on the loss of each sample, or None.
            params_gradient: The gradient with respect to `params` is added to this array.
        """
        if self.is_trained:
            decisions = self.compute_decisions(params, outputs)
        else:
            decisions = outputs[:, 0]
        loss, cotangent = losses.compute_mean_loss(
            self.loss_function, decisions, targets, sample_weights
        )
        return loss, self.pull_back(params, outputs, cotangent, params_gradient)


@dataclass(frozen=True)
class ScalarHead(Head):
    """The decision `scale * output + offset`, for a circuit with one output.

    Its parameters are `asinh(scale)` and the offset. Outputs are often small, so a useful scale is
    near 50. Under `asinh`, the learning rate of the circuit's weights is enough to reach that.
    """

    @property
    def n_parameters(self) -> int:
        if not self.is_trained:
            return 0
        if self.has_offset:
            return 2
        return 1

    def create_parameters(self, affine: AffineParameters | None = None) -> np.ndarray:
        scale = 1.0
        offset = 0.0
        if affine is not None and self.is_trained:
            scale, offset = affine
        if not self.has_offset:
            offset = 0.0
        return np.array([math.asinh(scale), offset])

    def get_affine_parameters(self, params: np.ndarray) -> AffineParameters:
        return math.sinh(params[0]), float(params[1])

    def compute_decisions(self, params: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        scale, offset = self.get_affine_parameters(params)
        return scale * outputs[:, 0] + offset

    def pull_back(
        self,
        params: np.ndarray,
        outputs: np.ndarray,
        cotangent: np.ndarray,
        params_gradient: np.ndarray,
    ) -> np.ndarray:
        if not self.is_trained:
            return cotangent[:, None]
        asinh_scale = float(params[0])
        params_gradient[0] += math.cosh(asinh_scale) * cotangent.dot(outputs[:, 0])
        if self.has_offset:
            params_gradient[1] += cotangent.sum()
        return math.sinh(asinh_scale) * cotangent[:, None]

    def calibrate(
        self,
        params: np.ndarray,
        outputs: np.ndarray,
        targets: np.ndarray,
        sample_weights: np.ndarray | None,
    ) -> np.ndarray:
        center = 0.0
        if self.has_offset:
            center = outputs.mean()
        std = np.sqrt(np.mean((outputs - center) ** 2))
        if not std > 1e-12:
            std = np.inf  # Constant outputs get the scale 0.
        standardized_outputs = (outputs[:, 0] - center) / std
        ridge_strength = 0.01 / len(targets)

        def evaluate_objective(affine: np.ndarray) -> tuple[float, list[float]]:
            scale, offset = affine
            decisions = scale * standardized_outputs + offset
            loss, cotangent = losses.compute_mean_loss(
                self.loss_function, decisions, targets, sample_weights
            )
            scale_gradient = cotangent @ standardized_outputs + ridge_strength * scale
            offset_gradient = 0.0
            if self.has_offset:
                offset_gradient = cotangent.sum()
            return loss + ridge_strength * scale**2 / 2, [scale_gradient, offset_gradient]

        result = minimize(evaluate_objective, np.zeros(2), jac=True, method="BFGS")
        standardized_scale, standardized_offset = result.x
        scale = standardized_scale / std
        offset = standardized_offset - standardized_scale * center / std
        return self.create_parameters((scale, offset))

    def has_diverged(self, params: np.ndarray) -> bool:
        return not abs(params[0]) < _MAX_ASINH_SCALE


@dataclass(frozen=True, kw_only=True)
class LinearHead(Head):
    """The decisions `outputs @ scale + offset`, for a circuit with several outputs.

    Its parameters are the scale and the offset in a basis where the outputs vary by about 1, so
    that one learning rate suits them and the circuit. Probabilities sum to 1 and need no offset.

    Attributes:
        outputs: The number and kind of the circuit's outputs.
        max_gain: A limit on the factor between the parameters and the scale of probabilities. With
            hundreds of outcomes, the unlimited factor makes each step too noisy.
    """

    outputs: Outputs
    max_gain: float | None = None

    @property
    def n_parameters(self) -> int:
        return (self.outputs.size + self._trains_offset) * self.n_decisions

    @cached_property
    def _trains_offset(self) -> bool:
        return self.has_offset and not self.outputs.sum_to_one

    @cached_property
    def _gain(self) -> float:
        """The factor from the parameters to the scale."""
        if not self.outputs.sum_to_one:
            return _EXPECTATION_GAIN
        gain = 2.0 * self.outputs.size
        if self.max_gain is not None:
            gain = min(gain, self.max_gain)
        if self.loss_name == "cross_entropy":
            return gain
        return gain / 4

    @cached_property
    def _mean_gain(self) -> float:
        """The factor on the parameters' mean, which for probabilities acts as the offset."""
        if self.outputs.sum_to_one:
            return math.sqrt(self.outputs.size)
        return self._gain

    @cached_property
    def _mean_correction(self) -> np.ndarray:
        output_count = self.outputs.size
        return np.full(output_count, (self._mean_gain - self._gain) / output_count)

    def _apply_gain(self, matrix: np.ndarray) -> np.ndarray:
        """Map parameters to a scale. The map is symmetric, so it also pulls back a gradient."""
        return self._gain * matrix + self._mean_correction.dot(matrix)

    def create_parameters(self, affine: AffineParameters | None = None) -> np.ndarray:
        if affine is None:
            row_count = self.n_parameters // self.n_decisions
            return _INITIAL_DIAGONAL * np.eye(row_count, self.n_decisions).ravel()
        scale, offset = affine
        scale = np.reshape(scale, (-1, self.n_decisions))
        offset = np.ravel(offset)
        if self.outputs.sum_to_one:
            scale = scale + offset
        mean = scale.mean(axis=0)
        params = (scale - mean) / self._gain + mean / self._mean_gain
        if self._trains_offset:
            return np.append(params, offset)
        return params.ravel()

    def get_affine_parameters(self, params: np.ndarray) -> AffineParameters:
        if self.n_decisions != 1:
            params = params.reshape(-1, self.n_decisions)
        if self._trains_offset:
            return self._apply_gain(params[:-1]), params[-1].copy()
        return self._apply_gain(params), np.zeros(params.shape[1:])[()]

    def compute_decisions(self, params: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        scale, offset = self.get_affine_parameters(params)
        return outputs.dot(scale) + offset

    def pull_back(
        self,
        params: np.ndarray,
        outputs: np.ndarray,
        cotangent: np.ndarray,
        params_gradient: np.ndarray,
    ) -> np.ndarray:
        cotangent = cotangent.reshape(len(outputs), -1)
        scale_gradient = self._apply_gain(outputs.T.dot(cotangent)).ravel()
        params_gradient[: scale_gradient.size] += scale_gradient
        if self._trains_offset:
            params_gradient[scale_gradient.size :] += cotangent.sum(axis=0)
        scale, _ = self.get_affine_parameters(params)
        return cotangent.dot(scale.reshape(-1, self.n_decisions).T)

    def compute_ridge_gradient(self, params: np.ndarray) -> np.ndarray:
        """Return the gradient of half the variance of the scale over the outcomes, for `params`.

        It is summed over the decisions, and is 0 unless the outputs are probabilities.
        """
        if not self.outputs.sum_to_one:
            return super().compute_ridge_gradient(params)
        matrix = params.reshape(-1, self.n_decisions)
        centered_matrix = matrix - matrix.mean(axis=0)
        return centered_matrix.ravel() * (self._gain**2 / self.outputs.size)

    def calibrate(
        self,
        params: np.ndarray,
        outputs: np.ndarray,
        targets: np.ndarray,
        sample_weights: np.ndarray | None,
    ) -> np.ndarray:
        def evaluate_objective(new_params: np.ndarray) -> ValueAndGradient:
            displacement = new_params - params  # The ridge term is centred on the trained values.
            gradient = displacement / len(targets)
            ridge_term = gradient.dot(displacement) / 2
            loss, _ = self.differentiate_loss(
                new_params, outputs, targets, sample_weights, gradient
            )
            return ridge_term + loss, gradient

        result = minimize(
            evaluate_objective, params, jac=True, method="L-BFGS-B", options={"maxiter": 40}
        )
        return result.x
