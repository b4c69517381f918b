"""The file format: round trips, corrupt files, atomic writes and fingerprints."""

import itertools
import json
import os
import pickle
import zipfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pennylane_symreg._core.storage import compute_fingerprint, read_file, storable, write_file
from pennylane_symreg._core.storage.files import FORMAT_VERSION
from pennylane_symreg.errors import StorageError

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.complex_numbers()
NESTED_VALUES = st.recursive(
    SCALARS,
    lambda items: (
        st.lists(items, max_size=3)
        | st.tuples(items, items)
        | st.dictionaries(st.sampled_from(["array", "tuple", 3, (1, 2)]), items, max_size=3)
    ),
    max_leaves=8,
)


@storable("StoredPoint")
@dataclass(frozen=True)
class StoredPoint:
    x: float
    tags: tuple


def rewrite_archive_member(path, member_name, transform):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member_name] = transform(members[member_name])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def edit_header(path, **entries):
    rewrite_archive_member(path, "header.json", lambda text: json.dumps(json.loads(text) | entries))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(NESTED_VALUES)
def test_nested_values_round_trip_with_types(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "value"
    write_file(path, value)
    assert repr(read_file(path)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=np.uint8).reshape(2, 3).T,
        np.array([1j, np.nan]),
        np.array(["a", "é"]),
        np.array([["a", None], [1, 2.5]], dtype=object),
        np.empty((0, 2)),
        np.array(2.0),
    ],
)
def test_arrays_round_trip_with_dtype_and_shape(tmp_path, array):
    write_file(tmp_path / "a", [StoredPoint(1.5, ("b",)), array])
    point, loaded_array = read_file(tmp_path / "a")
    assert point == StoredPoint(1.5, ("b",))
    np.testing.assert_array_equal(loaded_array, array, strict=True)


def test_numpy_loads_file(tmp_path):
    write_file(tmp_path / "a.npz", {"w": np.arange(3.0)})
    with np.load(tmp_path / "a.npz") as archive:
        assert archive["0"].tolist() == [0, 1, 2]
        assert json.loads(archive["header.json"])["version"] == FORMAT_VERSION


def test_bit_flip_raises_or_preserves_value(tmp_path):
    path = tmp_path / "a"
    weights = np.linspace(0, 1, 5)
    write_file(path, {"w": weights, "n": 12345})
    original_bytes = path.read_bytes()
    error_count = 0
    for index in range(0, len(original_bytes), 3):
        corrupted_bytes = bytearray(original_bytes)
        corrupted_bytes[index] ^= 1
        path.write_bytes(corrupted_bytes)
        try:
            loaded_value = read_file(path)
        except StorageError:
            error_count += 1
        else:
            assert loaded_value["w"].tolist() == weights.tolist()
            assert loaded_value["n"] == 12345
    assert error_count > len(original_bytes) / 6


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", pickle.dumps({"a": 1})])
def test_foreign_file_error_names_path(tmp_path, content):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(StorageError, match="model is damaged"):
        read_file(tmp_path / "model")


def test_newer_format_error_suggests_upgrade(tmp_path):
    write_file(tmp_path / "a", 1)
    edit_header(tmp_path / "a", version=FORMAT_VERSION + 1)
    with pytest.raises(StorageError, match=rf"newer format version {FORMAT_VERSION + 1}.*Upgrade"):
        read_file(tmp_path / "a")


def test_unregistered_tag_raises(tmp_path):
    write_file(tmp_path / "a", 1)
    edit_header(tmp_path / "a", content={"fractions.Fraction": {"numerator": 1}})
    with pytest.raises(StorageError, match="does not know"):
        read_file(tmp_path / "a")


def test_pickled_array_raises(tmp_path):
    write_file(tmp_path / "a", np.zeros(1))
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    rewrite_archive_member(
        tmp_path / "a", "0.npy", lambda _: (tmp_path / "objects.npy").read_bytes()
    )
    with pytest.raises(StorageError, match="allow_pickle"):
        read_file(tmp_path / "a")


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    write_file(tmp_path / "a", "old")
    with pytest.raises(TypeError, match="never code"):
        write_file(tmp_path / "a", print)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_file(tmp_path / "a", "new")
    assert read_file(tmp_path / "a") == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_fingerprint_depends_on_values_and_shape_not_memory_layout():
    matrix = np.arange(6.0).reshape(2, 3)
    assert compute_fingerprint(matrix) == compute_fingerprint(np.asfortranarray(matrix))
    variants = [matrix, matrix.reshape(3, 2), matrix + 1e-15, matrix.astype(int), [matrix]]
    assert len(set(map(compute_fingerprint, variants))) == len(variants)


@pytest.mark.parametrize(
    ("failure_count", "expectation", "expected_value"),
    [(2, nullcontext(), 2), (100, pytest.raises(PermissionError), 1)],
    ids=["transient", "persistent"],
)
def test_rename_retries_permission_error(
    tmp_path, monkeypatch, failure_count, expectation, expected_value
):
    original_replace = Path.replace
    attempt_indices = itertools.count()

    def replace_after_failures(source, target):
        if next(attempt_indices) < failure_count:
            raise PermissionError
        return original_replace(source, target)

    write_file(tmp_path / "file", 1)
    monkeypatch.setattr(Path, "replace", replace_after_failures)
    monkeypatch.setattr("time.sleep", lambda _: None)
    with expectation:
        write_file(tmp_path / "file", 2)
    assert read_file(tmp_path / "file") == expected_value
    assert len(list(tmp_path.iterdir())) == 1
