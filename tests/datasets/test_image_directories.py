"""Which files of a directory tree `load_image_folder` loads, skips and rejects."""

import os
import re
from pathlib import Path

import pytest
from PIL import Image

from pennylane_symreg.datasets import load_image_folder
from pennylane_symreg.errors import StorageError


def write_image(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), value).save(path, "PNG")


def load_samples(root, **options):
    X, y = load_image_folder(root, **options)
    return list(zip(y.tolist(), X[:, 0, 0].tolist(), strict=True))


@pytest.fixture
def root(tmp_path):
    write_image(tmp_path / "set/a/1.png", 1)
    write_image(tmp_path / "set/b/2.png", 2)
    return tmp_path / "set"


EXPECTED_SAMPLES = [("a", 1), ("b", 2)]


def test_loader_follows_file_and_directory_symlinks(root, tmp_path):
    write_image(tmp_path / "batch/nested/3.png", 3)
    write_image(tmp_path / ".store/4", 4)
    (root / "a/batch").symlink_to(tmp_path / "batch")
    (root / "b/4.png").symlink_to(tmp_path / ".store/4")
    (root / "c").symlink_to(tmp_path / ".store")
    assert load_samples(root) == [("a", 1), ("a", 3), ("b", 2), ("b", 4), ("c", 4)]


@pytest.mark.parametrize("target", [".", "..", "batch"])
def test_cycle_or_alias_loads_each_image_once(root, target):
    write_image(root / "a/batch/3.png", 3)
    (root / "a/link").symlink_to(target)
    assert load_samples(root) == [("a", 1), ("a", 3), ("b", 2)]


@pytest.mark.parametrize(
    ("name", "target"),
    [("a/link", "missing"), ("link", "missing"), ("link", "link"), ("a/link", "../..")],
)
def test_broken_or_enclosing_symlink_raises(root, name, target):
    (root / name).symlink_to(target)
    with pytest.raises(StorageError, match=re.escape(f"{root / name} is a")):
        load_samples(root)
    assert load_samples(root, exclude="link") == EXPECTED_SAMPLES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"),
        ("x.dcm", bytes(128) + b"DICM"),
        ("IM0001", bytes(128) + b"DICM"),
        ("1.2.840.1", bytes(128) + b"DICM"),
        ("1.npy", b"\x93NUMPY\x01\0v\0"),
        ("x.npz", b"PK\x03\x04"),
        ("x.nii.gz", b"\x1f\x8b\x08\0"),
        ("x.h5", b"\x89HDF\r\n\x1a\n"),
        ("x.bin", bytes(range(64))),
        ("x.CR3", b"\0\0\0\x18ftypcrx "),
        ("x.nef", b""),
        ("x.fits", b"SIMPLE  =                    T"),
        ("x.svg", b"<svg/>"),
        ("x.jpg", b"<html>Not found</html>"),
        ("partial", b"\x89PNG\r\n\x1a\n\0\0"),
    ],
)
def test_unreadable_image_raises_unless_excluded(root, name, content):
    (root / "a" / name).write_bytes(content)
    with pytest.raises(StorageError, match=re.escape(f"exclude={name!r}")):
        load_samples(root)
    assert load_samples(root, exclude=name) == EXPECTED_SAMPLES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("1.txt", b""),
        ("1.xml", b"<annotation/>"),
        ("1.png.json", b"{}"),
        ("1.AAE", b"<plist/>"),
        ("1.MOV", b"\0\0\0\x14ftypqt  "),
        ("labels.csv", b"BMW,1\nAudi,2\n" * 9),
        ("labels.xlsx", b"PK\x03\x04"),
        ("README", "P1 caf\xe9".encode("latin-1")),
        ("export.log", "done".encode("utf-16")),
        ("licence.pdf", b"%PDF-1.7\n\0"),
        ("Icon\r", b""),
    ],
)
def test_loader_skips_side_file(root, name, content):
    (root / "a" / name).write_bytes(content)
    assert load_samples(root) == EXPECTED_SAMPLES


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="The platform has no named pipes")
def test_loader_skips_named_pipe(root):
    os.mkfifo(root / "a/pipe")
    assert load_samples(root) == EXPECTED_SAMPLES


def test_unlistable_directory_raises(root, monkeypatch):
    scan_directory = os.scandir

    def deny_class_b(path):
        if Path(path).name == "b":
            raise PermissionError(13, "Permission denied", str(path))
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", deny_class_b)
    with pytest.raises(PermissionError, match="Permission denied"):
        load_samples(root)


@pytest.mark.parametrize("name", ["scans.pdf", "images.zip", "clip.mp4"])
def test_class_with_only_containers_raises(root, name):
    (root / "c").mkdir()
    (root / "c/labels.json").write_text("{}")
    assert load_samples(root) == EXPECTED_SAMPLES
    (root / "c" / name).write_bytes(b"\0\x01\x02")
    with pytest.raises(StorageError, match=name):
        load_samples(root)


def test_unlabelled_images_raise(root):
    write_image(root / "first.png", 3)
    write_image(root / "second", 4)
    with pytest.raises(ValueError, match=r"2 images .* first\.png, second"):
        load_samples(root)
    assert load_samples(root, exclude=["first.png", "second"]) == EXPECTED_SAMPLES


def test_single_unlabelled_image_raises_except_directory_icon(root):
    write_image(root / "Folder.jpg", 3)
    assert load_samples(root) == EXPECTED_SAMPLES
    write_image(root / "3.png", 3)
    with pytest.raises(ValueError, match=r"no class directory: 3\.png\."):
        load_samples(root)


def test_exclude_matches_directories(root):
    write_image(root / "a/masks/1.png", 9)
    assert load_samples(root, exclude="*/masks") == EXPECTED_SAMPLES


def test_split_directories_with_partial_classes_raise(tmp_path):
    write_image(tmp_path / "train/cat/1.png", 1)
    write_image(tmp_path / "test/2.png", 2)
    with pytest.raises(ValueError, match="do not look like classes"):
        load_samples(tmp_path)
