import numpy as np
import pytest

from pennylane_symreg.datasets import rotate_images


def test_rotation_preserves_radius_with_uniform_angles():
    rows, columns = np.mgrid[-10:11, -10:11]
    gaussian = np.exp(-((rows - 6) ** 2 + columns**2) / 4)
    rotated_images = rotate_images(np.repeat([gaussian], 400, axis=0), seed=1)

    coordinates = rows + 1j * columns
    centroids = (rotated_images * coordinates).sum(axis=(1, 2)) / rotated_images.sum(axis=(1, 2))
    np.testing.assert_allclose(abs(centroids), 6, atol=0.05)
    angle_counts, _ = np.histogram(np.angle(centroids), bins=8, range=(-np.pi, np.pi))
    assert angle_counts.min() > 30


def test_channels_last_matches_channels_first():
    images = np.random.default_rng(0).integers(256, size=(5, 3, 8, 8), dtype=np.uint8)
    channels_last = rotate_images(np.moveaxis(images, 1, -1))
    np.testing.assert_allclose(np.moveaxis(channels_last, -1, 1), rotate_images(images))
    np.testing.assert_allclose(channels_last[..., 0], rotate_images(images[:, 0]))


def test_single_colour_image_requires_explicit_axis():
    image = np.ones((20, 30, 3))
    with pytest.raises(ValueError, match="one colour image"):
        rotate_images(image)
    assert rotate_images(image[None]).shape == (1, 20, 30, 3)
    assert rotate_images(image[..., None]).shape == (20, 30, 3, 1)
