"""Update the preprocessing in `partial_fit` and warm starts, so that no feature stays unused.

The first fit ignores a feature that is constant in its samples. These functions add such a feature
once later samples vary in it.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh, orthogonal_procrustes

from .fitting import count_value_features, is_alpha_opaque
from .moments import Moments, compute_table_std
from .stages import Preprocessor

_MAX_TRACKED_FEATURES = 1024  # Their scatter matrix takes 8 MiB.
_REFIT_GROWTH_FACTOR = 1.2  # The growth in the sample count between refits of the components.
_FIRST_BATCH_REMEDY = (
    "Fit a new model with a larger first batch, or with more samples as `X_unlabeled` in the first "
    "call of `partial_fit`."
)
_NEW_FEATURE_REMEDY = (
    "Fit a new model, with such samples in `X` or `X_unlabeled` of its first call."
)


def start_stream(preprocessor: Preprocessor, X: np.ndarray) -> Preprocessor:
    """Validate the first batch `X`, and track its moments if the projection omits a feature."""
    if preprocessor.std is None or preprocessor.encoding is None:
        return preprocessor
    if np.isinf(preprocessor.std).all():
        raise ValueError(
            f"No feature varies in this first batch of {len(X)} sample(s). {_FIRST_BATCH_REMEDY}"
        )
    if preprocessor.projection is None:
        return preprocessor

    n_components = count_value_features(preprocessor.encoding)
    if len(X) <= n_components:
        raise ValueError(
            f"The {n_components} principal components need more than {n_components} samples, "
            f"but the first batch has {len(X)}. {_FIRST_BATCH_REMEDY}"
        )
    n_features = len(preprocessor.projection)
    if n_features > _MAX_TRACKED_FEATURES:
        return preprocessor

    table = _convert_to_table(preprocessor, X)
    feature_stds = compute_table_std(table, table.mean(axis=0, dtype=float), axis=0)
    if np.isfinite(feature_stds).all():
        return preprocessor
    return replace(preprocessor, moments=Moments.from_table(table))


def continue_stream(
    preprocessor: Preprocessor, X: np.ndarray, *, is_partial_fit: bool
) -> Preprocessor:
    """Extend the preprocessing to the features that vary in `X` but were constant before.

    Without a projection, such a feature gets a finite scale. Previous samples lie at its centre, so
    their preprocessed values do not change. With a projection, the components are refitted.

    Args:
        preprocessor: The fitted preprocessing.
        X: The raw samples.
        is_partial_fit: Whether `X` is a batch of `partial_fit`. The samples of a warm start are
            counted only if they have a new feature, so a repeated or resumed call changes nothing.

    Raises:
        ValueError: If `X` has a new feature that cannot reach the circuit.
    """
    if preprocessor.has_opaque_alpha and not is_alpha_opaque(X, preprocessor.channel_axis):
        raise ValueError(
            "The model drops the fourth channel as an opaque alpha channel, but it holds "
            f"data in `X`. {_NEW_FEATURE_REMEDY}"
        )
    centre = preprocessor.centre
    std = preprocessor.std
    if centre is None or std is None:
        return preprocessor
    table = _convert_to_table(preprocessor, X)
    if preprocessor.moments is not None:
        return _update_moments(
            preprocessor, preprocessor.moments, table, is_partial_fit=is_partial_fit
        )

    is_image = preprocessor.image_shape is not None
    updated_std = std
    if np.isinf(std).any():
        if is_image:
            batch_std = compute_table_std(table, centre, axis=None)
        else:
            batch_std = compute_table_std(table, centre, axis=0)
        updated_std = np.where(np.isinf(std), batch_std, std)
    if preprocessor.projection is None:
        return replace(preprocessor, std=updated_std)

    if is_image:
        pixels = (table - centre) / updated_std
        is_new_feature = _find_omitted_pixels(pixels, preprocessor.projection)
    else:
        is_new_feature = updated_std != std
    if not is_new_feature.any():
        return preprocessor
    if len(centre) > _MAX_TRACKED_FEATURES or not preprocessor.projection.any():
        raise ValueError(
            f"{np.count_nonzero(is_new_feature)} feature(s) vary in `X` but were constant when the "
            "principal components were fitted, so the model would never use them. "
            f"{_NEW_FEATURE_REMEDY}"
        )
    moments = _estimate_moments(preprocessor).add_samples(table)
    return _refit_components(preprocessor, moments)


def _convert_to_table(preprocessor: Preprocessor, X: np.ndarray) -> np.ndarray:
    """Return the input of the standardisation: the table `X`, or its resized, flat images."""
    if preprocessor.image_shape is None:
        return X.real
    resizer = replace(preprocessor, centre=None, encoding=None)
    return resizer(X)


def _estimate_moments(preprocessor: Preprocessor) -> Moments:
    """Estimate the moments of the training samples from the projection of `preprocessor`."""
    assert preprocessor.centre is not None
    assert preprocessor.projection is not None
    assert preprocessor.std is not None
    loadings = preprocessor.projection / _compute_inverse_mean_variance(preprocessor.projection)
    covariance = loadings @ loadings.T
    if preprocessor.image_shape is None:  # Each standardised feature of a table has variance 1.
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 1))
    finite_std = np.where(np.isinf(preprocessor.std), 0, preprocessor.std)
    scatter = preprocessor.sample_count * covariance * np.outer(finite_std, finite_std)
    return Moments(preprocessor.sample_count, preprocessor.centre, scatter)


def _update_moments(
    preprocessor: Preprocessor,
    previous_moments: Moments,
    table: np.ndarray,
    *,
    is_partial_fit: bool,
) -> Preprocessor:
    """Add samples to the tracked moments, and refit the principal components if that is due.

    A refit is due when a feature first varies, and from then on whenever batches have increased the
    sample count by `_REFIT_GROWTH_FACTOR`.

    Args:
        preprocessor: The fitted preprocessing.
        previous_moments: Its tracked moments.
        table: The new samples, from `_convert_to_table`.
        is_partial_fit: As for `continue_stream`.
    """
    moments = previous_moments.add_samples(table)
    is_varying = np.isfinite(moments.compute_std())
    was_constant = np.isinf(previous_moments.compute_std())
    if (is_varying & was_constant).any():
        return _refit_components(preprocessor, moments)
    if not is_partial_fit:
        return preprocessor
    refit_count = moments.refit_sample_count
    if refit_count is not None and moments.sample_count >= _REFIT_GROWTH_FACTOR * refit_count:
        return _refit_components(preprocessor, moments)
    return replace(preprocessor, moments=moments)


def _refit_components(preprocessor: Preprocessor, moments: Moments) -> Preprocessor:
    """Fit the scaling and the principal components of `preprocessor` to `moments`."""
    assert preprocessor.projection is not None
    assert preprocessor.std is not None
    if preprocessor.image_shape is None:
        std = moments.compute_std()
    else:  # Pixels share one scale.
        pixel_variances = moments.scatter.diagonal() / moments.sample_count
        std = np.asarray(np.sqrt(np.mean(pixel_variances) + np.var(moments.mean)))

    n_features, n_components = preprocessor.projection.shape
    inverse_std = np.broadcast_to(1 / std, n_features)[:, None]
    covariance = moments.scatter / (moments.sample_count - 1)
    standardized_covariance = inverse_std * covariance * inverse_std.T
    index_range = [n_features - n_components, n_features - 1]
    eigenvalues, axes = eigh(standardized_covariance, subset_by_index=index_range)
    projection = axes / np.sqrt(eigenvalues.mean())

    # The weights were trained on the previous components, so take the basis closest to those.
    previous_map = preprocessor.projection / np.reshape(preprocessor.std, (-1, 1))
    rotation, _ = orthogonal_procrustes(inverse_std * projection, covariance @ previous_map)
    return replace(
        preprocessor,
        centre=moments.mean,
        std=std,
        projection=projection @ rotation,
        sample_count=moments.sample_count,
        moments=replace(moments, refit_sample_count=moments.sample_count),
    )


def _find_omitted_pixels(pixels: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """Return a mask of the standardised `pixels` that vary but have no weight in `projection`.

    The mask is all false unless their total variance is comparable to that of a component. Pixels
    share one scale, so `fit` too gives almost no weight to a border that is rarely nonzero.
    """
    max_loadings = np.abs(projection).max(axis=1)
    variances = np.square(pixels).mean(axis=0)
    is_omitted = (max_loadings <= 1e-9 * max_loadings.max()) & (variances > 1e-18)
    relative_variance = variances[is_omitted].sum() * _compute_inverse_mean_variance(projection)
    is_significant = relative_variance > 0.5 or not projection.any()
    return is_omitted & is_significant


def _compute_inverse_mean_variance(projection: np.ndarray) -> float:
    """Return 1 over the mean variance of the components, which is a column's squared norm."""
    return np.square(projection[:, 0]).sum()
