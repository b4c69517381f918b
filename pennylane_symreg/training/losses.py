"""Loss functions. Each returns the loss of every sample, and its gradient for the decisions.

Class targets are the signs +1 and -1. With several decisions, a sample has +1 for its class.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, softmax

from .._core.types import ArrayPair, ValueAndGradient

type Loss = Callable[[np.ndarray, np.ndarray], ArrayPair]
"""Maps decisions and targets to losses `(n_samples,)` and gradients in the decisions' shape."""

LOSS_NAMES = ("cross_entropy", "squared_error", "linear")

# A finite number of shots can estimate a probability as exactly 0.
_MIN_PROBABILITY = 1e-3


def compute_linear_loss(decisions: np.ndarray, signs: np.ndarray) -> ArrayPair:
    """Return `1 - signs * decisions`, the cost in Eq. 15 of the symmetry paper."""
    return 1 - signs * decisions, -signs


def compute_squared_error(decisions: np.ndarray, targets: np.ndarray) -> ArrayPair:
    """Return `(decisions - targets)**2`, averaged over a sample's decisions if it has several."""
    errors = decisions - targets
    if errors.ndim == 1:
        return errors * errors, 2 * errors
    return np.square(errors).mean(axis=1), errors * (2 / errors.shape[1])


def compute_logistic_cross_entropy(decisions: np.ndarray, signs: np.ndarray) -> ArrayPair:
    """Return `log(1 + exp(-signs * decisions))`, the cross-entropy of binary logits."""
    negated_signs = -signs
    negated_margins = negated_signs * decisions
    return np.logaddexp(0, negated_margins), expit(negated_margins) * negated_signs


def compute_softmax_cross_entropy(decisions: np.ndarray, signs: np.ndarray) -> ArrayPair:
    """Return `-log(softmax(decisions))` at the class where `signs` is +1."""
    logits = decisions - decisions.max(axis=1, keepdims=True)
    is_true_class = signs > 0
    exponentials = np.exp(logits)
    normalizers = exponentials.sum(axis=1)
    sample_losses = np.log(normalizers) - logits[is_true_class]
    gradients = exponentials / normalizers[:, None] - is_true_class
    return sample_losses, gradients


def compute_born_cross_entropy(decisions: np.ndarray, signs: np.ndarray) -> ArrayPair:
    """Return `-log((1 + signs * decisions) / 2)`, the cross-entropy of a label measured on a wire.

    Below a probability of 0.001 the logarithm continues along its tangent, so the loss is finite.
    """
    probabilities = 0.5 + 0.5 * signs * decisions
    clipped_probabilities = np.maximum(probabilities, _MIN_PROBABILITY)
    sample_losses = 1 - np.log(clipped_probabilities) - probabilities / clipped_probabilities
    gradients = -0.5 * signs / clipped_probabilities
    return sample_losses, gradients


def compute_mean_loss(
    loss: Loss,
    decisions: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray | None = None,
) -> ValueAndGradient:
    """Return the mean loss of the samples, and its gradient with respect to `decisions`.

    Args:
        loss: The loss function.
        decisions: Shape `(n_samples,)` or `(n_samples, n_decisions)`.
        targets: The same shape as `decisions`.
        sample_weights: A factor on the loss of each sample. They are not normalised.
    """
    sample_losses, gradients = loss(decisions, targets)
    sample_count = len(sample_losses)
    if sample_weights is None:
        return sample_losses.sum() / sample_count, gradients / sample_count
    coefficients = sample_weights / sample_count
    return coefficients.dot(sample_losses), (gradients.T * coefficients).T


def compute_probabilities(loss: Loss, decisions: np.ndarray) -> np.ndarray:
    """Return probabilities `(n_samples, n_classes)` from `decisions` trained on `loss`."""
    if loss is compute_softmax_cross_entropy:
        return softmax(decisions, axis=1)
    if decisions.ndim == 1:
        decisions = np.stack([-decisions, decisions], axis=1)
    if loss is compute_logistic_cross_entropy:
        probabilities = expit(decisions)
    else:
        probabilities = 0.5 + 0.5 * decisions
    probabilities = np.clip(probabilities, np.finfo(float).tiny, 1)
    return probabilities / probabilities.sum(axis=1, keepdims=True)
