import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import sqrtm

from pennylane_symreg.qgan import frechet, frechet_distance, inception_features


def draw_samples(mean, covariance, seed):
    """Return samples whose sample mean and covariance are exactly `mean` and `covariance`."""
    n_samples = 40
    samples = np.random.default_rng(seed).normal(size=(n_samples, len(mean)))
    orthonormal, _ = np.linalg.qr(samples - samples.mean(axis=0))
    whitened = orthonormal * np.sqrt(n_samples - 1)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return mean + whitened * np.sqrt(eigenvalues) @ eigenvectors.T


def test_diagonal_gaussians_with_constant_pixels():
    images = draw_samples([0, 0, 1, 0], np.diag([1, 4, 0, 0]), seed=0)
    reference = draw_samples([3, 4, 1, 0], np.diag([9, 1, 16, 0]), seed=1)

    # The squared differences are 25 for the means, and 4 + 1 + 16 for the standard deviations.
    assert frechet_distance(images, reference) == pytest.approx(46, abs=1e-11)


def test_non_commuting_covariances():
    images = draw_samples([0, 0], np.array([[2, 1], [1, 1.0]]), seed=0)
    reference = draw_samples([0, 0], np.array([[1, -1], [-1, 5.0]]), seed=1)
    # For a 2x2 matrix M, tr sqrt(M) = sqrt(tr M + 2 sqrt(det M)). Here tr M = 5 and det M = 4.
    expected = 3 + 6 - 2 * np.sqrt(5 + 2 * 2)

    assert frechet_distance(images, reference) == pytest.approx(expected, abs=1e-11)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(n_pixels=st.integers(2, 9), seed=st.integers(0, 2**32))
def test_distance_matches_matrix_square_root_formula(n_pixels, seed):
    rng = np.random.default_rng(seed)
    images = rng.random((30, n_pixels)) @ rng.normal(size=(n_pixels, n_pixels))
    reference = rng.random((50, n_pixels)) @ rng.normal(size=(n_pixels, n_pixels))
    C1 = np.cov(images.T)
    C2 = np.cov(reference.T)
    mean_term = np.sum((images.mean(axis=0) - reference.mean(axis=0)) ** 2)
    expected = mean_term + np.trace(C1 + C2 - 2 * sqrtm(C1 @ C2).real)

    assert frechet_distance(images, reference) == pytest.approx(expected, abs=1e-6)


def test_integer_images_with_singular_covariance():
    images = np.random.default_rng(0).integers(0, 200, (5, 30, 30), dtype=np.uint8)
    reordered_flat_images = images[::-1].reshape(5, -1).tolist()

    assert 0 <= frechet_distance(images, reordered_flat_images) < 1e-7
    assert frechet_distance(images, images + 2) == pytest.approx(900 * 4)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.ones((1, 4)), {}, "at least two images"),
        (np.ones((3, 5)), {}, "5 pixels each"),
        (np.full((3, 4), np.nan), {}, "NaN"),
        (np.ones((3, 4)), {"features": "vgg"}, "'pixels', 'inception'"),
        (np.ones((3, 4)), {"features": "inception"}, "Reshape"),
        (np.full((3, 2, 2), 16), {"features": "inception"}, "from 0 to 1"),
    ],
)
def test_invalid_input_raises(images, options, message):
    with pytest.raises(ValueError, match=message):
        frechet_distance(images, np.ones((3, 4)), **options)


def test_missing_timm_raises_import_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)

    with pytest.raises(ImportError, match="`inception` extra"):
        inception_features(np.zeros((2, 8, 8)))


@pytest.mark.parametrize("channel_shape", [(), (3,)])
def test_network_receives_resized_standardized_images(monkeypatch, channel_shape):
    pytest.importorskip("torch")
    mean = np.array([0.1, 0.2, 0.3])
    std = np.array([0.5, 0.25, 2.0])

    class ChannelMeanNetwork(SimpleNamespace):
        def __call__(self, batch):
            assert batch.shape[1:] == (3, 16, 16)
            return batch.mean((2, 3))

    config = {"mean": mean.tolist(), "std": std.tolist(), "input_size": (3, 16, 16)}
    network = ChannelMeanNetwork(pretrained_cfg=config)
    monkeypatch.setattr(frechet, "_load_inception_network", lambda: network)
    images = np.random.default_rng(0).random((20, 4, 8, *channel_shape))

    expected = (images.mean(axis=(1, 2)).reshape(20, -1) - mean) / std
    np.testing.assert_allclose(inception_features(images), expected, atol=1e-5)
