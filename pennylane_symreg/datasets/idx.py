"""Data sets of four IDX files, the format of MNIST, KMNIST, EMNIST and others."""

import gzip
import math
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core.storage.files import PathLike
from .._core.types import ArrayPair
from ..errors import StorageError

STANDARD_FILE_NAMES = {
    ("train", "images"): "train-images-idx3-ubyte",
    ("train", "labels"): "train-labels-idx1-ubyte",
    ("test", "images"): "t10k-images-idx3-ubyte",
    ("test", "labels"): "t10k-labels-idx1-ubyte",
}
"""The usual file name for each (split, content), in the order of the fields of `ImageSet`."""

_DTYPES_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_FILE_NAME_PATTERN = re.compile(
    r"(?P<prefix>.*?)(?P<split>train|t10k|test)[-_.](?P<content>images|labels)"
    r"[-_.]idx\d[-_.][a-z]+(\.gz)?"
)
_GZIP_SIGNATURE = b"\x1f\x8b"


class ImageSet(NamedTuple):
    """Images and their labels, in the published split."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def __repr__(self) -> str:
        shapes = f"X_train={self.X_train.shape}, X_test={self.X_test.shape}"
        return f"ImageSet({shapes}, classes={np.unique(self.y_train).tolist()})"


def load_idx(
    folder: PathLike, *, classes: Iterable[int] | None = None, prefix: str = ""
) -> ImageSet:
    """Load any data set of four IDX files, such as KMNIST or EMNIST.

    The files may be gzipped, and may have names like `train-images-idx3-ubyte`,
    `t10k-labels.idx1-ubyte` or `emnist-letters-test-images-idx3-ubyte.gz`. The arrays are returned
    as they are stored. EMNIST stores its images transposed.

    Args:
        folder: The directory that contains the four files.
        classes: The labels to select. They are not renumbered.
        prefix: The prefix of the file names, if `folder` contains several data sets.

    Returns:
        `X_train, y_train, X_test, y_test`.

    Raises:
        FileNotFoundError: A file is not in `folder`.
        StorageError: A file is damaged.

    Examples:
        >>> load_idx("kmnist", classes=(0, 1))  # doctest: +SKIP
        ImageSet(X_train=(12000, 28, 28), X_test=(2000, 28, 28), classes=[0, 1])
    """
    paths = find_idx_files(Path(folder).expanduser(), prefix=prefix)
    arrays = [parse_idx(path, read_decompressed(path)) for path in paths]
    available_classes = np.unique(_get_classes(arrays[1])).tolist()
    selected_classes = validate_classes(classes, available_classes)
    return build_image_set(paths, arrays, selected_classes)


def validate_classes(
    classes: Iterable[int] | None, available_classes: Sequence[int]
) -> list[int] | None:
    """Return `classes` as a list of labels from `available_classes`, or None to select all."""
    if classes is None:
        return None
    selected_classes: list[Any] = [classes]
    if np.iterable(classes):
        selected_classes = list(classes)
    if not selected_classes or any(label not in available_classes for label in selected_classes):
        raise ValueError(
            f"`classes` is {classes!r}. Pass labels from {available_classes[0]} to "
            f"{available_classes[-1]}, such as {tuple(available_classes[:2])}."
        )
    return selected_classes


def find_idx_files(
    directory: Path, *, prefix: str = "", remedy: str = "Put all four files there."
) -> list[Path]:
    """Return the paths of a data set's four files, in the order of the fields of `ImageSet`.

    Args:
        directory: The directory to search.
        prefix: The required prefix of the file names, in any case.
        remedy: The last sentence of the error message for a missing file.
    """
    data_sets = _group_idx_files(directory, prefix)
    if len(data_sets) > 1:
        raise ValueError(
            f"{directory} contains the data sets {sorted(data_sets)}. Pass one of these as "
            "`prefix`."
        )
    candidates = next(iter(data_sets.values()), {})
    paths = []
    for key, standard_name in STANDARD_FILE_NAMES.items():
        if key not in candidates:
            raise FileNotFoundError(
                f"No file like {standard_name}, gzipped or not, is in {directory}. {remedy}"
            )
        _check_duplicates(candidates[key])
        paths.append(candidates[key][0])
    return paths


def read_decompressed(path: Path) -> bytes:
    """Read the file at `path`, and decompress it if it is gzipped, regardless of its suffix."""
    content = path.read_bytes()
    if not content.startswith(_GZIP_SIGNATURE):
        return content
    try:
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise StorageError(f"{path} is damaged ({error}). Replace it.") from error


def parse_idx(path: Path, content: bytes) -> np.ndarray:
    """Return the array in the decompressed `content` of an IDX file. Errors name `path`."""
    # The header is two zero bytes, a type code, the number of axes, and 4 bytes for each axis.
    if len(content) >= 4 and content.startswith(b"\0\0"):
        type_code = content[2]
        ndim = content[3]
        if type_code in _DTYPES_BY_CODE and ndim > 0:
            dtype = np.dtype(_DTYPES_BY_CODE[type_code])
            header_size = 4 + 4 * ndim
            shape = [
                int.from_bytes(content[offset : offset + 4], "big")
                for offset in range(4, header_size, 4)
            ]
            if len(content) == header_size + dtype.itemsize * math.prod(shape):
                return np.frombuffer(content, dtype, offset=header_size).reshape(shape)
    raise StorageError(f"{path} is damaged: it is not a complete IDX file. Replace it.")


def build_image_set(
    paths: list[Path], arrays: list[np.ndarray], classes: list[int] | None
) -> ImageSet:
    """Check that four arrays are consistent, and select classes from them.

    Args:
        paths: The file of each array, for error messages.
        arrays: The arrays, in the order of the fields of `ImageSet`.
        classes: The labels to select, or None for all.
    """
    _check_shapes(paths, arrays)
    train_images, train_labels, test_images, test_labels = arrays
    X_train, y_train = _select_classes(train_images, train_labels, classes)
    X_test, y_test = _select_classes(test_images, test_labels, classes)
    return ImageSet(X_train, y_train, X_test, y_test)


def _group_idx_files(directory: Path, prefix: str) -> dict[str, dict[tuple[str, str], list[Path]]]:
    """Group the IDX files in `directory` that match `prefix` by data set, split and content."""
    if not directory.is_dir():
        return {}
    data_sets: dict[str, dict[tuple[str, str], list[Path]]] = {}
    for path in sorted(directory.iterdir()):
        name = path.name.lower()
        if name.startswith(".") or not name.startswith(prefix.lower()):
            continue
        match = _FILE_NAME_PATTERN.fullmatch(name)
        if match is None or not path.is_file():
            continue
        split = match["split"].replace("t10k", "test")
        candidates = data_sets.setdefault(match["prefix"], {})
        candidates.setdefault((split, match["content"]), []).append(path)
    return data_sets


def _check_duplicates(paths: list[Path]) -> None:
    """Raise if the `paths` for one array, such as a gzipped and a plain file, differ in content."""
    for path in paths[1:]:
        if read_decompressed(path) != read_decompressed(paths[0]):
            raise StorageError(
                f"{paths[0]} and {path} name the same array, but their contents, and so their "
                "checksums, differ. Remove one of them."
            )


def _check_shapes(paths: list[Path], arrays: list[np.ndarray]) -> None:
    """Raise if the shapes of the four `arrays`, which were read from `paths`, are inconsistent."""
    image_shape = arrays[0].shape[1:]
    for index in (0, 2):
        images, labels = arrays[index : index + 2]
        images_path, labels_path = paths[index : index + 2]
        if len(images) != len(labels) or images.ndim < 2:
            raise StorageError(
                f"{images_path} contains {len(images)} images, but {labels_path} contains "
                f"{len(labels)} labels. Replace them with files of the same data set."
            )
        if labels.ndim > 2:
            raise StorageError(
                f"{labels_path} has shape {labels.shape}, so it does not contain labels. "
                "Replace it."
            )
        if images.shape[1:] != image_shape:
            raise StorageError(
                f"{images_path} contains images of shape {images.shape[1:]}, but {paths[0]} of "
                f"shape {image_shape}. Replace them with files of the same data set."
            )


def _select_classes(images: np.ndarray, labels: np.ndarray, classes: list[int] | None) -> ArrayPair:
    """Return writable copies of the samples of some classes, in native byte order.

    Args:
        images: The images of one split.
        labels: Their labels. Integers are converted to `int64`.
        classes: The labels to select, or None for all.
    """
    if classes is not None:
        is_selected = np.isin(_get_classes(labels), classes)
        images = images[is_selected]
        labels = labels[is_selected]
    image_dtype = images.dtype.newbyteorder("=")
    label_dtype: np.dtype = np.dtype(np.int64)
    if labels.dtype.kind == "f":
        label_dtype = labels.dtype.newbyteorder("=")
    return images.astype(image_dtype), labels.astype(label_dtype)


def _get_classes(labels: np.ndarray) -> np.ndarray:
    """Return the class of each image. QMNIST's `labels` have several columns, the class first."""
    if labels.ndim == 1:
        return labels
    return labels[:, 0]
