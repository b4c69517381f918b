"""A frame: one image of a file, with its header and its conversion to pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..._core.images import resize_images

type Alpha = Literal["straight", "premultiplied"] | None
type Background = Literal["white", "black"]

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in Pillow.
# For each EXIF orientation, the steps along the rows and columns after any transposition.
_ORIENTATION_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The header of one image, and the function that decodes it.

    Attributes:
        stored_shape: Height and width before `orientation` is applied.
        orientation: The EXIF orientation.
        dtype: The type of the decoded values.
        white_level: The value of full intensity, or None where the format defines none.
        has_colour: Whether the image may have colour.
        alpha: How the last channel is to be composited, or None if there is no alpha channel.
        is_inverted: Whether 0 is full intensity, as in MinIsWhite and CMYK.
        decode: Takes whether colour is needed, and the background for any transparency that `alpha`
            does not describe. Returns `(channels, height, width)` values.
    """

    stored_shape: tuple[int, int]
    orientation: int
    dtype: np.dtype
    white_level: int | None
    has_colour: bool
    alpha: Alpha = None
    is_inverted: bool = False
    decode: Callable[[bool, Background], np.ndarray]

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width of the upright image."""
        return self._orient_shape(self.stored_shape)

    def read_pixels(
        self,
        shape: tuple[int, int],
        has_colour: bool,
        pixel_range: tuple[float, float],
        background: Background,
    ) -> np.ndarray:
        """Decode the image, composite it, resize it and make it upright.

        Args:
            shape: Height and width of the result.
            has_colour: If false, colour is converted to luma.
            pixel_range: The values that become 0 and 255 if there is no `white_level`.
            background: The colour behind transparent pixels.

        Returns:
            An array of shape `(*shape, 1 or 3)`, on the scale from 0 to 255.
        """
        low, high = pixel_range
        if self.white_level is not None:
            low = 0
            high = self.white_level
        black = low
        white = high
        if self.is_inverted:
            black = high
            white = low
        planes = self.decode(has_colour, background)
        if self.alpha:
            opacity = planes[-1] / np.result_type(planes, np.float32).type(high)
            planes = planes[:-1].astype(opacity.dtype)
            if self.alpha == "straight":
                planes *= opacity
            background_level = black
            if background == "white":
                background_level = white
            planes += background_level * (1 - opacity)
        if len(planes) == 4:  # CMYK: the black ink adds to each of the other three.
            planes = high - (high - planes[:3]) * (1 - planes[3] / np.float32(high))
        planes = _resize_planes(planes, self._orient_shape(shape))
        if (black, white) != (0, 255):
            planes = (planes.astype(float) - black) * 255 / (white - black)
        if len(planes) == 3 and not has_colour:
            planes = np.tensordot(_LUMA_WEIGHTS, planes, axes=1)[None]
        if self.orientation in _TRANSPOSED_ORIENTATIONS:
            planes = planes.swapaxes(1, 2)
        row_step, column_step = _ORIENTATION_STEPS.get(self.orientation, (1, 1))
        return planes[:, ::row_step, ::column_step].transpose(1, 2, 0)

    def _orient_shape(self, shape: tuple[int, int]) -> tuple[int, int]:
        if self.orientation in _TRANSPOSED_ORIENTATIONS:
            return shape[1], shape[0]
        return shape


def split_planes(pixels: np.ndarray) -> np.ndarray:
    """Return a view of shape `(channels, height, width)` of an image with any channels last."""
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def _resize_planes(planes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if planes.shape[1:] == shape:
        return planes
    if planes.dtype.kind == "f" and not np.isfinite(planes).all():
        raise ValueError("resizing would propagate its NaN or infinite pixels")
    return resize_images(planes, shape)
