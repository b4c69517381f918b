"""The fitted preprocessor, and the function of each of its stages.

An exported script contains the source of the stage functions, so they may use no global name
except `np`.
"""

import inspect
import math
from dataclasses import dataclass, field
from functools import partial
from pprint import pformat

import numpy as np

from ..._core.arrays import split_by_memory
from ..._core.images import resize_images
from ..._core.samples import FloatView, cast_samples
from ..._core.storage import storable
from ..._core.validation import check_memory_limit, normalize_rows
from ...circuits import Encoding
from .moments import Moments

type Stage = partial[np.ndarray]
"""A stage function with its fitted values bound by keyword."""


@storable(
    "Preprocessor", {"std": "spread", "sample_count": "row_count"}, optional={"norm_exponent": 0.0}
)
@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Fitted preprocessing, which maps raw samples to the features of an encoding.

    The fields from `image_shape` to `encoding` are applied in that order, and None skips a stage.

    Attributes:
        input_shape: The shape of one raw sample.
        image_shape: The size to which images are resized, in grey scale, before they are flattened.
        norm_exponent: Each resized image is divided by its norm to this power, unless that is 0.
        centre: The value subtracted from each feature.
        std: The divisor of each feature. It is infinite for a constant feature.
        projection: The matrix that maps the features to their leading principal components.
        gain: The factor on the standardised values, or one for each principal component.
        encoding: The encoding whose features the values become: amplitudes of norm 1, or the angles
            `pi / 2 * (1 + tanh(value))`, in which outliers cannot wrap around.
        channels_first: Whether the channel axis of an image precedes its height and width.
        takes_states: Whether the samples are state vectors, which may be complex.
        n_channels: The number of leading channels that are averaged.
        has_opaque_alpha: Whether a fourth channel is dropped because it was opaque alpha in the
            training images. Later batches must then be opaque too.
        dtype: The dtype in which a user's circuit receives its samples. None is floating point.
        sample_count: The number of samples to which `centre` and `std` were fitted. The default is
            assumed for a file that does not record it.
        moments: The moments of all samples so far. They are tracked only if a feature was constant,
            since later samples may then require other principal components.
    """

    input_shape: tuple[int, ...]
    image_shape: tuple[int, int] | None = None
    norm_exponent: float = field(default=0.0, kw_only=True)
    centre: np.ndarray | None = field(default=None, repr=False)
    std: np.ndarray | None = field(default=None, repr=False)
    projection: np.ndarray | None = field(default=None, repr=False)
    gain: float | np.ndarray | None = None
    encoding: Encoding | None = None
    channels_first: bool = False
    takes_states: bool = False
    n_channels: int = 3
    has_opaque_alpha: bool = False
    dtype: str | None = None
    sample_count: int = 100
    moments: Moments | None = field(default=None, repr=False)

    @property
    def channel_axis(self) -> int:
        """The axis of the channels in a stack of images."""
        if self.channels_first:
            return 1
        return 3

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the features of the raw samples `X`, which are converted a few MiB at a time."""
        if X.shape[1:] != self.input_shape:
            raise ValueError(
                f"Each row of `X` has shape {X.shape[1:]}, but the model was fitted on rows of "
                f"shape {self.input_shape}. Resize or reshape them."
            )
        if self.dtype is not None:
            return cast_samples(X, self.dtype)
        if X.dtype.kind == "c" and not self.takes_states:
            if X.imag.any():
                raise ValueError(
                    "Complex data not supported, since the model was not fitted on quantum states. "
                    "Pass a real `X`, or fit the model on complex states."
                )
            X = X.real
        if self.encoding is not None:
            n_bytes = 24 * len(X) * self.encoding.n_features
            operation = f"Preparing {len(X)} samples for {self.encoding.n_wires} wires"
            check_memory_limit(n_bytes, operation, "Use fewer samples or wires.")

        for chunk in split_by_memory(X):
            values = FloatView(X)[chunk]
            for stage in self.list_stages(chunk.start):
                values = stage(values)
            if chunk.start == 0:  # The first chunk determines the shape and dtype of the result.
                features = np.empty((len(X), *values.shape[1:]), values.dtype)
            features[chunk] = values
        return features

    def list_stages(self, first_row: int = 0) -> list[Stage]:
        """Return the stages in order. Their error messages number the samples from `first_row`."""
        stages = []
        if self.image_shape is not None:
            if len(self.input_shape) > 2:
                averaging = partial(
                    average_channels, channel_axis=self.channel_axis, n_channels=self.n_channels
                )
                stages.append(averaging)
            stages.append(partial(resize_images, shape=self.image_shape))
            stages.append(partial(flatten_images))
            if self.norm_exponent:
                stages.append(partial(divide_by_norm, exponent=self.norm_exponent))

        if self.centre is not None and self.std is not None:
            gain = self.gain
            if gain is None:
                gain = 1.0
            scaling = partial(
                standardize_features,
                centre=self.centre,
                std=self.std,
                projection=self.projection,
                gain=gain,
            )
            stages.append(scaling)

        encoding = self.encoding
        if encoding is None:
            return stages
        if encoding.takes_amplitudes:
            if self.centre is not None:
                stages.append(partial(convert_to_amplitudes, n_features=encoding.n_features))
            stages.append(partial(normalize_rows, first_row=first_row))
        else:
            stages.append(partial(convert_to_angles, n_features=encoding.n_features))
        return stages

    def _check_loaded(self) -> None:
        if self.dtype is not None and np.dtype(self.dtype).kind not in "biufc":
            raise ValueError(f"its samples have the non-numeric type {self.dtype!r}")
        if self.image_shape is not None:
            n_bytes = 8 * max(self.input_shape) * math.prod(self.image_shape)
            operation = f"Resizing images to {self.image_shape}"
            check_memory_limit(n_bytes, operation, "No fit produces such an `image_shape`.")


def format_stage(stage: Stage) -> tuple[str, str]:
    """Return the source of the function of `stage`, and a statement that applies it to `X`."""
    arguments = ["X"]
    for name, value in stage.keywords.items():
        arguments.append(f"{name}={format_literal(value)}")
    statement = f"X = {stage.func.__name__}({', '.join(arguments)})"
    return inspect.getsource(stage.func), statement


def format_literal(values: object) -> str:
    """Return numbers or labels as a Python expression. String labels are quoted and escaped."""
    if not isinstance(values, np.ndarray | np.generic):
        return repr(values)
    # The second conversion unwraps the NumPy scalars of an object array.
    builtin_values = np.array(values.tolist()).tolist()
    source = pformat(builtin_values, width=90, compact=True)
    if values.dtype.kind == "f":
        source = source.replace("inf", "np.inf")
    return f"np.array({source})".replace("\n", "\n    ")


def average_channels(images: np.ndarray, channel_axis: int, n_channels: int) -> np.ndarray:
    """Convert `images` to grey scale by averaging their first `n_channels` channels."""
    return np.moveaxis(images, channel_axis, 3)[..., :n_channels].mean(axis=3)


def flatten_images(images: np.ndarray) -> np.ndarray:
    """Reshape `images` to `(n_images, n_pixels)`."""
    return images.reshape(len(images), -1)


def divide_by_norm(X: np.ndarray, exponent: float) -> np.ndarray:
    """Divide each row of `X` by its norm to the power `exponent`. A row of zeros is unchanged."""
    norms = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(norms > 0, norms, 1) ** exponent


def standardize_features(
    X: np.ndarray,
    centre: np.ndarray,
    std: np.ndarray,
    projection: np.ndarray | None,
    gain: float | np.ndarray,
) -> np.ndarray:
    """Centre and scale `X`, and reduce it to principal components if there is a `projection`."""
    X = (X - centre) / std
    if projection is not None:
        X = X @ projection
    return gain * X


def convert_to_angles(values: np.ndarray, n_features: int) -> np.ndarray:
    """Map `values` into (0, pi), and repeat the columns cyclically to fill `n_features`."""
    angles = np.pi / 2 * (1 + np.tanh(values))
    return angles[:, np.arange(n_features) % values.shape[1]]


def convert_to_amplitudes(values: np.ndarray, n_features: int) -> np.ndarray:
    """Prepend a constant to `values`, and pad them with zeros to `n_features` columns.

    The constant lets the normalised state retain the sign and the norm of the values.
    """
    amplitudes = np.zeros((len(values), n_features))
    amplitudes[:, 0] = 1
    amplitudes[:, 1 : values.shape[1] + 1] = values
    return amplitudes
