"""MNIST and Fashion-MNIST, from IDX files on disk or from a verified download."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.storage.files import PathLike
from ..errors import StorageError
from .idx import (
    STANDARD_FILE_NAMES,
    ImageSet,
    build_image_set,
    find_idx_files,
    parse_idx,
    read_decompressed,
    validate_classes,
)

_PUBLISHED_SAMPLE_COUNTS = (60_000, 10_000)


class _Source(NamedTuple):
    """The name, the download URL and the checksums of a published data set."""

    name: str
    url: str
    # SHA-256 of each file after decompression, since mirrors compress differently.
    hashes: tuple[str, ...]


_MNIST = _Source(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist",
    (
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)
_FASHION_MNIST = _Source(
    "fashion-mnist",
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
    (
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)


def load_mnist(
    folder: PathLike | None = None,
    *,
    classes: Iterable[int] | None = None,
    mirror: str | None = None,
) -> ImageSet:
    """Load the MNIST handwritten digits.

    The data set is by Y. LeCun, C. Cortes and C. Burges, from NIST's data, under CC BY-SA 3.0.

    Args:
        folder: The directory that contains the four IDX files, gzipped or not, directly or in a
            subdirectory `mnist`. The default is the environment variable `SYMREG_DATA`. Without
            either, the files are downloaded once into the user's cache.
        classes: The labels to select, such as `(0, 1)`. They are not renumbered.
        mirror: An alternative base URL from which to download the four `.gz` files.

    Returns:
        `X_train, y_train, X_test, y_test`.

    Raises:
        FileNotFoundError: A file is not in `folder`.
        StorageError: A file is damaged, or belongs to another data set.
        OSError: The download failed.

    Examples:
        >>> load_mnist(classes=(0, 1))  # doctest: +SKIP
        ImageSet(X_train=(12665, 28, 28), X_test=(2115, 28, 28), classes=[0, 1])
    """
    return _load_data_set(_MNIST, folder, classes, mirror)


def load_fashion_mnist(
    folder: PathLike | None = None,
    *,
    classes: Iterable[int] | None = None,
    mirror: str | None = None,
) -> ImageSet:
    """Load the Fashion-MNIST images of clothing. Class 0 is T-shirts, and class 1 trousers.

    The data set is by H. Xiao, K. Rasul and R. Vollgraf, copyright 2017 Zalando SE, under the MIT
    licence. The result and the errors are those of `load_mnist`.

    Args:
        folder: As in `load_mnist`, with the subdirectory `fashion-mnist`.
        classes: The labels to select, such as `(0, 1)`. They are not renumbered.
        mirror: An alternative base URL from which to download the four `.gz` files.

    Examples:
        >>> load_fashion_mnist(classes=(0, 1))  # doctest: +SKIP
        ImageSet(X_train=(12000, 28, 28), X_test=(2000, 28, 28), classes=[0, 1])
    """
    return _load_data_set(_FASHION_MNIST, folder, classes, mirror)


def _load_data_set(
    source: _Source, directory: PathLike | None, classes: Iterable[int] | None, mirror: str | None
) -> ImageSet:
    selected_classes = validate_classes(classes, range(10))
    if not directory:
        directory = os.environ.get("SYMREG_DATA")
    if directory:
        paths = _find_local_files(source, Path(directory).expanduser())
    else:
        paths = _download_files(source, mirror)
    arrays = [
        _read_verified_array(path, sha256)
        for path, sha256 in zip(paths, source.hashes, strict=True)
    ]
    return build_image_set(paths, arrays, selected_classes)


def _find_local_files(source: _Source, directory: Path) -> list[Path]:
    subdirectory = directory / source.name
    if subdirectory.is_dir():
        directory = subdirectory
    remedy = (
        f"Put the four {source.name} files there, or omit `folder` and unset SYMREG_DATA to "
        "download them."
    )
    return find_idx_files(directory, remedy=remedy)


def _download_files(source: _Source, mirror: str | None) -> list[Path]:
    base_url = source.url
    if mirror:
        base_url = mirror
    paths = []
    for file_name, sha256 in zip(STANDARD_FILE_NAMES.values(), source.hashes, strict=True):
        url = f"{base_url.rstrip('/')}/{file_name}.gz"
        paths.append(_download_file(source.name, url, sha256))
    return paths


def _download_file(data_set_name: str, url: str, sha256: str) -> Path:
    """Return the path of a decompressed file in the cache, downloading it if necessary.

    Args:
        data_set_name: The subdirectory of the cache.
        url: The URL of the gzipped file.
        sha256: The expected checksum after decompression.
    """
    import pooch  # Lazy, because the import warns in a notebook without widgets.

    def download_decompressed(url: str, output_file: str, pooch_instance: object) -> None:
        downloader = pooch.HTTPDownloader()
        downloader(url, output_file, pooch_instance)
        output_path = Path(output_file)
        output_path.write_bytes(read_decompressed(output_path))

    try:
        path = pooch.retrieve(
            url,
            known_hash=f"sha256:{sha256}",
            fname=Path(url).stem,
            path=pooch.os_cache("pennylane_symreg") / data_set_name,
            downloader=download_decompressed,
        )
    except ValueError as error:
        raise StorageError(
            f"{url} did not return the published file. Try again, or pass another `mirror`."
        ) from error
    except OSError as error:
        raise OSError(
            f"Could not download {url} ({error}). Pass another `mirror`, or copy the four "
            f"{data_set_name} files to a directory and pass it as `folder`."
        ) from error
    return Path(path)


def _read_verified_array(path: Path, sha256: str) -> np.ndarray:
    """Read the IDX file at `path`. If it has a published sample count, it must match `sha256`."""
    content = read_decompressed(path)
    array = parse_idx(path, content)
    if len(array) in _PUBLISHED_SAMPLE_COUNTS and hashlib.sha256(content).hexdigest() != sha256:
        raise StorageError(
            f"{path} is damaged or belongs to another data set: its checksum is not the "
            "published one. Replace it, or read another data set with `load_idx`."
        )
    return array
