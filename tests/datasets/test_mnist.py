import gzip
import hashlib
import os
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest

from pennylane_symreg.datasets import load_fashion_mnist, load_mnist, mnist
from pennylane_symreg.errors import StorageError

DATA_DIRECTORY = os.environ.get("SYMREG_DATA")
needs_real_data = pytest.mark.skipif(not DATA_DIRECTORY, reason="SYMREG_DATA is not set")

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 28, 28), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 10
ARRAYS = {
    "train-images-idx3-ubyte": PIXELS[:20],
    "train-labels-idx1-ubyte": LABELS[:20],
    "t10k-images-idx3-ubyte": PIXELS[20:],
    "t10k-labels-idx1-ubyte": LABELS[20:],
}


def serialize_idx(array):
    header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    return header + array.tobytes()


def write_data_set(directory, suffix=".gz"):
    directory.mkdir(exist_ok=True)
    for name, array in ARRAYS.items():
        content = serialize_idx(array)
        if suffix == ".gz":
            content = gzip.compress(content)
        (directory / f"{name}{suffix}").write_bytes(content)
    return directory


def assert_equals_synthetic_data(image_set):
    for actual, expected in zip(image_set, ARRAYS.values(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Serve both data sets from `tmp_path` on loopback, so that no test reaches the real hosts."""
    directory = write_data_set(tmp_path / "served")
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as http_server:
        url = f"http://127.0.0.1:{http_server.server_port}"
        for name in ("_MNIST", "_FASHION_MNIST"):
            source = getattr(mnist, name)
            monkeypatch.setattr(mnist, name, source._replace(url=url))
        monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("SYMREG_DATA", raising=False)
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(
            directory=directory, url=url, requests=requests, cache=tmp_path / "cache"
        )
        http_server.shutdown()


@pytest.fixture
def synthetic_checksums(server, monkeypatch):
    hashes = tuple(hashlib.sha256(serialize_idx(array)).hexdigest() for array in ARRAYS.values())
    monkeypatch.setattr(mnist, "_MNIST", mnist._MNIST._replace(hashes=hashes))


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_plain_and_gzipped_files_load_without_download(tmp_path, server, suffix):
    image_set = load_mnist(str(write_data_set(tmp_path / "digits", suffix)))

    assert_equals_synthetic_data(image_set)
    assert image_set.X_train.flags.writeable
    assert not server.requests


def test_environment_variable_selects_parent_directory(tmp_path, monkeypatch):
    write_data_set(tmp_path / "fashion-mnist")
    monkeypatch.setenv("SYMREG_DATA", str(tmp_path))

    assert_equals_synthetic_data(load_fashion_mnist())


def test_class_selection_preserves_labels_and_order(server):
    image_set = load_mnist(server.directory, classes={7, 2})

    np.testing.assert_array_equal(image_set.X_train, PIXELS[[2, 7, 12, 17]])
    assert image_set.y_test.tolist() == [2, 7]
    assert repr(image_set) == "ImageSet(X_train=(4, 28, 28), X_test=(2, 28, 28), classes=[2, 7])"


@pytest.mark.parametrize("classes", [(), (0, 10), "01", [0.5]])
def test_unknown_classes_raise(classes):
    with pytest.raises(ValueError, match="labels from 0 to 9"):
        load_mnist(classes=classes)


def test_missing_file_raises_without_download(tmp_path, server):
    directory = write_data_set(tmp_path / "digits")
    (directory / "t10k-labels-idx1-ubyte.gz").unlink()

    with pytest.raises(FileNotFoundError, match="t10k-labels-idx1-ubyte"):
        load_mnist(directory)
    assert not server.requests


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Not found</html>",
        serialize_idx(PIXELS[:20])[:-1],
        serialize_idx(PIXELS[:20]) + b"\0",
        serialize_idx(PIXELS[:19]),
        serialize_idx(LABELS[:20]),
        gzip.compress(serialize_idx(PIXELS[:20]))[:500],
        gzip.compress(serialize_idx(PIXELS[:20]))[:-8] + bytes(8),
    ],
    ids=["empty", "HTML", "short", "long", "sample missing", "labels", "truncated gzip", "bad CRC"],
)
def test_corrupt_file_error_names_file(server, content):
    (server.directory / "train-images-idx3-ubyte.gz").write_bytes(content)

    with pytest.raises(StorageError, match="train-images-idx3-ubyte"):
        load_mnist(server.directory)


def test_full_size_file_requires_published_checksum(server):
    (server.directory / "t10k-labels-idx1-ubyte.gz").unlink()
    (server.directory / "t10k-labels-idx1-ubyte").write_bytes(
        serialize_idx(np.zeros(10_000, np.uint8))
    )

    with pytest.raises(StorageError, match=r"t10k-labels-idx1-ubyte.*checksum"):
        load_mnist(server.directory)


@pytest.mark.usefixtures("synthetic_checksums")
def test_download_repeats_only_for_corrupt_cache(server):
    assert_equals_synthetic_data(load_mnist())
    assert_equals_synthetic_data(load_mnist())
    assert len(server.requests) == 4

    (server.cache / "mnist" / "train-labels-idx1-ubyte").write_bytes(serialize_idx(LABELS[1:21]))
    assert_equals_synthetic_data(load_mnist())
    assert len(server.requests) == 5


@pytest.mark.usefixtures("synthetic_checksums")
def test_mirror_overrides_default_url(server):
    write_data_set(server.directory / "mirror")

    assert_equals_synthetic_data(load_mnist(mirror=f"{server.url}/mirror/"))
    assert all(path.startswith("/mirror/t") for path in server.requests)


def test_download_checksum_mismatch_raises_without_caching(server):
    with pytest.raises(StorageError, match="train-images-idx3-ubyte"):
        load_mnist()
    assert not list((server.cache / "mnist").iterdir())


@pytest.mark.usefixtures("synthetic_checksums")
def test_download_error_names_file_and_remedy(server):
    (server.directory / "t10k-images-idx3-ubyte.gz").unlink()

    with pytest.raises(OSError, match=r"t10k-images-idx3-ubyte.*`folder`"):
        load_mnist()


@needs_real_data
@pytest.mark.parametrize(
    ("load", "n_train", "n_test"), [(load_mnist, 12665, 2115), (load_fashion_mnist, 12000, 2000)]
)
def test_published_files_pass_checksums(load, n_train, n_test):
    image_set = load(DATA_DIRECTORY, classes=(0, 1))

    assert image_set.X_train.shape == (n_train, 28, 28)
    assert image_set.y_test.shape == (n_test,)
