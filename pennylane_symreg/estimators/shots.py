"""Estimate the number of shots that a fitted model needs."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..training.preprocessing.targets import RegressionEncoder, TargetEncoder

_MAX_SHOTS = 10**12

type VarianceFunction = Callable[[np.ndarray], np.ndarray]
"""Given a matrix, returns the single-shot variance of a model's outputs times that matrix."""


class DecisionNoise(NamedTuple):
    """The shot noise of one model, whose decisions are `outputs @ scale` plus an offset."""

    compute_variance: VarianceFunction
    scale: np.ndarray


def count_required_shots(
    target_encoder: TargetEncoder,
    decisions: np.ndarray,
    noises: Sequence[DecisionNoise],
    tolerance: float,
) -> int:
    """Return the minimum number of shots at which the effect of shot noise is within `tolerance`.

    Args:
        target_encoder: The fitted encoder of the classes or the regression targets.
        decisions: The exact decisions of all models, with one row for each sample.
        noises: The shot noise of each model.
        tolerance: The expected fraction of predicted classes that may change, or the R^2 that each
            regression target may lose.
    """
    variances = np.hstack([noise.compute_variance(noise.scale) for noise in noises])
    if isinstance(target_encoder, RegressionEncoder):
        single_shot_r2_losses = variances.mean(axis=0) / target_encoder.std**2
        return max(1, ceil(np.max(single_shot_r2_losses) / tolerance))

    margins = np.abs(decisions)
    if (
        target_encoder.n_total_decisions > 1
    ):  # The margin from the predicted class to each other class counts.
        predicted_classes = decisions.argmax(axis=1)[:, None]
        margins = np.take_along_axis(decisions, predicted_classes, 1) - decisions
        np.put_along_axis(margins, predicted_classes, np.inf, 1)
        variances = variances + np.take_along_axis(variances, predicted_classes, 1)
        if not target_encoder.is_split:  # The decisions share their shots, and so are correlated.
            (noise,) = noises
            for class_index in np.unique(predicted_classes):
                is_predicted = predicted_classes[:, 0] == class_index
                margin_scale = noise.scale - noise.scale[:, [class_index]]
                variances[is_predicted] = noise.compute_variance(margin_scale)[is_predicted]
    z_scores = margins / np.sqrt(variances + np.finfo(float).tiny)

    def is_within_tolerance(shots: int) -> bool:
        change_probabilities = 1 - np.prod(ndtr(z_scores * np.sqrt(shots)), axis=1)
        return bool(change_probabilities.mean() <= tolerance)

    return 1 + bisect_left(range(1, _MAX_SHOTS), True, key=is_within_tolerance)
