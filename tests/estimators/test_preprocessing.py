"""The preprocessing maps any table or image to the features of any encoding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pennylane_symreg import QCNNClassifier, QNNClassifier
from pennylane_symreg._core.images import resize_images
from pennylane_symreg.circuits import Encoding
from pennylane_symreg.circuits.encodings import ENCODINGS
from pennylane_symreg.training.preprocessing.fitting import fit_preprocessor

IMAGE_SIDES = st.integers(1, 9)


def fit_transform(X, encoding):
    preprocessor = fit_preprocessor(X, encoding)
    return preprocessor(X)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(IMAGE_SIDES, IMAGE_SIDES, IMAGE_SIDES, IMAGE_SIDES)
def test_resizing_computes_area_means(height, width, new_height, new_width):
    images = np.random.default_rng(0).random((2, height, width))
    upsampled = images.repeat(new_height, axis=1).repeat(new_width, axis=2)
    expected = upsampled.reshape(2, new_height, height, new_width, width).mean(axis=(2, 4))

    np.testing.assert_allclose(resize_images(images, (new_height, new_width)), expected)


@pytest.mark.parametrize("encoding_name", ENCODINGS)
@pytest.mark.parametrize("shape", [(1,), (5,), (40,), (3, 50), (20, 20, 3)])
@pytest.mark.parametrize("n_samples", [2, 30])
def test_output_matches_encoding_for_any_sample_shape(encoding_name, shape, n_samples):
    X = np.random.default_rng(0).random((n_samples, *shape))
    encoding = Encoding(encoding_name, 3)

    preprocessor = fit_preprocessor(X, encoding)
    features = preprocessor(X)

    assert features.shape == (n_samples, encoding.n_features)
    assert not np.allclose(features[0], features[1])
    np.testing.assert_allclose(preprocessor(X[1:2]), features[1:2], atol=1e-12)


@pytest.mark.parametrize("encoding_name", ["angle", "amplitude"])
def test_output_invariant_to_column_scale_and_offset(encoding_name):
    X = np.random.default_rng(0).normal(size=(40, 5))
    transformed = X * [1e-200, 1e-3, 1, 1e6, 1e200] + [0, 5, -7, 1e9, 0]
    encoding = Encoding(encoding_name, 2)

    expected = fit_transform(X, encoding)

    np.testing.assert_allclose(fit_transform(transformed, encoding), expected, atol=1e-8)


@pytest.mark.parametrize("n_columns", [1, 3])
def test_constant_training_column_maps_to_constant_angle(n_columns):
    X = np.full((7, n_columns), 0.1)
    preprocessor = fit_preprocessor(X, Encoding("angle", 2))
    np.testing.assert_array_equal(preprocessor(X + 1), np.full((7, 2), np.pi / 2))


def test_amplitudes_preserve_sample_sign_and_norm():
    X = np.array([[1.0, 2], [-1, -2], [2, 4], [-2, -4], [0, 0]])

    states = fit_transform(X, Encoding("amplitude", 2))

    pairwise_overlaps = np.abs(states @ states.T)[np.triu_indices(5, 1)]
    assert pairwise_overlaps.max() < 0.97


def test_amplitude_images_skip_standardization():
    images = np.random.default_rng(0).random((3, 32, 32))
    block_sums = images.reshape(3, 16, 2, 16, 2).sum(axis=(2, 4)).reshape(3, 256)
    expected = block_sums / np.linalg.norm(block_sums, axis=1, keepdims=True)

    np.testing.assert_allclose(fit_transform(images, Encoding("amplitude", 8)), expected)


@pytest.mark.parametrize(
    ("model", "shape", "n_wires"),
    [
        (QNNClassifier(), (4,), 4),
        (QNNClassifier(), (30,), 6),
        (QNNClassifier(preprocess=None), (7,), 7),
        (QNNClassifier(preset="paper"), (7,), 7),
        (QCNNClassifier(), (28, 28), 8),
        (QCNNClassifier(), (8, 8), 6),
        (QCNNClassifier(preprocess=None), (16,), 4),
        (QCNNClassifier(preset="paper"), (256,), 8),
        (QCNNClassifier(preset="paper"), (784,), 8),
        (QCNNClassifier(encoding="tree"), (6,), 4),
    ],
)
def test_default_wire_count(model, shape, n_wires):
    X = np.random.default_rng(0).random((4, *shape))
    model.set_params(steps=0).fit(X, [0, 1, 0, 1])
    assert model.n_wires_ == n_wires


def test_paper_preset_leaves_table_unchanged():
    X = np.random.default_rng(0).uniform(0, 6, (6, 5))
    model = QNNClassifier(preset="paper", steps=0).fit(X, [0, 1] * 3)
    np.testing.assert_array_equal(model.prepare(X), X)
