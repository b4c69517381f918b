"""Random rotations, which give any set of images a rotation symmetry."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import rotate

from .._core.samples import find_spatial_axes
from .._core.validation import REAL_KINDS, validate_array

_MIN_COLOUR_IMAGE_SIDE = 16


def rotate_images(images: ArrayLike, *, seed: int | None = 0) -> np.ndarray:
    """Rotate each image about its centre by an independent, uniformly distributed angle.

    Pixels are interpolated linearly, and those that enter from outside the frame are 0.

    Args:
        images: Shape `(n_images, height, width)`, with any 1, 3 or 4 channels first or last.
        seed: Seed of the angles.

    Returns:
        The rotated images as floats, in the same shape and units.

    Examples:
        >>> from sklearn.datasets import load_digits
        >>> rotate_images(load_digits().images).shape
        (1797, 8, 8)
    """
    images = validate_array(images, "images", kinds=REAL_KINDS)
    has_channel_axis = images.ndim == 3 and images.shape[2] in (3, 4)
    if has_channel_axis and min(images.shape[:2]) >= _MIN_COLOUR_IMAGE_SIDE:
        raise ValueError(
            f"`images` has shape {images.shape}, which may be one colour image. Pass "
            "`images[None]` if it is, or `images[..., None]` if it is a stack of grey images."
        )
    axes = find_spatial_axes(images.shape[1:])
    if len(axes) != 2:
        raise ValueError(
            f"`images` has shape {images.shape}. Pass (n_images, height, width), with any 1, 3 or "
            "4 channels first or last."
        )
    angles = np.random.default_rng(seed).uniform(0, 360, len(images))
    rotated_images = np.empty(images.shape)
    for image, angle, output in zip(images, angles, rotated_images, strict=True):
        rotate(
            image.astype(float),
            angle,
            axes=axes,
            reshape=False,
            output=output,
            order=1,
            mode="grid-constant",
        )
    return rotated_images
