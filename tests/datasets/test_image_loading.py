"""End-to-end tests of `load_image_folder` on typical directories of images."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import pennylane_symreg as sr
from pennylane_symreg.datasets import load_image_folder
from pennylane_symreg.errors import StorageError, TooLargeError

GREY_PIXELS = (17 * np.arange(12, dtype=np.uint8)).reshape(3, 4)


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    image.save(path, **options)


def create_rotated_variant():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Displayed after a clockwise rotation by 90 degrees.
    return np.rot90(GREY_PIXELS).copy(), {"exif": exif}


def create_transparent_variant():
    black_pixels = np.zeros((3, 4, 3), np.uint8)
    opacity = 255 - GREY_PIXELS
    return np.dstack([black_pixels, opacity]), {}


# For each file name, a factory of an image that encodes `GREY_PIXELS` and of its save options.
IMAGE_VARIANTS = {
    "upper.PNG": lambda: (GREY_PIXELS, {}),
    "colour.Bmp": lambda: (np.dstack([GREY_PIXELS] * 3), {}),
    "palette.gif": lambda: (GREY_PIXELS, {}),
    "16-bit.png": lambda: (GREY_PIXELS.astype(np.uint16) * 257, {}),
    "16-bit.tif": lambda: (GREY_PIXELS.astype(np.uint16) * 257, {}),
    "cmyk.tiff": lambda: (Image.fromarray(GREY_PIXELS).convert("CMYK"), {}),
    "larger.png": lambda: (np.kron(GREY_PIXELS, np.ones((3, 2), np.uint8)), {}),
    "rotated.png": create_rotated_variant,
    "rotated.tif": create_rotated_variant,
    "black with alpha.png": create_transparent_variant,
    "nested/ü.pgm": lambda: (GREY_PIXELS, {}),
    "no suffix": lambda: (GREY_PIXELS, {"format": "PNG"}),
}


@pytest.mark.parametrize("name", IMAGE_VARIANTS)
def test_image_variants_load_equal_pixels(name, tmp_path):
    image, options = IMAGE_VARIANTS[name]()
    save_image(tmp_path / "b" / name, image, **options)
    if "rotated" not in name:  # A rotated image must determine the default size by itself.
        save_image(tmp_path / "a/1.png", GREY_PIXELS)
        save_image(tmp_path / "a/2.png", GREY_PIXELS)
    X, y = load_image_folder(tmp_path)
    np.testing.assert_allclose(X, np.broadcast_to(GREY_PIXELS, (len(y), 3, 4)), atol=1e-4)
    assert y[-1] == "b"


def test_classifier_trains_on_directory_with_system_files(tmp_path):
    for index in range(4):
        dark_pixels = np.full((9 + index, 8), 20 + index, np.uint8)
        save_image(tmp_path / f"Dark/{index}.JPG", dark_pixels)
        save_image(tmp_path / f"red/{index}.jpeg", Image.new("RGB", (8, 10), (200, index, 0)))
    for name in (".DS_Store", "Dark/Thumbs.db", "Dark/._0.JPG", "red/desktop.ini", "red/notes.txt"):
        (tmp_path / name).write_bytes(b"\0stray")
    for name in ("cover.png", "__MACOSX/red/0.png", "red/.ipynb_checkpoints/0.png"):
        save_image(tmp_path / name, GREY_PIXELS)
    (tmp_path / "empty").mkdir()

    X, y = load_image_folder(str(tmp_path))
    assert X.shape == (8, 10, 8, 3)
    assert X.dtype == np.uint8
    assert y.tolist() == ["Dark"] * 4 + ["red"] * 4
    grey_images, _ = load_image_folder(tmp_path, size=5, mode="L")
    assert grey_images.shape == (8, 5, 5)
    model = sr.QNNClassifier(steps=50, random_state=0).fit(X, y)
    assert model.score(X, y) == 1


def test_default_size_limits_large_images(tmp_path):
    save_image(tmp_path / "a/1.png", np.zeros((600, 800), np.uint8))
    X, _ = load_image_folder(tmp_path)
    assert X.shape == (1, 192, 256)
    with pytest.raises(TooLargeError, match="smaller `size`"):
        load_image_folder(tmp_path, size=10**6)


@pytest.mark.parametrize(("name", "n_bytes"), [("cut.png", 60), ("empty.jpg", 0), ("x.HEIC", 5)])
def test_truncated_image_error_names_file(name, n_bytes, tmp_path):
    valid_path = tmp_path / "a/1.png"
    save_image(valid_path, np.random.default_rng(0).integers(256, size=(9, 9), dtype=np.uint8))
    valid_path.with_name(name).write_bytes(valid_path.read_bytes()[:n_bytes])
    with pytest.raises(StorageError, match=name):
        load_image_folder(tmp_path)


def test_directory_without_classes_raises(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a directory"):
        load_image_folder(tmp_path / "missing")
    save_image(tmp_path / "1.png", GREY_PIXELS)
    with pytest.raises(FileNotFoundError, match="own subdirectory"):
        load_image_folder(tmp_path)
    save_image(tmp_path / "Train/cat/1.png", GREY_PIXELS)
    save_image(tmp_path / "test/cat/1.png", GREY_PIXELS)
    with pytest.raises(ValueError, match="do not look like classes"):
        load_image_folder(tmp_path)
