"""Interpret arrays of samples: their dtype, their channel axis, and whether they are states."""

from collections.abc import Iterator

import numpy as np

from .arrays import split_by_memory
from .units import check_same_units

_WIDEST_DTYPES = {"i": np.int64, "u": np.int64, "f": float, "c": complex}


class FloatView:
    """A lazy view of `(array - shift) / scale` in double precision.

    Only the indexed samples are converted, so a large array is never copied whole.

    Args:
        array: The samples, along the first axis.
        shift: A scalar, or one value per feature.
        scale: A scalar, or one value per feature.
        flat: Whether to flatten each sample.
    """

    def __init__(
        self,
        array: np.ndarray,
        shift: float | np.ndarray = 0,
        scale: float | np.ndarray = 1,
        *,
        flat: bool = False,
    ) -> None:
        self.array = array
        self._shift = shift
        self._scale = scale
        self.dtype: np.dtype = np.dtype(float)
        if array.dtype.kind == "c":
            self.dtype = np.dtype(complex)
        self.shape: tuple[int, ...] = array.shape
        if flat:
            self.shape = (len(array), array[0].size)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        values = self.array[index].astype(self.dtype, order="C")
        values = values.reshape(-1, *self.shape[1:])
        values -= self._shift
        values /= self._scale
        return values

    def iterate_chunks(self) -> Iterator[np.ndarray]:
        """Iterate over all samples, in chunks of a few MiB."""
        return (self[chunk_slice] for chunk_slice in split_by_memory(self.array))

    def mean(self) -> np.ndarray:
        """Return the mean over the samples."""
        total = sum(chunk.sum(axis=0) for chunk in self.iterate_chunks())
        return np.asarray(total) / len(self)


def has_state_length(X: np.ndarray) -> bool:
    """Return whether `X` has shape `(n_samples, 2**n)` with n >= 1."""
    return X.ndim == 2 and X.shape[1] > 1 and X.shape[1].bit_count() == 1


def are_state_vectors(X: np.ndarray) -> bool:
    """Return whether the samples have 2**n entries, and are complex or of norm 1 within 1e-3."""
    if not has_state_length(X):
        return False
    if X.dtype.kind == "c":
        return True
    with np.errstate(over="ignore"):
        chunk_norms = (np.linalg.norm(chunk, axis=1) for chunk in FloatView(X).iterate_chunks())
        return all(np.abs(norms - 1).max() < 1e-3 for norms in chunk_norms)


def widen_dtype(dtype: np.dtype) -> np.dtype:
    """Return the 64-bit dtype of the same kind, in which small integers do not overflow."""
    if dtype.kind == "b" or dtype == np.uint64:
        return dtype
    return np.dtype(_WIDEST_DTYPES[dtype.kind])


def cast_samples(X: np.ndarray, dtype: str | np.dtype) -> np.ndarray:
    """Copy `X` as `dtype`, or as a wider dtype if `dtype` would change a value."""
    if np.can_cast(X.dtype, dtype):
        return X.astype(dtype, order="C")
    with np.errstate(invalid="ignore"):
        converted = X.real.astype(dtype, order="C")
    if np.array_equal(converted, X):
        return converted
    wider_dtype = np.result_type(X.dtype, dtype, np.int64)
    return X.astype(wider_dtype, order="C")


def has_channels_first(
    shape: tuple[int, ...], name: str, channel_counts: tuple[int, ...] = (1, 3, 4)
) -> bool:
    """Return whether images have the layout `(n_images, channels, height, width)` of PyTorch.

    If both axis 1 and axis 3 could be the channels, prefer the layout with square images, and then
    the layout with no side of length 1.

    Args:
        shape: The shape of the stack of images.
        name: The argument's name, for the error message.
        channel_counts: The lengths that a channel axis may have.

    Raises:
        ValueError: Both layouts are equally plausible.
    """
    if len(shape) != 4 or shape[1] not in channel_counts:
        return False
    if shape[3] not in channel_counts:
        return True
    channels_first_score = _score_image_shape(shape[2], shape[3])
    channels_last_score = _score_image_shape(shape[1], shape[2])
    if channels_first_score == channels_last_score:
        raise ValueError(
            f"`{name}` has shape {shape}, so its channels could be on axis 1 or on axis 3. "
            "Convert the images to grey scale, with shape (n_images, height, width)."
        )
    return channels_first_score > channels_last_score


def _score_image_shape(height: int, width: int) -> int:
    """Score the plausibility of an image of `height` by `width` pixels, from 0 to 2."""
    if min(height, width) <= 1:
        return 0
    if height != width:
        return 1
    return 2


def find_spatial_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes of one sample that are not colour channels, or `()` if they are unknown."""
    if len(shape) < 3:
        return tuple(range(len(shape)))
    if has_channels_first((1, *shape), "X"):
        return (1, 2)
    if shape[2:] in [(1,), (3,), (4,)]:
        return (0, 1)
    return ()


def move_channels_last(images: np.ndarray, name: str) -> np.ndarray:
    """Return a view of `images` with a channel axis of length 1 or 3, if any, as the last axis.

    Errors refer to the argument as `name`.
    """
    if has_channels_first(images.shape, name, channel_counts=(1, 3)):
        return np.moveaxis(images, 1, 3)
    return images


def convert_to_image_stack(images: np.ndarray, name: str) -> np.ndarray:
    """Return `images` in the shape `(n_images, height, width, 1 or 3)`.

    Errors refer to the argument as `name`.
    """
    images = move_channels_last(images, name)
    if images.ndim < 3 or images.shape[3:] not in {(), (1,), (3,)}:
        raise ValueError(
            f"`{name}` has shape {images.shape}. Reshape it to (n, height, width), with an "
            "optional last axis of 3 colour channels."
        )
    return images.reshape(*images.shape[:3], -1)


def join_samples(X: np.ndarray, X_extra: np.ndarray, name: str) -> np.ndarray:
    """Concatenate two sets of samples, after checking that their shapes and units agree.

    Args:
        X: The training samples.
        X_extra: The samples to append.
        name: The argument that holds `X_extra`, for error messages.
    """
    if X.shape[1:] != X_extra.shape[1:]:
        raise ValueError(
            f"`X` has samples of shape {X.shape[1:]}, but `{name}` has {X_extra.shape[1:]}. "
            "Resize or reshape them, so that they have the same features."
        )
    if not (are_state_vectors(X) and are_state_vectors(X_extra)):
        if X_extra.dtype.kind == "c" and X.dtype.kind != "c":
            raise ValueError(
                f"`{name}` is complex, but `X` holds no state vectors. "
                "Pass samples of the same kind in both."
            )
        check_same_units(X, X_extra, name)
    return np.concatenate([X, X_extra])
