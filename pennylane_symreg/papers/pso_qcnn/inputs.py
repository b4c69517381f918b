"""Classes 0 and 1 of each image data set, in the two input forms of a QCNN on 8 wires."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from ..._core.images import resize_images
from ...datasets import load_fashion_mnist, load_mnist
from ...training.preprocessing.stages import flatten_images

INPUT_FORMS = ("16x16", "strip")


class TrainTestSplit(NamedTuple):
    """Training and test samples, of shape `(n_samples, n_features)`, with labels 0 and 1."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


@lru_cache(maxsize=4)
def load_split(dataset: str, form: str, data_directory: Path | None) -> TrainTestSplit:
    """Load a data set as samples of 256 pixels in [0, 1].

    Args:
        dataset: `"MNIST"`, `"Fashion-MNIST"`, or `"digits"` for quick runs.
        form: One of `INPUT_FORMS`.
        data_directory: The directory of the image files, or None for the default.
    """
    if dataset == "digits":
        digits = load_digits(n_class=2)
        X, X_test, y, y_test = train_test_split(digits.images / 16, digits.target, random_state=0)
    else:
        if dataset == "MNIST":
            X, y, X_test, y_test = load_mnist(data_directory, classes=(0, 1))
        else:
            X, y, X_test, y_test = load_fashion_mnist(data_directory, classes=(0, 1))
        X = X / 255
        X_test = X_test / 255
    return TrainTestSplit(_extract_features(X, form), y, _extract_features(X_test, form), y_test)


def _extract_features(images: np.ndarray, form: str) -> np.ndarray:
    if form == "strip":
        return flatten_images(extract_centre_strip(images))
    return flatten_images(resize_images(images, (16, 16)))


def extract_centre_strip(images: np.ndarray) -> np.ndarray:
    """Return the mean of the two centre columns, interpolated linearly to 256 values.

    This equals a bilinear resize to 256 by 1, which Hur, Kim and Park's code applies.
    """
    _, height, width = images.shape
    centre_column = images[:, :, [(width - 1) // 2, width // 2]].mean(axis=2)
    coordinates = (np.arange(256) + 0.5) * height / 256 - 0.5
    interpolation_matrix = np.array(
        [np.interp(coordinates, np.arange(height), basis_vector) for basis_vector in np.eye(height)]
    )
    return np.asarray(centre_column @ interpolation_matrix)
