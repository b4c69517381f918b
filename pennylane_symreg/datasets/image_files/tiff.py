"""TIFF files. Pillow truncates or misreads many of their sample types, so tifffile reads them."""

from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ..._core.validation import check_memory_limit
from .frame import Alpha, Background, Frame
from .pillow import decode_8_bit

_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_GREY_PHOTOMETRICS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_ALPHA_TYPES: dict[tuple[int, ...], Alpha] = {
    (EXTRASAMPLE.ASSOCALPHA,): "premultiplied",
    (EXTRASAMPLE.UNASSALPHA,): "straight",
}


def read_tiff_frames(file: BinaryIO) -> list[Frame]:
    """Return a frame for each page, except thumbnails, pyramid levels and masks."""
    tiff = tifffile.TiffFile(file)  # It owns no resource: the caller closes `file`.
    pages: list[Any] = [page.aspage() for page in tiff.pages]
    # tifffile only logs a broken chain of pages, and returns those before the break.
    next_page_offset = tiff.pages.next_page_offset
    if next_page_offset is None:
        next_page_offset = 0
    file.seek(next_page_offset)
    if any(file.read(tiff.tiff.offsetsize)):
        raise ValueError(f"it is truncated or corrupt after {len(pages)} pages")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not pages or tiff.is_dng:
        raise ValueError("only its preview can be decoded, as in a camera RAW file")
    has_stack_metadata = tiff.is_imagej or tiff.is_shaped or tiff.is_stk
    if has_stack_metadata and any(series.is_truncated for series in tiff.series):
        raise ValueError("it is a stack that does not store each image as a page")
    return [_describe_page(file, page) for page in pages]


def _describe_page(file: BinaryIO, page: tifffile.TiffPage) -> Frame:
    if page.photometric not in _CHANNEL_COUNTS or page.imagedepth > 1:
        raise ValueError(f"it is not a grey or colour image: {page.photometric!r}, {page.shape}")
    if page.dtype is None or page.dtype.kind == "c":
        raise ValueError(f"its sample type is {page.dtype}")
    check_memory_limit(page.nbytes, "Decoding it", "Reduce its resolution")
    dtype = page.dtype
    white_level = None
    if dtype.kind in "bu" and dtype.itemsize <= 2:
        white_level = 2**page.bitspersample - 1
    is_grey_or_rgb = page.photometric in (*_GREY_PHOTOMETRICS, PHOTOMETRIC.RGB)
    orientation = page.tags.valueof("Orientation", 1)
    alpha = _get_alpha_type(page)
    is_inverted = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED)
    stored_shape = (page.imagelength, page.imagewidth)
    has_colour = page.photometric not in _GREY_PHOTOMETRICS
    if white_level == 1 or (white_level and white_level <= 255 and not is_grey_or_rgb):
        # Pillow has the colour conversions, and applies the orientation while it decodes.
        if orientation in (5, 6, 7, 8):
            stored_shape = stored_shape[::-1]
        return Frame(
            stored_shape=stored_shape,
            orientation=1,
            dtype=np.dtype(np.uint8),
            white_level=255,
            has_colour=has_colour,
            decode=partial(_decode_with_pillow, file, page.index),
        )
    if not is_grey_or_rgb and page.photometric != PHOTOMETRIC.SEPARATED:
        raise ValueError(f"{page.photometric!r} is not supported with {dtype} samples")
    return Frame(
        stored_shape=stored_shape,
        orientation=orientation,
        dtype=dtype,
        white_level=white_level,
        has_colour=has_colour,
        alpha=alpha,
        is_inverted=is_inverted,
        decode=lambda *_: _decode_page(page),
    )


def _get_alpha_type(page: tifffile.TiffPage) -> Alpha:
    if page.samplesperpixel == _CHANNEL_COUNTS[PHOTOMETRIC(page.photometric)]:
        return None
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not page.extrasamples:
        return "straight"  # Some writers omit the ExtraSamples tag of RGBA.
    if page.extrasamples not in _ALPHA_TYPES:
        raise ValueError(f"it has {page.samplesperpixel} channels, not all of them colour or alpha")
    return _ALPHA_TYPES[page.extrasamples]


def _decode_page(page: tifffile.TiffPage) -> np.ndarray:
    segment_ends = np.add(page.dataoffsets, page.databytecounts)
    if segment_ends.max() > page.parent.filehandle.size:
        raise ValueError("it is truncated")
    # The axes are planar channels, depth, height, width and interleaved channels.
    pixels = page.asarray(squeeze=False)[:, 0]
    return pixels.transpose(0, 3, 1, 2).reshape(-1, page.imagelength, page.imagewidth)


def _decode_with_pillow(
    file: BinaryIO, index: int, has_colour: bool, background: Background
) -> np.ndarray:
    with Image.open(file, formats=["TIFF"]) as image:
        image.seek(index)
        return decode_8_bit(image, has_colour, background)
