"""Fit the preprocessing to tables and images of any size. It does not use the targets."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from ..._core.samples import FloatView, are_state_vectors, has_channels_first, widen_dtype
from ..._core.storage.migrations import CURRENT_CONVENTIONS, Conventions
from ..._core.validation import validate_choice
from ...circuits import Encoding
from ...symmetry.action import GroupAction, SignedAction
from .moments import compute_table_std
from .principal_components import fit_projection
from .stages import Preprocessor

# A small gain keeps the circuit's output close to linear in the values, which suits typical tables.
_ANGLE_GAIN = 0.4
_AMPLITUDE_GAIN = 0.5
# A feature's standard deviation over the root-mean-square amplitude, below which a circuit cannot
# resolve that feature unless it is standardised.
_MIN_RELATIVE_AMPLITUDE_STD = 0.07
_MIN_NONZERO_FRACTION = 0.1  # Sparser features, such as border pixels, are exempt from that limit.
_MAX_IMAGE_SIDE = 16
# Under `preset="hardware"`. An exponent below 1 keeps an image's brightness recoverable.
_HARDWARE_NORM_EXPONENT = 0.75
_MIN_RELATIVE_COMPONENT_STD = 0.1  # Whitening treats a weaker component as if it had this.


def fit_preprocessor(
    X: np.ndarray,
    encoding: Encoding | None,
    preprocess: str | None = "auto",
    *,
    preset: str = "default",
    takes_states: bool = False,
    conventions: Conventions = CURRENT_CONVENTIONS,
) -> Preprocessor:
    """Fit the preprocessing that maps a table or images to the features of `encoding`.

    Args:
        X: The raw samples, along the first axis.
        encoding: The circuit's encoding. With None, as for a user's circuit, the samples pass
            through unchanged.
        preprocess: The estimator's option. With None, the samples pass through unchanged.
        preset: The estimator's preset. The papers do not scale their samples, so under `"paper"` a
            table that already has the encoding's number of features passes through unchanged.
            `"hardware"` partly normalises each image, and partly whitens any components.
        takes_states: Whether the samples are state vectors, which pass through unchanged.
        conventions: The rules for interpreting samples. A resumed run passes its original ones.
    """
    validate_choice(preprocess, "preprocess", ("auto", "standardize", "states", None))
    identity = Preprocessor(X.shape[1:], takes_states=takes_states)
    if encoding is None:
        if conventions.keeps_sample_dtype:
            return replace(identity, dtype=widen_dtype(X.dtype).name)
        return identity

    matches_encoding = X.shape[1:] == (encoding.n_features,)
    are_paper_amplitudes = preset == "paper" and matches_encoding and encoding.takes_amplitudes
    are_amplitudes = takes_states or are_paper_amplitudes
    if are_amplitudes and preprocess == "auto" and conventions.rejects_ambiguous_samples:
        _check_states_are_unambiguous(X, preset)
    if takes_states:
        return identity
    if preprocess is None and not matches_encoding:
        raise ValueError(
            f"`X` has shape {X.shape}, but {encoding.name} encoding on {encoding.n_wires} wires "
            f"takes rows of {encoding.n_features} features. Pass `preprocess='auto'`, or change "
            "`n_wires`."
        )
    if matches_encoding and _is_scaling_disabled(preprocess, preset):
        return identity
    is_for_hardware = preset == "hardware" and not encoding.takes_amplitudes
    if X.ndim == 2:
        return _fit_scaling(identity, X, encoding, per_feature=True, whiten=is_for_hardware)
    preprocessor = _detect_channels(identity, X, conventions)
    if is_for_hardware:
        preprocessor = replace(preprocessor, norm_exponent=_HARDWARE_NORM_EXPONENT)
    return _fit_image_stages(preprocessor, X, encoding, whiten=is_for_hardware)


def symmetrize_preprocessor(
    preprocessor: Preprocessor, group: GroupAction, X: np.ndarray
) -> Preprocessor:
    """Refit the scaling of a table to the orbits of its samples under `group`.

    Features that the group exchanges then share a scale, so the group acts in the same way before
    and after the scaling.

    Args:
        preprocessor: The fitted preprocessing. It is returned unchanged unless it standardises a
            table without a projection.
        group: The group. Only signed permutations of the raw samples change the scaling.
        X: The raw samples.
    """
    centre = preprocessor.centre
    std = preprocessor.std
    if centre is None or std is None or preprocessor.projection is not None or X.ndim > 2:
        return preprocessor
    if not isinstance(group, SignedAction) or group.on_features:
        return preprocessor
    variance = np.where(np.isfinite(std), std, 0) ** 2
    centre, variance = group.symmetrize_moments(centre, variance)
    std = np.where(variance > 1e-28 * centre**2, np.sqrt(variance), np.inf)
    return replace(preprocessor, centre=centre, std=std)


def is_alpha_opaque(images: np.ndarray, channel_axis: int) -> bool:
    """Return whether the fourth channel equals the maximum of `images` at every pixel."""
    alpha = np.moveaxis(images, channel_axis, 0)[3]
    return bool(alpha.min() == images.max())


def count_value_features(encoding: Encoding) -> int:
    """Return the number of features of `encoding` that carry data, and are not constants."""
    return encoding.n_features - encoding.n_constant_features


def count_required_wires(
    sample_shape: tuple[int, ...],
    encoding_name: str,
    preprocess: str | None,
    preset: str,
    *,
    min_wires: int,
    max_wires: int,
) -> int:
    """Return the smallest number of wires on which an encoding holds one raw sample.

    Args:
        sample_shape: The shape of one raw sample.
        encoding_name: The name of the encoding.
        preprocess: As for `fit_preprocessor`.
        preset: As for `fit_preprocessor`.
        min_wires: The lower limit of the result.
        max_wires: The upper limit of the result. It does not apply to samples that
            `fit_preprocessor` passes through unchanged.
    """

    def count_features(n_wires: int) -> int:
        return Encoding(encoding_name, n_wires).n_features

    def find_wire_count(n_features: int, upper_limit: int) -> int:
        wire_counts = range(min_wires, upper_limit)
        return min_wires + bisect_left(wire_counts, n_features, key=count_features)

    if len(sample_shape) > 1:
        n_pixels = math.prod(_get_image_sides(sample_shape))
        return find_wire_count(n_pixels, max_wires)

    n_columns = sample_shape[0]
    if _is_scaling_disabled(preprocess, preset):
        n_wires = find_wire_count(n_columns, upper_limit=n_columns)
        if preprocess is None or count_features(n_wires) == n_columns:
            return n_wires
    n_constants = Encoding(encoding_name, min_wires).n_constant_features
    return find_wire_count(n_columns + n_constants, max_wires)


def _check_states_are_unambiguous(X: np.ndarray, preset: str) -> None:
    """Raise if `X` is real with norm 1, and encoding it as states would lose a table's data."""
    if X.dtype.kind == "c" or not are_state_vectors(X):
        return
    n_samples, n_features = X.shape
    std = compute_table_std(X, FloatView(X).mean(), axis=0)
    is_sparse = np.count_nonzero(X, axis=0) < _MIN_NONZERO_FRACTION * n_samples
    std[is_sparse] = np.inf
    min_relative_std = std.min() * math.sqrt(n_features)
    if X.min() < 0 < X.max():
        reason = "They have both signs, and x and -x are the same state."
    elif preset != "paper" and min_relative_std < _MIN_RELATIVE_AMPLITUDE_STD:
        reason = (
            f"Feature {std.argmin()} has the standard deviation {std.min():.1g}, and states "
            "are not standardised."
        )
    else:
        return
    raise ValueError(
        f"The rows of `X` have {n_features} real entries and norm 1, so they could be a "
        f"normalised table or quantum states. {reason} Pass `preprocess='standardize'` for a "
        "table, or `preprocess='states'` for states."
    )


def _is_scaling_disabled(preprocess: str | None, preset: str) -> bool:
    return preprocess is None or (preprocess == "auto" and preset == "paper")


def _get_image_sides(image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the height and width in `image_shape`, which may include a channel axis."""
    if has_channels_first((1, *image_shape), "X"):
        return image_shape[1:]
    return image_shape[:2]


def _detect_channels(
    preprocessor: Preprocessor, images: np.ndarray, conventions: Conventions
) -> Preprocessor:
    """Return `preprocessor` with the channel axis of `images`, and the channels to average."""
    channels_first = has_channels_first(images.shape, "X")
    if images.ndim > 3 and not channels_first and images.shape[3:] not in [(1,), (3,), (4,)]:
        raise ValueError(
            f"`X` has shape {images.shape}. Pass images as (n_images, height, width), with 1, 3 or "
            "4 channels before or after the last two axes if they have any."
        )
    preprocessor = replace(preprocessor, channels_first=channels_first)
    has_four_channels = images.ndim == 4 and images.shape[preprocessor.channel_axis] == 4
    if not (has_four_channels and conventions.reads_fourth_channel):
        return preprocessor
    if is_alpha_opaque(images, preprocessor.channel_axis):
        return replace(preprocessor, has_opaque_alpha=True)
    return replace(preprocessor, n_channels=4)


def _fit_image_stages(
    preprocessor: Preprocessor, images: np.ndarray, encoding: Encoding, *, whiten: bool
) -> Preprocessor:
    """Return `preprocessor` with the resizing, and any scaling, that `encoding` requires."""
    if encoding.takes_amplitudes:
        height = 2 ** (encoding.n_wires // 2)
        width = 2 ** ((encoding.n_wires + 1) // 2)
        return replace(preprocessor, image_shape=(height, width), encoding=encoding)
    height, width = _get_image_sides(images.shape[1:])
    image_shape = (min(height, _MAX_IMAGE_SIDE), min(width, _MAX_IMAGE_SIDE))
    resizer = replace(preprocessor, image_shape=image_shape)
    # Pixels share a unit, and a scale per pixel would amplify the nearly constant ones.
    return _fit_scaling(resizer, resizer(images), encoding, per_feature=False, whiten=whiten)


def _fit_scaling(
    preprocessor: Preprocessor,
    table: np.ndarray,
    encoding: Encoding,
    *,
    per_feature: bool,
    whiten: bool,
) -> Preprocessor:
    """Fit the standardisation, and a projection if `table` has too many features to encode.

    Args:
        preprocessor: The stages that produce `table` from the raw samples.
        table: Shape `(n_samples, n_features)`.
        encoding: The circuit's encoding.
        per_feature: Whether each feature has a separate standard deviation.
        whiten: Whether to reduce the differences between the variances of principal components.
    """
    centre = FloatView(table).mean()
    if per_feature:
        std = compute_table_std(table, centre, axis=0)
    else:
        std = compute_table_std(table, centre, axis=None)

    max_values = count_value_features(encoding)
    n_values = table.shape[1]
    projection = None
    if n_values > max_values:
        projection = fit_projection(table, centre, std, max_values)
        n_values = projection.shape[1]

    gain: float | np.ndarray
    if encoding.takes_amplitudes:
        gain = _AMPLITUDE_GAIN / math.sqrt(n_values)
    elif whiten and projection is not None and projection.any():
        projector = Preprocessor(table.shape[1:], centre=centre, std=std, projection=projection)
        gain = _ANGLE_GAIN * _compute_whitening_factors(projector(table))
    else:
        gain = _ANGLE_GAIN
    return replace(
        preprocessor,
        centre=centre,
        std=std,
        projection=projection,
        gain=gain,
        encoding=encoding,
        sample_count=len(table),
    )


def _compute_whitening_factors(components: np.ndarray) -> np.ndarray:
    """Return factors that replace each component's variance by its square root, at mean 1.

    Shot noise would otherwise hide the weak components. Full whitening amplifies their own noise.
    """
    stds = components.std(axis=0)
    stds = np.maximum(stds, _MIN_RELATIVE_COMPONENT_STD * stds.max())
    return 1 / np.sqrt(stds * stds.mean())
