"""Map training data, and the circuits' probabilities, to pixel values from 0 to 1.

In the kernels, `probs` has shape `(n_patches, n_outcomes, n_images)`, and
`pixel_indices[patch, outcome]` is the pixel that an outcome generates, or -1 for an unused outcome.
Images and their cotangents have shape `(n_images, n_pixels)`.
"""

import math

import numpy as np

from .._core.samples import FloatView
from .._core.types import ArrayPair
from .._core.validation import validate_choice
from ..simulator.kernels.jit import kernel

PixelRange = tuple[float | np.ndarray, float | np.ndarray]
"""The values of black and white: two numbers for images, or one pair per column for a table."""

# A smaller probability is the square of a rounding error, which normalisation would amplify.
_MIN_PROBABILITY = 1e-24

_MIN_SQUARE_IMAGE_PIXELS = 16


def normalize_pixels(images: np.ndarray, pixel_range: PixelRange) -> FloatView:
    """Return `images` flattened, and scaled so that `pixel_range` maps to the range 0 to 1."""
    black, white = pixel_range
    scale = np.where(white > black, white - black, 1)
    return FloatView(images, black, scale, flat=True)


def _are_flat_images(samples: np.ndarray, column_min: np.ndarray, column_max: np.ndarray) -> bool:
    """Return whether two-dimensional `samples` are flattened images rather than tabular data.

    Pixels share one range. The samples count as images if they have the size of a square image and
    at least half of the columns span half of the total range, or if they are integers and all
    columns do.
    """
    total_range = column_max.max() - min(column_min.min(), 0)
    spans_half_range = column_max - column_min >= total_range / 2
    n_columns = len(column_min)
    square_sizes = [n_channels * math.isqrt(n_columns // n_channels) ** 2 for n_channels in (1, 3)]
    is_square_image = n_columns >= _MIN_SQUARE_IMAGE_PIXELS and n_columns in square_sizes
    if is_square_image and spans_half_range.mean() >= 0.5:
        return True
    if not spans_half_range.all():
        return False
    return not any((chunk % 1).any() for chunk in FloatView(samples).iterate_chunks())


def fit_pixel_range(images: np.ndarray, preprocess: str | None) -> PixelRange:
    """Return the values of black and white in `images`, per column for tabular data.

    With `preprocess=None`, validate that the values already lie in the range 0 to 1.
    """
    minimum = float(images.min())
    maximum = float(images.max())
    if validate_choice(preprocess, "preprocess", ("auto", None)) is None:
        if minimum < 0 or maximum > 1:
            raise ValueError(
                "With `preprocess=None` pixels must lie from 0 to 1, but `images` range from "
                f"{minimum:g} to {maximum:g}. Scale them, or pass `preprocess='auto'`."
            )
        return 0.0, 1.0
    if minimum == maximum:
        raise ValueError(
            f"Every pixel of `images` is {maximum:g}. Pass images that are not constant."
        )
    if images.ndim == 2:
        column_min = images.min(axis=0).astype(float)
        column_max = images.max(axis=0).astype(float)
        if not _are_flat_images(images, column_min, column_max):
            return column_min, column_max
    return min(minimum, 0.0), maximum


def extend_pixel_range(pixel_range: PixelRange, images: np.ndarray) -> PixelRange:
    """Return the smallest range that contains `pixel_range` and the values of `images`."""
    black, white = pixel_range
    if np.ndim(black) == 0:
        return min(float(black), float(images.min())), max(float(white), float(images.max()))
    return np.minimum(black, images.min(axis=0)), np.maximum(white, images.max(axis=0))


@kernel
def divide_by_max(probs: np.ndarray, pixel_indices: np.ndarray, n_pixels: int) -> ArrayPair:
    """Divide the `probs` of each patch by their maximum over the outcomes that generate a pixel.

    A patch whose post-selection never succeeds is black.

    Returns:
        The images, and each patch's most probable outcome, shape `(n_patches, n_images)`.
    """
    n_patches, n_outcomes, n_images = probs.shape
    images = np.zeros((n_images, n_pixels))
    argmax = np.zeros((n_patches, n_images), np.int64)
    for patch in range(n_patches):
        for image in range(n_images):
            max_outcome = 0
            for outcome in range(n_outcomes):
                is_used = pixel_indices[patch, outcome] >= 0
                if is_used and probs[patch, outcome, image] > probs[patch, max_outcome, image]:
                    max_outcome = outcome
            argmax[patch, image] = max_outcome
            max_prob = probs[patch, max_outcome, image]
            if max_prob < _MIN_PROBABILITY:
                continue
            for outcome in range(n_outcomes):
                pixel = pixel_indices[patch, outcome]
                if pixel >= 0:
                    images[image, pixel] = probs[patch, outcome, image] / max_prob
    return images, argmax


@kernel
def divide_by_max_vjp(
    probs: np.ndarray, pixel_indices: np.ndarray, argmax: np.ndarray, cotangent: np.ndarray
) -> ArrayPair:
    """Return the gradient with respect to `probs`, and an empty one for the absent scales.

    Args:
        probs: The input of `divide_by_max`.
        pixel_indices: The pixel of each outcome.
        argmax: The second result of `divide_by_max`.
        cotangent: The cotangent of the images.
    """
    n_patches, n_outcomes, n_images = probs.shape
    gradient = np.zeros(probs.shape)
    for patch in range(n_patches):
        for image in range(n_images):
            max_outcome = argmax[patch, image]
            max_prob = probs[patch, max_outcome, image]
            if max_prob < _MIN_PROBABILITY:
                continue
            for outcome in range(n_outcomes):
                pixel = pixel_indices[patch, outcome]
                if pixel >= 0 and outcome != max_outcome:
                    derivative = cotangent[image, pixel] / max_prob
                    gradient[patch, outcome, image] = derivative
                    gradient[patch, max_outcome, image] -= (
                        derivative * probs[patch, outcome, image] / max_prob
                    )
    return gradient, np.empty(0)


@kernel
def scale_and_saturate(
    probs: np.ndarray, pixel_indices: np.ndarray, scales: np.ndarray
) -> ArrayPair:
    """Compute each pixel as `x / sqrt(1 + x**2)`, where x is its probability times its scale.

    Args:
        probs: The probabilities of the outcomes.
        pixel_indices: The pixel of each outcome.
        scales: Shape `(n_pixels,)`.

    Returns:
        The images, and each pixel's derivative in its probability, in the shape of `probs`.
    """
    n_patches, n_outcomes, n_images = probs.shape
    images = np.empty((n_images, len(scales)))
    derivatives = np.zeros(probs.shape)
    for patch in range(n_patches):
        for outcome in range(n_outcomes):
            pixel = pixel_indices[patch, outcome]
            if pixel < 0:
                continue
            for image in range(n_images):
                scale = scales[pixel]
                x = scale * probs[patch, outcome, image]
                inverse_root = 1 / math.sqrt(1 + x * x)
                images[image, pixel] = x * inverse_root
                derivatives[patch, outcome, image] = scale * inverse_root**3
    return images, derivatives


@kernel
def scale_and_saturate_vjp(
    probs: np.ndarray, pixel_indices: np.ndarray, derivatives: np.ndarray, cotangent: np.ndarray
) -> ArrayPair:
    """Return the gradients with respect to `probs` and to the logarithms of the scales.

    Args:
        probs: The input of `scale_and_saturate`.
        pixel_indices: The pixel of each outcome.
        derivatives: The second result of `scale_and_saturate`.
        cotangent: The cotangent of the images.
    """
    n_patches, n_outcomes, n_images = probs.shape
    probs_gradient = np.zeros(probs.shape)
    log_scales_gradient = np.zeros(cotangent.shape[1])
    for patch in range(n_patches):
        for outcome in range(n_outcomes):
            pixel = pixel_indices[patch, outcome]
            if pixel < 0:
                continue
            for image in range(n_images):
                prob_gradient = cotangent[image, pixel] * derivatives[patch, outcome, image]
                probs_gradient[patch, outcome, image] = prob_gradient
                log_scales_gradient[pixel] += prob_gradient * probs[patch, outcome, image]
    return probs_gradient, log_scales_gradient
