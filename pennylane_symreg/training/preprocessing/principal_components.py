"""Principal components of a standardised table.

scikit-learn's PCA needs the whole table in double precision, which takes eight times the memory of
8-bit data. This module instead converts a few MiB at a time, and accumulates the Gram matrix of the
table's shorter axis. Only a table that is large along both axes is converted whole, since Lanczos
iteration is then much faster than diagonalising the Gram matrix.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.blas import dsyrk
from scipy.sparse.linalg import svds

from ..._core.arrays import split_by_memory
from ..._core.samples import FloatView
from ..._core.types import ArrayPair

# Lanczos iteration replaces a Gram matrix above this size, if few of its eigenvectors are needed.
_MAX_GRAM_SIZE = 1024
_MIN_LANCZOS_SIZE_PER_COMPONENT = 20


def fit_projection(
    table: np.ndarray, centre: np.ndarray, std: np.ndarray, max_components: int
) -> np.ndarray:
    """Return the matrix that maps `(table - centre) / std` to its leading principal components.

    Args:
        table: Shape `(n_samples, n_features)`, of any real dtype.
        centre: The mean of each feature.
        std: The standard deviation of each feature, or one for all features.
        max_components: The number of components, which is capped at `n_samples - 1`.

    Returns:
        The principal axes as columns, shape `(n_features, n_components)`. They are scaled so that
        the components have mean variance 1. A constant table gives one column of zeros.
    """
    n_samples, n_features = table.shape
    standardized = FloatView(table, centre, std)
    if not any(chunk.any() for chunk in standardized.iterate_chunks()):
        return np.zeros((n_features, 1))

    n_components = min(max_components, n_samples - 1)
    gram_size = min(n_samples, n_features)
    if gram_size > _MAX_GRAM_SIZE and gram_size > _MIN_LANCZOS_SIZE_PER_COMPONENT * n_components:
        eigenvalues, axes = _decompose_by_lanczos(standardized[:], n_components)
    elif n_samples >= n_features:
        chunks = standardized.iterate_chunks()
        eigenvalues, axes = _decompose_gram_matrix(chunks, gram_size, n_components)
    else:
        eigenvalues, axes = _decompose_wide_table(table, centre, std, n_components)

    # The sign of an eigenvector depends on the solver, so make its largest entry positive.
    pivots = np.abs(axes).argmax(axis=0)
    signs = np.sign(axes[pivots, np.arange(n_components)])
    mean_variance = eigenvalues.mean() / (n_samples - 1)
    return np.ascontiguousarray(axes * signs / np.sqrt(mean_variance))


def _decompose_by_lanczos(table: np.ndarray, n_components: int) -> ArrayPair:
    """Return the `n_components` leading eigenvalues and eigenvectors of `table.T @ table`.

    The result is exact, and the time is proportional to `table.size`.
    """
    _, singular_values, right_vectors = svds(table, n_components, rng=0)
    return singular_values[::-1] ** 2, right_vectors[::-1].T


def _decompose_gram_matrix(
    chunks: Iterable[np.ndarray], gram_size: int, n_components: int
) -> ArrayPair:
    """Return the leading eigenvalues and eigenvectors of the sum of `chunk.T @ chunk`.

    Args:
        chunks: Blocks of rows, each with `gram_size` columns.
        gram_size: The side of the Gram matrix.
        n_components: The number of eigenpairs, which are returned in descending order.
    """
    gram_matrix = np.zeros((gram_size, gram_size), order="F")
    for chunk in chunks:
        gram_matrix = dsyrk(1.0, chunk.T, 1.0, gram_matrix, overwrite_c=True)
    index_range = [gram_size - n_components, gram_size - 1]
    eigenvalues, eigenvectors = eigh(gram_matrix, lower=False, subset_by_index=index_range)
    return eigenvalues[::-1], eigenvectors[:, ::-1]


def _decompose_wide_table(
    table: np.ndarray, centre: np.ndarray, std: np.ndarray, n_components: int
) -> ArrayPair:
    """Return the leading eigenvalues and principal axes, from the Gram matrix of the samples.

    Args:
        table: Shape `(n_samples, n_features)`, with fewer samples than features.
        centre: The mean of each feature.
        std: The standard deviation of each feature, or one for all features.
        n_components: The number of axes.
    """
    n_samples, n_features = table.shape
    feature_stds = np.broadcast_to(std, n_features)
    column_blocks = [
        FloatView(table[:, columns], centre[columns], feature_stds[columns])
        for columns in split_by_memory(table.T)
    ]
    transposed_blocks = (block[:].T for block in column_blocks)
    eigenvalues, left_vectors = _decompose_gram_matrix(transposed_blocks, n_samples, n_components)
    unnormalized_axes = np.concatenate([block[:].T @ left_vectors for block in column_blocks])
    axes, _ = np.linalg.qr(unnormalized_axes)
    return eigenvalues, axes
