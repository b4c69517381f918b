"""The Fréchet distance between two sets of images, on pixels or on Inception features."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.samples import convert_to_image_stack, move_channels_last
from .._core.validation import REAL_KINDS, validate_array, validate_choice

DISTANCE_NAMES = {"pixels": "Pixel Fréchet distance", "inception": "FID (Inception v3)"}
"""The display name of the distance for each value of `features`. The two are not comparable."""

_INCEPTION_MODEL = "hf-hub:timm/inception_v3.tv_in1k"
_INCEPTION_BATCH_SIZE = 16


def frechet_distance(images: ArrayLike, reference: ArrayLike, *, features: str = "pixels") -> float:
    r"""Compute the Fréchet distance between Gaussians fitted to two sets of images.

    $$\lVert \mu_1 - \mu_2 \rVert^2 + \mathrm{tr}(C_1 + C_2 - 2 (C_1 C_2)^{1/2})$$

    As in FID, no outer root is taken, and the covariances $C$ are the unbiased ones. They may be
    singular. The value is biased upwards on few images, so compare sets of equal sizes. For `n`
    images of `d` features it takes $O(n d \min(n, d))$ time.

    Args:
        images: At least two images, along the first axis.
        reference: At least two images with the same number of pixels, in the same units.
        features: `"pixels"`, or `"inception"` for FID (see `inception_features`).

    Examples:
        >>> images = np.random.default_rng(0).random((50, 2, 2))
        >>> round(frechet_distance(images, images + 0.5), 6)  # 4 pixels, each 0.5 away
        1.0
    """
    validate_choice(features, "features", DISTANCE_NAMES)
    images = _validate_image_set(images, "images")
    reference = _validate_image_set(reference, "reference")
    if images.shape[1:] != reference.shape[1:]:
        images = move_channels_last(images, "images")
        reference = move_channels_last(reference, "reference")
    if features == "inception":
        images = inception_features(images)
        reference = inception_features(reference)
    image_features = images.reshape(len(images), -1)
    reference_features = reference.reshape(len(reference), -1)
    if image_features.shape[1] != reference_features.shape[1]:
        raise ValueError(
            f"`images` have {image_features.shape[1]} pixels each, but `reference` has "
            f"{reference_features.shape[1]}. Resize one set."
        )
    return _compute_gaussian_distance(image_features, reference_features)


def _validate_image_set(images: ArrayLike, name: str) -> np.ndarray:
    array: np.ndarray = validate_array(images, name)
    if array.ndim < 2 or len(array) < 2:
        raise ValueError(
            f"`{name}` has shape {array.shape}, so its covariance is undefined. "
            "Pass at least two images, along the first axis."
        )
    return array


def _compute_gaussian_distance(samples_1: np.ndarray, samples_2: np.ndarray) -> float:
    factor_1 = _compute_covariance_factor(samples_1)
    factor_2 = _compute_covariance_factor(samples_2)
    # The singular values of R1 R2^T are the square roots of the eigenvalues of C1 C2. A matrix
    # square root would lose half of the digits for a singular covariance, as of a constant pixel.
    trace_of_root = np.linalg.norm(factor_1 @ factor_2.T, "nuc")
    covariance_term = np.sum(factor_1**2) + np.sum(factor_2**2) - 2 * trace_of_root
    mean_term = np.sum((samples_1.mean(axis=0) - samples_2.mean(axis=0)) ** 2)
    return float(mean_term + max(covariance_term, 0.0))


def _compute_covariance_factor(samples: np.ndarray) -> np.ndarray:
    """Return a matrix R of at most `min(samples.shape)` rows, such that R^T R is the covariance."""
    centered = samples - samples.mean(axis=0)
    return np.linalg.qr(centered, mode="r") / np.sqrt(len(samples) - 1)


def inception_features(images: ArrayLike) -> np.ndarray:
    """Return the 2,048 pooled features of Inception v3 for each image.

    Images are resized bilinearly to 299 by 299. The weights are torchvision's
    (`timm/inception_v3.tv_in1k`), and the first call downloads them from Hugging Face. FID from
    them is not comparable with FID from the original TensorFlow weights.

    Args:
        images: Values from 0 to 1, with shape `(n, height, width)`, or with 3 colour channels
            before the height or after the width.

    Returns:
        An array of shape `(n, 2048)`.

    Examples:
        >>> inception_features(np.zeros((2, 8, 8))).shape  # doctest: +SKIP
        (2, 2048)
    """
    images = _convert_to_rgb(images)
    network = _load_inception_network()
    import torch

    config = network.pretrained_cfg
    channel_means = torch.tensor(config["mean"])[:, None, None]
    channel_stds = torch.tensor(config["std"])[:, None, None]
    input_size = tuple(config["input_size"][1:])
    features = []
    with torch.inference_mode():
        channels_first = torch.tensor(images, dtype=torch.float32).permute(0, 3, 1, 2)
        for batch in channels_first.split(_INCEPTION_BATCH_SIZE):
            resized = torch.nn.functional.interpolate(batch, size=input_size, mode="bilinear")
            features.append(network((resized - channel_means) / channel_stds).numpy())
    return np.concatenate(features, dtype=float)


def _convert_to_rgb(images: ArrayLike) -> np.ndarray:
    array = convert_to_image_stack(validate_array(images, "images", kinds=REAL_KINDS), "images")
    if array.min() < 0 or array.max() > 1:
        raise ValueError(
            f"Inception needs pixels from 0 to 1, but `images` range from {array.min():g} to "
            f"{array.max():g}. Divide them by the value of white."
        )
    return np.broadcast_to(array, (*array.shape[:3], 3))


@cache
def _load_inception_network() -> Any:
    try:
        import timm
    except ImportError as error:
        raise ImportError(
            "FID needs timm and PyTorch. Install this package's `inception` extra, "
            "or use `features='pixels'`."
        ) from error
    return timm.create_model(_INCEPTION_MODEL, pretrained=True, num_classes=0).eval()
