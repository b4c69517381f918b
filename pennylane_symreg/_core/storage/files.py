"""Read and write one value per file: an NPZ archive of its arrays, with a JSON header."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...errors import StorageError
from ..retry import retry_call
from ..validation import check_memory_limit
from .codec import decode_value, encode_value

FORMAT_VERSION = 5
PARTIAL_SUFFIX = ".partial"

PathLike = str | os.PathLike[str]

_FORMAT_NAME = "pennylane_symreg"
_HEADER_FILE_NAME = "header.json"
_RENAME_RETRY_DELAYS = (0.01, 0.03, 0.1, 0.3, 1, 2)  # In seconds.


writes_discarded = ContextVar("writes_discarded", default=False)
"""True under `plan`, whose results are placeholders."""


@contextmanager
def open_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a binary file that becomes `path` once complete. A crash leaves `path` as it was."""
    if writes_discarded.get():
        yield io.BytesIO()
        return
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        # On Windows, a virus scanner or a reader may briefly lock either file.
        retry_call(
            lambda: partial_path.replace(path),
            lambda error: isinstance(error, PermissionError),
            _RENAME_RETRY_DELAYS,
        )
    finally:
        partial_path.unlink(missing_ok=True)


def write_file(path: PathLike, value: object) -> None:
    """Store `value` at exactly `path`, in one atomic step."""
    arrays: list[np.ndarray] = []
    content = encode_value(value, arrays)
    header = {"format": _FORMAT_NAME, "version": FORMAT_VERSION, "n_arrays": len(arrays)}
    with open_atomically(path) as file:
        _write_archive(file, header | {"content": content}, arrays)


def read_file(path: PathLike) -> Any:
    """Return the value that `write_file` stored.

    Raises:
        StorageError: If the file is damaged, was not written by this package, or has a newer
            format.
    """
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                total_bytes = sum(member.file_size for member in archive.infolist())
                check_memory_limit(total_bytes, "Its content", "No model is that large.")
                header = _read_header(archive, path)
                arrays = [_read_array(archive, index) for index in range(header["n_arrays"])]
            return decode_value(header["content"], arrays, header["version"])
        except StorageError:
            raise
        except Exception as error:  # zipfile, json, NumPy or a constructor may detect corruption.
            raise StorageError(
                f"{path} is damaged, or was not written by pennylane_symreg ({error}). "
                "Restore it from a copy, or save it again."
            ) from error


def _write_archive(file: IO[bytes], header: dict[str, Any], arrays: list[np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER_FILE_NAME), json.dumps(header, allow_nan=False))
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _read_header(archive: zipfile.ZipFile, path: PathLike) -> dict[str, Any]:
    header = json.loads(archive.read(_HEADER_FILE_NAME))
    if header["format"] != _FORMAT_NAME:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] > FORMAT_VERSION:
        raise StorageError(
            f"{path} has the newer format version {header['version']}, and this release reads up "
            f"to version {FORMAT_VERSION}. Upgrade pennylane_symreg."
        )
    return header


def _read_array(archive: zipfile.ZipFile, index: int) -> np.ndarray:
    with archive.open(f"{index}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # The checksum is only compared once a member is read to its end.
            raise ValueError(f"array {index} is longer than its shape says")
    return array
