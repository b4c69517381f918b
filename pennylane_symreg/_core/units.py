"""Detect two sets of samples that are in different units, such as scaled and unscaled data."""

import math
import traceback

import numpy as np

_MAX_SUBSET_SIZE = 500  # The number of samples of each set that are compared, and of features.
_MIN_OUTLIER_TEST_SAMPLES = 8

# Ratios of standard deviations that indicate different units: as a median over the features, and
# in any single feature.
_MEDIAN_STD_RATIO = 10
_MAX_STD_RATIO = 100


def check_same_units(X: np.ndarray, X_extra: np.ndarray, name: str) -> None:
    """Raise a `ValueError` if `X_extra` is clearly in different units from `X`.

    The two sets must be separated, which alone can be a drift, as in a column of years. So there
    must be a second indication: `X_extra` bypassed the transformers of a `Pipeline`, or the
    standard deviations differ by orders of magnitude. Samples that bypassed a `Pipeline` are also
    rejected if they resemble its raw input, and not `X`.

    Args:
        X: The training samples.
        X_extra: Samples of the same shape.
        name: The argument that holds `X_extra`.
    """
    if _have_different_units(X, X_extra, name):
        raise ValueError(
            f"`{name}` is not on the scale of `X`: its values range from {X_extra.min():.3g} to "
            f"{X_extra.max():.3g}, and those of `X` from {X.min():.3g} to {X.max():.3g}. Apply "
            "the same transform to both. A `Pipeline` does so only with "
            f"`transform_input=['{name}']`."
        )


def _have_different_units(X: np.ndarray, X_extra: np.ndarray, name: str) -> bool:
    subset = _select_subset(X)
    extra_subset = _select_subset(X_extra)
    stds = np.array([subset.std(axis=0), extra_subset.std(axis=0)])
    is_varying = stds.all(axis=0)
    if not is_varying.any():
        return False
    larger_std = stds.max(axis=0)[is_varying]
    smaller_std = stds.min(axis=0)[is_varying]
    X_raw = _find_bypassed_input(name)

    if _are_separated(subset[:, is_varying] / larger_std, extra_subset[:, is_varying] / larger_std):
        std_ratios = larger_std / smaller_std
        if np.median(std_ratios) > _MEDIAN_STD_RATIO or std_ratios.max() > _MAX_STD_RATIO:
            return True
        return X_raw is not None and not np.array_equal(X_raw, X)

    if X_raw is None or X_raw.dtype.kind not in "biuf" or X_raw.shape[1:] != X.shape[1:]:
        return False
    distance_to_raw = _compute_moment_distance(_select_subset(X_raw), extra_subset)
    distance_to_transformed = _compute_moment_distance(subset, extra_subset)
    sampling_noise = 4 / len(extra_subset) ** 0.5
    return distance_to_transformed > max(2 * distance_to_raw, sampling_noise)


def _select_subset(samples: np.ndarray) -> np.ndarray:
    """Return the real parts of a fixed random subset of the samples and of their features."""
    rng = np.random.default_rng(0)
    feature_indices = rng.permutation(samples[0].size)[:_MAX_SUBSET_SIZE]
    sample_indices = rng.permutation(len(samples))[:_MAX_SUBSET_SIZE]
    subset = np.array([samples[index].flat[feature_indices] for index in sample_indices])
    return np.asarray(subset.real, float)


def _compute_moment_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the distance between the means and standard deviations of `first` and `second`.

    It is the average over the features, each in units of its larger standard deviation.
    """
    first_std = first.std(axis=0)
    second_std = second.std(axis=0)
    distances = np.hypot(first.mean(axis=0) - second.mean(axis=0), first_std - second_std)
    larger_std = np.maximum(first_std, second_std)
    return float(np.mean(distances / np.where(larger_std > 0, larger_std, np.inf)))


def _are_separated(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the standardised sets `first` and `second` are separated.

    They are if one feature has a significant margin between them, or if they are far apart.
    """
    margins = np.maximum(
        first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0)
    )
    # For identically distributed sets, all interleavings of a feature's values are equally likely.
    n_interleavings = math.comb(len(first) + len(second), len(first))
    is_significant = n_interleavings >= 10**6 * first.shape[1]
    if margins.max() > 1 and is_significant:
        return True
    return _are_outliers(second, first) or _are_outliers(first, second)


def _are_outliers(samples: np.ndarray, reference: np.ndarray) -> bool:
    """Return whether `samples` lie four times as far from the mean of `reference` as it does."""
    if min(len(reference), len(samples)) < _MIN_OUTLIER_TEST_SAMPLES:
        return False
    centre = reference.mean(axis=0)
    reference_distances = np.linalg.norm(reference - centre, axis=1)
    sample_distances = np.linalg.norm(samples - centre, axis=1)
    return bool(np.median(sample_distances) > 4 * np.quantile(reference_distances, 0.75))


def _find_bypassed_input(name: str) -> np.ndarray | None:
    """Return the raw `X` of a calling `Pipeline` that transforms it but not the argument `name`."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") != "sklearn.pipeline":
            continue
        pipeline = frame.f_locals.get("self")
        steps = getattr(pipeline, "steps", [])[:-1]
        has_transformer = any(step not in (None, "passthrough") for _, step in steps)
        if has_transformer and not _is_argument_transformed(pipeline, name):
            try:
                return np.asarray(frame.f_locals.get("X"))
            except ValueError, TypeError, RuntimeError:  # Such as samples of different lengths.
                return np.empty(0, object)
    return None


def _is_argument_transformed(pipeline: object, name: str) -> bool:
    from sklearn import get_config  # The device imports this module, and needs no scikit-learn.

    if not get_config()["enable_metadata_routing"]:  # `transform_input` has no effect without it.
        return False
    transformed_names = getattr(pipeline, "transform_input", None)
    return transformed_names is not None and name in transformed_names
