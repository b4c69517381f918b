"""Open an image file, and distinguish unreadable images from files of other types."""

import codecs
import mimetypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from PIL import Image, ImageFile, TiffImagePlugin

from ...errors import StorageError
from .frame import Frame
from .pillow import read_pillow_frames

_TEXT_PROBE_BYTES = 8192
# Media types that can contain a pixel array, in addition to `image/*`.
_ARRAY_TYPES = ("dicom", "octet-stream", "postscript", "x-hdf", "x-hdf5", "x-netcdf")


@contextmanager
def open_frames(path: Path) -> Iterator[list[Frame]]:
    """Yield the frames of an image file. They can be decoded until the context exits.

    Raises:
        StorageError: Reading the header or decoding a frame failed.
    """
    # Some libraries set this flag on import. Pillow would then pad a truncated file with grey.
    loads_truncated_images = ImageFile.LOAD_TRUNCATED_IMAGES
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    try:
        with path.open("rb") as file:
            signature = file.read(4)
            file.seek(0)
            if signature in TiffImagePlugin.PREFIXES:
                from .tiff import read_tiff_frames  # Lazy, because tifffile is slow to import.

                yield read_tiff_frames(file)
            else:
                yield read_pillow_frames(file)
    except Exception as error:  # The decoders share no base class of errors.
        reason = str(error)
        if isinstance(error, Image.UnidentifiedImageError):
            reason = "Pillow does not recognise its content"
        raise StorageError(
            f"{path} cannot be read as an image ({reason}). Convert it to PNG, or pass "
            f"`exclude={path.name!r}` to skip it."
        ) from error
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = loads_truncated_images


def has_image_suffix(path: Path) -> bool:
    """Return whether Pillow or the standard library knows the suffix as that of an image."""
    image_format = Image.registered_extensions().get(path.suffix.lower())
    if image_format in Image.SAVE.keys() & Image.OPEN:
        return True
    return _guess_media_type(path).startswith("image/")


def is_side_file(path: Path) -> bool:
    """Return whether a file that no decoder opens is known to be something other than an image."""
    if has_image_suffix(path):
        return False
    media_type = _guess_media_type(path)
    if not media_type:
        return is_text_file(path)
    _, _, subtype = media_type.partition("/")
    return subtype not in _ARRAY_TYPES


def is_text_file(path: Path) -> bool:
    """Return whether a file is text, by its media type or by its first bytes."""
    if _guess_media_type(path).startswith("text/"):
        return True
    with path.open("rb") as file:
        prefix = file.read(_TEXT_PROBE_BYTES)
    if not prefix:
        return not path.suffix  # With an unknown suffix, it may be a failed copy of an image.
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    # Text has no control characters other than white space (9 to 13) and 26 to 31.
    return not any(byte < 9 or 13 < byte < 26 for byte in prefix)


@cache
def _load_media_types() -> mimetypes.MimeTypes:
    """Return Python's built-in table, which does not depend on the operating system's."""
    return mimetypes.MimeTypes()


def _guess_media_type(path: Path) -> str:
    media_type, _ = _load_media_types().guess_file_type(path.name, strict=False)
    if media_type is None:
        return ""
    return media_type
