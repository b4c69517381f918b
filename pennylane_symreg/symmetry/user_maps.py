"""Validate a user's maps of one sample, and convert them to signed permutations where possible."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import convert_to_numpy, split_by_memory
from .signed_map import SignedMap


class UserFunction:
    """A user's map, which receives a copy of a sample and must preserve its shape.

    The copy is floating point, so that unsigned pixels cannot wrap around. A function that rejects
    floats, as `~x` does, receives the Boolean or integer dtype of the data.

    Args:
        function: Maps one sample to another.
        map_index: The index of `function` among the group's maps, for error messages.
        example: A sample, on which the dtypes of the input and the output are determined.

    Attributes:
        dtype: The dtype that `function` receives, or None for floating point.
        is_single_precision: Whether `function` returns single-precision values.
    """

    dtype: np.dtype | None = None

    def __init__(
        self, function: Callable[[np.ndarray], ArrayLike], map_index: int, example: np.ndarray
    ) -> None:
        self._function = function
        self._map_index = map_index
        try:
            transformed = self._call_function(example)
        except TypeError, IndexError:
            if example.dtype.kind not in "biu":
                raise
            self.dtype = example.dtype
            transformed = self._call_function(example)
        self.is_single_precision = transformed.dtype in (np.float32, np.complex64)

    def __call__(self, sample: np.ndarray) -> np.ndarray:
        """Transform one sample, and return it in double precision."""
        transformed = self._call_function(sample)
        return transformed.astype(np.result_type(transformed, np.float64), copy=False)

    def _call_function(self, sample: np.ndarray) -> np.ndarray:
        if self.dtype is None:
            argument = sample.astype(np.result_type(sample, np.float64))
        else:
            argument = sample.astype(self.dtype)
            if not np.array_equal(argument, sample):
                raise ValueError(
                    f"`maps[{self._map_index}]` takes samples of dtype {self.dtype}, but got "
                    "values that this dtype cannot represent. Pass samples like those that the "
                    "group was fitted on."
                )
        try:
            transformed = np.asarray(convert_to_numpy(self._function(argument)))
        except Exception as error:
            error.add_note(
                f"`maps[{self._map_index}]` got one sample: dtype {argument.dtype}, shape "
                f"{sample.shape}."
            )
            raise
        if transformed.shape != sample.shape:
            raise ValueError(
                f"`maps[{self._map_index}]` changes the shape of a sample from {sample.shape} to "
                f"{transformed.shape}. Pass a function of one sample that preserves its shape."
            )
        return transformed


def convert_indices_to_map(indices: ArrayLike, map_index: int, n_features: int) -> SignedMap:
    """Validate a list of feature indices, and return the map `x.ravel()[indices]`.

    Args:
        indices: A permutation of `range(n_features)`.
        map_index: The index of this map among the group's maps, for error messages.
        n_features: The size of a sample.
    """
    indices = np.ravel(convert_to_numpy(indices))
    if indices.dtype.kind not in "iu" or len(indices) != n_features:
        raise ValueError(
            f"`maps[{map_index}]` has {len(indices)} entries of dtype {indices.dtype}, but a "
            f"sample has {n_features} features. Pass a function, or one integer index per feature."
        )
    if not _is_permutation(indices):
        raise ValueError(
            f"`maps[{map_index}]` repeats or skips an index, so it is not invertible and generates "
            f"no finite group. Pass each of 0 to {n_features - 1} once."
        )
    return SignedMap.from_permutation(indices)


def infer_signed_map(function: UserFunction, samples: np.ndarray) -> SignedMap | None:
    """Return `function` as a `SignedMap`, or None unless it only permutes, negates and offsets.

    The result is verified on random inputs of two scales, and on `samples`.
    """
    shape = samples.shape[1:]
    feature_numbers = np.arange(1.0, samples[0].size + 1).reshape(shape)
    random_samples = np.random.default_rng(0).normal(size=(2, *shape))
    random_samples[1] *= 1000
    try:
        with np.errstate(all="ignore"):
            origin_image = np.ravel(function(0 * feature_numbers)).real
            range_image = np.ravel(function(feature_numbers)).real
            signed_map = SignedMap.from_images(origin_image, range_image)
            if not _is_permutation(signed_map.indices):
                return None
            if not _matches_function(signed_map, function, random_samples):
                return None
    except Exception:  # The function may accept only values like those of the data.
        return None
    for chunk in split_by_memory(samples):
        if not _matches_function(signed_map, function, samples[chunk]):
            return None
    if function.is_single_precision:
        # Checkpoints identify a group by the bytes of its maps.
        return signed_map._replace(offsets=origin_image.astype(np.float32))
    return signed_map


def _is_permutation(indices: np.ndarray) -> bool:
    return np.array_equal(np.sort(indices), np.arange(len(indices)))


def _matches_function(signed_map: SignedMap, function: UserFunction, samples: np.ndarray) -> bool:
    """Return whether `signed_map` equals `function` on `samples`, up to rounding error."""
    relative_tolerance = 1e-12
    if function.is_single_precision:
        relative_tolerance = 1e-6
    flat_samples = samples.reshape(len(samples), -1).astype(np.result_type(samples, np.float64))
    expected = np.reshape([function(sample) for sample in samples], flat_samples.shape)
    scales = np.maximum(abs(flat_samples), abs(expected)).max(axis=1, keepdims=True)
    errors = abs(signed_map.transform_flat(flat_samples) - expected)
    return bool((errors <= relative_tolerance * scales).all())
