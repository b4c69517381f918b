"""The loader for image files that are stored in one subdirectory for each class."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .._core.storage.files import PathLike
from .._core.validation import check_memory_limit, validate_array, validate_choice, validate_integer
from ..errors import StorageError
from .image_files.frame import Background, Frame
from .image_files.reader import has_image_suffix, is_side_file, is_text_file, open_frames
from .image_files.scan import list_class_files, list_entries

_MAX_DEFAULT_SIDE = 256
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
# File managers show an image with one of these names as the icon of its directory.
_DIRECTORY_ICON_STEMS = {"cover", "folder"}
# An image is erased if a white background leaves less than this fraction of its contrast on black.
_MIN_CONTRAST_RATIO = 0.02
# An area mean that is exactly half-way between two integers has a rounding error of either sign.
# The margin rounds all of them up, so that mirrored images give mirrored bytes.
_ROUNDING_OFFSET = 0.5 + 1e-10


class _Header(NamedTuple):
    """The metadata of a frame, which remains available after its file is closed."""

    shape: tuple[int, int]
    dtype: np.dtype
    has_colour: bool
    has_white_level: bool
    needs_pixel_range: bool


def load_image_folder(
    folder: PathLike,
    *,
    size: int | Sequence[int] | None = None,
    mode: str | None = None,
    frames: Literal["all", "first"] | None = None,
    pixel_range: tuple[float, float] | None = None,
    background: Background | None = None,
    exclude: str | Iterable[str] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Load the images in each subdirectory, with the subdirectory's name as their label.

    Images may differ in size, bit depth and format, and may be in nested directories or behind
    symbolic links. The EXIF orientation is applied. Hidden files, system files, side files such as
    annotations, and the icon of `folder` (`cover.*` or `folder.*`) are skipped. Any other file that
    is not loaded raises an error that names it.

    Args:
        folder: The directory that contains one subdirectory for each class.
        size: `(height, width)`, or the side of a square. Images are stretched to it by area means.
            The default is the most common size, reduced to a longer side of at most 256.
        mode: `"L"` for grey, or `"RGB"`. The default is grey unless some image has colour.
        frames: Required for multi-page and animated files. `"all"` makes each frame a sample, and
            `"first"` loads only the first.
        pixel_range: The values that become 0 and 255 in images whose format defines no white
            level. Required for signed and 32-bit integers. Without it, floating-point images keep
            their values. Values outside it are not clipped.
        background: The colour behind transparent pixels, `"white"` or `"black"`. The default is
            white, and rejects an image that white would erase.
        exclude: Glob patterns of files and directories to skip, such as `"*.npy"` or `"*/masks"`.
            They are matched from the right against the path relative to `folder`.

    Returns:
        `X, y`, sorted by class, file name and frame. `X` has the shape `(n, height, width)`, with a
        last axis of 3 for colour. Pixels are from 0 to 255: `uint8`, or floats if an image has more
        than 8 bits.

    Raises:
        FileNotFoundError: `folder` is missing, or no subdirectory contains an image.
        StorageError: A file cannot be read, or a symbolic link is broken.
        ValueError: A file needs `frames`, `pixel_range` or `background`, or an image is in no
            class.

    Examples:
        >>> import tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     for name in ("cats", "ducks"):
        ...         Path(directory, name).mkdir()
        ...         Image.new("L", (4, 3), len(name)).save(Path(directory, name, "a.png"))
        ...     X, y = load_image_folder(directory)
        >>> X.shape, y.tolist()
        ((2, 3, 4), ['cats', 'ducks'])
    """
    validate_choice(mode, "mode", (None, "L", "RGB"))
    validate_choice(frames, "frames", (None, "all", "first"))
    validate_choice(background, "background", (None, "white", "black"))
    shape = _validate_size(size)
    intensity_range = _validate_pixel_range(pixel_range)
    if isinstance(exclude, str):
        exclude = [exclude]
    root = Path(folder).expanduser()
    file_headers, labels = _scan_classes(root, list(exclude), frames)
    if pixel_range is None:
        _check_scales(file_headers)

    headers = [header for frame_headers in file_headers.values() for header in frame_headers]
    if shape is None:
        shape = _choose_shape([header.shape for header in headers])
    has_colour = mode == "RGB" or (mode is None and any(header.has_colour for header in headers))
    dtype = _choose_dtype({header.dtype for header in headers})
    channel_count = 1
    if has_colour:
        channel_count = 3
    array_shape = (len(headers), *shape, channel_count)
    byte_count = dtype.itemsize * math.prod(array_shape)
    check_memory_limit(byte_count, "Loading the images", "Pass a smaller `size`.")

    X = np.empty(array_shape, dtype)
    read_pixels = partial(
        Frame.read_pixels, shape=shape, has_colour=has_colour, pixel_range=intensity_range
    )
    index = 0
    for path, frame_headers in file_headers.items():
        for pixels in _read_frames(path, len(frame_headers), read_pixels, background):
            _store_pixels(pixels, X[index])
            index += 1
    if not has_colour or (mode is None and all(map(_has_equal_channels, X))):
        X = np.ascontiguousarray(X[..., 0])
    return X, np.array(labels)


def _read_frames(
    path: Path,
    frame_count: int,
    read_pixels: Callable[..., np.ndarray],
    background: Background | None,
) -> Iterator[np.ndarray]:
    """Yield the pixels of the first frames of a file.

    Args:
        path: The image file.
        frame_count: The number of frames to read.
        read_pixels: `Frame.read_pixels`, with all arguments bound except the frame and background.
        background: The colour behind transparent pixels, or None for white.

    Raises:
        ValueError: `background` is None, and a white background would erase a frame.
    """
    with open_frames(path) as frames:
        for frame in frames[:frame_count]:
            if background is not None:
                yield read_pixels(frame, background=background)
                continue
            pixels = read_pixels(frame, background="white")
            if _is_erased(pixels, partial(read_pixels, frame, background="black")):
                break  # `open_frames` would report an error in its block as a decoder's.
            yield pixels
        else:
            return
    raise ValueError(
        f"{path} has white shapes on a transparent background, so it would load as a blank image. "
        "Pass `background='black'`, or `background='white'` to load it blank."
    )


def _is_erased(on_white: np.ndarray, read_on_black: Callable[[], np.ndarray]) -> bool:
    """Return whether the image `on_white` is blank, but the result of `read_on_black` is not."""
    threshold = 255 * (1 - _MIN_CONTRAST_RATIO)
    if on_white[0, 0, 0] < threshold or on_white.min() < threshold:  # The first test is for speed.
        return False
    return bool(np.ptp(on_white) < _MIN_CONTRAST_RATIO * np.ptp(read_on_black()))


def _has_equal_channels(image: np.ndarray) -> bool:
    return bool((image == image[..., :1]).all())


def _store_pixels(pixels: np.ndarray, target: np.ndarray) -> None:
    # NumPy copies whole planes several times faster than it interleaves their channels.
    planes = np.broadcast_to(pixels, target.shape)
    for channel in range(target.shape[2]):
        plane = planes[..., channel]
        if target.dtype == np.uint8 and plane.dtype != np.uint8:
            plane = plane.astype(float, copy=False) + _ROUNDING_OFFSET
        target[..., channel] = plane


def _validate_size(size: int | Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = [validate_integer(side, "size") for side in np.ravel(size).tolist()]
    if len(sides) not in (1, 2):
        raise ValueError(f"`size` is {size!r}. Pass (height, width), or one number.")
    return sides[0], sides[-1]


def _validate_pixel_range(pixel_range: tuple[float, float] | None) -> tuple[float, float]:
    if pixel_range is None:
        return 0, 255
    values = validate_array(pixel_range, "pixel_range")
    if values.shape != (2,) or values[0] >= values[1]:
        raise ValueError(f"`pixel_range` is {pixel_range!r}. Pass (low, high), with low < high.")
    return float(values[0]), float(values[1])


def _scan_classes(
    root: Path, exclude: Sequence[str], frames: str | None
) -> tuple[dict[Path, list[_Header]], list[str]]:
    """Return the headers of the frames to load from each file, and the label of each frame.

    Args:
        root: The directory of the data set.
        exclude: As in `load_image_folder`.
        frames: As in `load_image_folder`.
    """
    if not root.is_dir():
        raise FileNotFoundError(
            f"`folder` is {root}, which is not a directory. Pass the directory that contains one "
            "subdirectory for each class."
        )
    entries = list_entries(root, root, exclude)
    file_headers = {}
    labels = []
    for directory in filter(Path.is_dir, entries):
        paths = list_class_files(directory, root, exclude)
        for path in paths:
            headers = _select_frames(path, _read_headers(path), frames)
            if headers:
                file_headers[path] = headers
                labels += [directory.name] * len(headers)
        has_images = bool(labels) and labels[-1] == directory.name
        if not has_images:
            _check_empty_class(directory, paths)
    if not labels:
        raise FileNotFoundError(
            f"No subdirectory of {root} contains an image. Put each class in its own subdirectory, "
            f"as in {root / 'cats' / 'first.png'}."
        )
    _check_splits(root, file_headers, set(labels))
    _check_unlabelled_images(root, filter(Path.is_file, entries))
    return file_headers, labels


def _read_headers(path: Path) -> list[_Header]:
    """Return a header for each frame of an image file, and none for a side file."""
    try:
        with open_frames(path) as frames:
            headers = []
            for frame in frames:
                has_white_level = frame.white_level is not None
                needs_levels = frame.alpha is not None or frame.is_inverted
                is_plain_float = frame.dtype.kind == "f" and not needs_levels
                header = _Header(
                    shape=frame.shape,
                    dtype=frame.dtype,
                    has_colour=frame.has_colour,
                    has_white_level=has_white_level,
                    needs_pixel_range=not (has_white_level or is_plain_float),
                )
                headers.append(header)
            return headers
    except StorageError:
        if is_side_file(path):
            return []
        raise


def _select_frames(path: Path, headers: list[_Header], frames: str | None) -> list[_Header]:
    if frames == "first":
        return headers[:1]
    if frames is None and len(headers) > 1:
        raise ValueError(
            f"{path} has {len(headers)} frames. Pass `frames='all'` to load each as a sample, or "
            "`frames='first'` to load only the first."
        )
    return headers


def _check_empty_class(directory: Path, paths: Sequence[Path]) -> None:
    """Raise if `paths` in the imageless `directory` may be archives, documents or videos."""
    for path in paths:
        if not is_text_file(path):
            raise StorageError(
                f"{directory} contains files, such as {path}, but no image. Convert them to PNG, "
                f"or pass `exclude={directory.name!r}` if it is not a class."
            )


def _check_splits(root: Path, paths: Iterable[Path], labels: set[str]) -> None:
    """Raise if the subdirectories of `root` are splits, such as train and test, and not classes.

    Args:
        root: The directory of the data set.
        paths: The image files.
        labels: The names of the subdirectories that contain images.
    """
    if len(labels) == 1:
        is_above_classes = all(path.parent.parent != root for path in paths)
    else:
        are_splits = {label.lower() for label in labels} <= _SPLITS
        is_above_classes = are_splits and any(path.parent.parent != root for path in paths)
    if is_above_classes:
        raise ValueError(
            f"The subdirectories of {root} are {sorted(labels)}, which contain more directories "
            f"and do not look like classes. Pass one of them, such as {root / max(labels)}."
        )


def _check_unlabelled_images(root: Path, paths: Iterable[Path]) -> None:
    """Raise if `paths`, the files directly in `root`, include an image other than its icon."""
    names = []
    for path in paths:
        if path.stem.lower() in _DIRECTORY_ICON_STEMS:
            continue
        with suppress(StorageError):
            if has_image_suffix(path) or _read_headers(path):
                names.append(path.name)
    if names:
        subject = f"{len(names)} images in {root} are"
        if len(names) == 1:
            subject = f"An image in {root} is"
        raise ValueError(
            f"{subject} in no class directory: {', '.join(names[:5])}. Move each into a class, or "
            "pass its name in `exclude`."
        )


def _check_scales(file_headers: dict[Path, list[_Header]]) -> None:
    """Raise if the images cannot be put on a common scale without `pixel_range`."""
    has_any_white_level = any(
        header.has_white_level for headers in file_headers.values() for header in headers
    )
    for path, headers in file_headers.items():
        for header in headers:
            if header.needs_pixel_range or (has_any_white_level and not header.has_white_level):
                raise ValueError(
                    f"{path} has {header.dtype.name} pixels, which define no black and white "
                    "levels. Pass them as `pixel_range`, such as (0, 1) or (0, 65535). "
                    "`pixel_range=(0, 255)` keeps the stored values."
                )


def _choose_shape(shapes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """Return the most common of `shapes`, limited in size. Ties are resolved by median area."""
    counts = Counter(shapes)
    max_count = max(counts.values())
    common_shapes = sorted((shape for shape in counts if counts[shape] == max_count), key=math.prod)
    height, width = common_shapes[len(common_shapes) // 2]
    scale = min(1, _MAX_DEFAULT_SIDE / max(height, width))
    return max(1, round(scale * height)), max(1, round(scale * width))


def _choose_dtype(dtypes: set[np.dtype]) -> np.dtype:
    if dtypes == {np.dtype(np.uint8)}:
        return np.dtype(np.uint8)
    return np.result_type(np.float32, *dtypes)
