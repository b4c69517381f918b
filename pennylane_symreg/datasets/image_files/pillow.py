"""Every format but TIFF. Pillow identifies the file, and decodes it unless it would lose bits."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageMode

from .frame import Alpha, Background, Frame, split_planes

# EPS runs Ghostscript on the file, and IPTC can embed EPS. MPEG is video. Pillow ignores the
# offset, the scale and the third axis of FITS.
_DISABLED_FORMATS = ("EPS", "FITS", "IPTC", "MPEG")


@cache
def _list_formats(registered_formats: tuple[str, ...]) -> list[str]:
    formats = [name for name in registered_formats if name not in _DISABLED_FORMATS]
    # Formats without a signature come last, because they can accept a file of another format.
    # The most common formats come first, for speed.
    return sorted(
        formats, key=lambda name: (Image.OPEN[name][1] is None, name not in ("JPEG", "PNG"))
    )


def read_pillow_frames(file: BinaryIO) -> list[Frame]:
    """Return the frames of a file in any format that Pillow or one of its plugins opens."""
    Image.init()
    image = Image.open(file, formats=_list_formats(tuple(Image.ID)))
    if isinstance(image, ImageFile.StubImageFile):
        raise ValueError(f"Pillow has no decoder for {image.format}")
    indices = _list_frame_indices(image)
    orientation = _read_orientation(file, image)
    return [_describe_frame(file, image, index, orientation) for index in indices]


def decode_8_bit(image: Image.Image, has_colour: bool, background: Background) -> np.ndarray:
    """Return the grey or RGB planes of an image of up to 8 bits, composited on `background`."""
    if image.has_transparency_data:
        canvas = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    if image.mode not in ("1", "L", "RGB"):
        image = image.convert("RGB")
    if image.mode == "1" or (image.mode == "RGB" and not has_colour):
        image = image.convert("L")
    if image.mode == "L":
        return np.asarray(image)[None]
    # Separating the channels is faster in Pillow than in NumPy.
    planes = b"".join(image.tobytes("raw", band) for band in "RGB")
    return np.frombuffer(planes, np.uint8).reshape(3, image.height, image.width)


def _list_frame_indices(image: Any) -> list[int]:
    if image.format == "PSD":  # Its frames are the layers of the one image.
        return [image.tell()]
    if image.format == "MPO":  # A phone appends previews, depth maps and gain maps.
        entries = enumerate(image.mpinfo[0xB002])
        return [
            index
            for index, entry in entries
            if index == 0 or entry["Attribute"]["MPType"].startswith("Multi-Frame")
        ]
    return list(range(getattr(image, "n_frames", 1)))


def _describe_frame(file: BinaryIO, image: Image.Image, index: int, orientation: int) -> Frame:
    image.seek(index)
    dtype = np.dtype(ImageMode.getmode(image.mode).typestr)
    white_level = None
    if dtype.itemsize == 1:
        dtype = np.dtype(np.uint8)
        white_level = 255
    elif dtype.kind == "u":
        white_level = 65535
    precise_fields = {}
    if image.format in _PRECISE_READERS:
        precise_fields = _PRECISE_READERS[image.format](file, image)
    if precise_fields and index > 0:
        raise ValueError("it is an animation of more than 8 bits")
    frame = Frame(
        stored_shape=(image.height, image.width),
        orientation=orientation,
        dtype=dtype,
        white_level=white_level,
        has_colour=Image.getmodebase(image.mode) != "L",
        decode=partial(_decode_frame, image, index),
    )
    if precise_fields:
        return replace(frame, **precise_fields)
    return frame


def _read_orientation(file: BinaryIO, image: Image.Image) -> int:
    if image.format == "PNG":
        # Pillow decodes the pixels to reach the metadata after them, which few files have.
        content = _read_bytes(file)
        if not any(name in content for name in (b"eXIf", b"type exif", b"com.adobe.xmp")):
            return 1
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _decode_frame(
    image: Image.Image, index: int, has_colour: bool, background: Background
) -> np.ndarray:
    image.seek(index)
    if image.mode.startswith(("F", "I")):
        return split_planes(np.asarray(image))
    return decode_8_bit(image, has_colour, background)


def _read_bytes(file: BinaryIO, byte_count: int = -1) -> bytes:
    """Read from the start of `file`, and restore the position that Pillow relies on."""
    position = file.tell()
    file.seek(0)
    content = file.read(byte_count)
    file.seek(position)
    return content


def _describe_codec(
    file: BinaryIO, codec: str, bit_count: int, *, has_alpha: bool
) -> dict[str, Any]:
    """Return the fields of a `Frame` that imagecodecs decodes to unsigned integers.

    Args:
        file: The open image file.
        codec: The name of the format in imagecodecs.
        bit_count: The number of bits per channel.
        has_alpha: Whether the last channel is a straight alpha channel.
    """
    import imagecodecs  # Imported lazily, because only images of more than 8 bits need it.

    decode_bytes = getattr(imagecodecs, f"{codec}_decode")
    alpha: Alpha = None
    if has_alpha:
        alpha = "straight"
    return {
        "dtype": np.dtype(np.uint16),
        "white_level": 2**bit_count - 1,
        "alpha": alpha,
        "decode": lambda *_: split_planes(decode_bytes(_read_bytes(file))),
    }


def _describe_png(file: BinaryIO, image: Image.Image) -> dict[str, Any]:
    bit_count, colour_type = _read_bytes(file, 26)[24:]  # Fields of the IHDR chunk.
    if bit_count < 16:
        return {}
    fields = _describe_codec(file, "png", bit_count, has_alpha=image.has_transparency_data)
    return fields | {"has_colour": colour_type in (2, 6)}


def _describe_jpeg_2000(file: BinaryIO, image: Image.Image) -> dict[str, Any]:
    content = _read_bytes(file)
    sample_type = content[content.index(b"\xff\x4f\xff\x51") + 42]  # Ssiz, in the SIZ segment.
    is_signed, highest_bit = divmod(sample_type, 128)
    if image.mode in ("P", "PA") or (highest_bit == 7 and not is_signed):
        return {}
    fields = _describe_codec(file, "jpeg2k", highest_bit + 1, has_alpha=image.has_transparency_data)
    if is_signed or highest_bit > 15:
        fields |= {"dtype": np.dtype(np.int32), "white_level": None}
    return fields | {"is_inverted": image.mode == "CMYK"}


def _describe_avif(file: BinaryIO, image: Image.Image) -> dict[str, Any]:
    content = _read_bytes(file)
    flags = content[content.index(b"av1C") + 6]  # `high_bitdepth` is 0x40, `twelve_bit` 0x20.
    if not flags & 0x40:
        return {}
    bit_count = 10
    if flags & 0x20:
        bit_count = 12
    return _describe_codec(file, "avif", bit_count, has_alpha=image.has_transparency_data)


def _describe_ppm(file: BinaryIO, image: Any) -> dict[str, Any]:
    codec, _, offset, arguments = image.tile[0]
    is_deep_colour = image.mode == "RGB" and codec != "raw" and arguments[-1] > 255
    row_bytes = image.width * len(image.getbands())
    if is_deep_colour or image.mode == "I":
        row_bytes *= 2
    elif image.mode == "1":
        row_bytes = (image.width + 7) // 8
    if codec != "ppm_plain" and image.mode != "F":
        remainder = _read_bytes(file)[offset + image.height * row_bytes :]
        if re.match(rb"\s*P[1-6]\s", remainder):
            raise ValueError("it is a sequence of Netpbm images")
    if image.mode == "I":  # Pillow scales deep grey values to 16 bits.
        return {"dtype": np.dtype(np.uint16), "white_level": 65535}
    if not is_deep_colour:
        return {}

    def decode_raster(*_: object) -> np.ndarray:
        raster = _read_bytes(file)[offset:]
        if codec == "ppm_plain":
            values = np.array(re.sub(rb"#.*", b"", raster).split(), np.uint16)
        else:
            values = np.frombuffer(raster, ">u2", 3 * image.height * image.width)
        return split_planes(values.reshape(image.height, image.width, 3))

    return {"dtype": np.dtype(np.uint16), "white_level": arguments[-1], "decode": decode_raster}


def _describe_sgi(file: BinaryIO, image: Image.Image) -> dict[str, Any]:
    if _read_bytes(file, 4)[3] > 1:  # The number of bytes per channel.
        raise ValueError("Pillow reads only 8 of the 16 bits of an SGI file")
    return {}


# The formats of which Pillow keeps only 8 bits. Each function returns the fields of the `Frame`
# that must be replaced to keep all bits, which are none for an 8-bit file.
_PRECISE_READERS: dict[str | None, Callable[[BinaryIO, Any], dict[str, Any]]] = {
    "AVIF": _describe_avif,
    "JPEG2000": _describe_jpeg_2000,
    "PNG": _describe_png,
    "PPM": _describe_ppm,
    "SGI": _describe_sgi,
}
