"""File names, data types and consistency checks in `load_idx`."""

import gzip
import struct

import numpy as np
import pytest

from pennylane_symreg.datasets import load_idx
from pennylane_symreg.errors import StorageError

TYPE_CODES = {"u1": 0x08, ">i2": 0x0B, ">f4": 0x0D}
STANDARD_PATTERN = "{}-{}-idx{}-ubyte"


def write_idx(path, array, dtype):
    header = struct.pack(f">HBB{array.ndim}I", 0, TYPE_CODES[dtype], array.ndim, *array.shape)
    content = header + array.astype(dtype).tobytes()
    if path.suffix == ".gz":
        content = gzip.compress(content)
    path.write_bytes(content)


def write_data_set(directory, pattern, image_dtype="u1", n_samples=6):
    """Write four files whose names are `pattern` with the split, content and number of axes."""
    images = np.arange(n_samples * 6).reshape(-1, 2, 3) % 250
    labels = np.arange(n_samples) % 3 + 10
    test_split = "t10k"
    if "emnist" in pattern:
        test_split = "test"
    for split in ("train", test_split):
        write_idx(directory / pattern.format(split, "images", 3), images, image_dtype)
        write_idx(directory / pattern.format(split, "labels", 1), labels, "u1")
    return [images, labels, images, labels]


@pytest.mark.parametrize(
    ("pattern", "image_dtype"),
    [
        ("{}-{}-idx{}-ubyte.gz", "u1"),
        ("{}-{}.idx{}-ubyte", ">i2"),
        ("emnist-letters-{}-{}-idx{}-ubyte", ">f4"),
    ],
)
def test_file_name_and_dtype_variants_round_trip(pattern, image_dtype, tmp_path):
    expected_arrays = write_data_set(tmp_path, pattern, image_dtype, n_samples=10_000)
    for actual, expected in zip(load_idx(tmp_path), expected_arrays, strict=True):
        np.testing.assert_array_equal(actual, expected)
        assert actual.dtype.isnative
        assert actual.flags.writeable
    assert set(load_idx(tmp_path, classes=[10, 12]).y_test) == {10, 12}
    with pytest.raises(ValueError, match="from 10 to 12"):
        load_idx(tmp_path, classes=[0])


def test_prefix_selects_data_set_and_missing_file_raises(tmp_path):
    write_data_set(tmp_path, f"emnist-digits-{STANDARD_PATTERN}", n_samples=3)
    write_data_set(tmp_path, f"emnist-letters-{STANDARD_PATTERN}")
    with pytest.raises(ValueError, match=r"emnist-digits-.*`prefix`"):
        load_idx(tmp_path)
    assert len(load_idx(tmp_path, prefix="emnist-digits").y_train) == 3
    (tmp_path / "emnist-letters-test-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match="t10k-labels"):
        load_idx(tmp_path, prefix="emnist-letters")


def test_conflicting_duplicate_files_raise(tmp_path):
    write_data_set(tmp_path, STANDARD_PATTERN)
    write_data_set(tmp_path, f"{STANDARD_PATTERN}.gz")
    assert len(load_idx(tmp_path).y_train) == 6
    write_data_set(tmp_path, STANDARD_PATTERN, n_samples=3)
    with pytest.raises(StorageError, match=r"idx3-ubyte and .*idx3-ubyte\.gz"):
        load_idx(tmp_path)


@pytest.mark.parametrize("name", ["t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"])
def test_shape_mismatch_error_names_file(name, tmp_path):
    write_data_set(tmp_path, STANDARD_PATTERN)
    write_idx(tmp_path / name, np.zeros((6, 3, 2)), "u1")
    with pytest.raises(StorageError, match=rf"{name} .* shape"):
        load_idx(tmp_path)
