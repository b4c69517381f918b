"""Decoding and resizing in `load_image_folder`. The oracle is the array that was written."""

import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageFile

from pennylane_symreg._core.images import resize_images
from pennylane_symreg.datasets import load_image_folder
from pennylane_symreg.errors import StorageError

# An 8-bit result is rounded to integers, and any other is a float.
TOLERANCE_BY_BIT_COUNT = {8: 0.51, 10: 1e-4, 12: 1e-4, 16: 1e-4}


def make_pixels(*shape, bit_count=8, seed=0):
    dtype = np.min_scalar_type(2**bit_count - 1)
    return np.random.default_rng(seed).integers(2**bit_count, size=shape).astype(dtype)


def compute_area_means(image, shape):
    """Resize `image` to `shape` by repeating each pixel and averaging runs of equal length."""
    for axis, size in enumerate(shape):
        runs = np.split(np.repeat(image, size, axis), size, axis)
        image = np.stack([run.mean(axis, dtype=float) for run in runs], axis)
    return image


def composite_on_white(pixels):
    """Convert grey, grey+alpha, RGB or RGBA values from 0 to 1 to the expected result."""
    if pixels.shape[2] in (2, 4):
        alpha = pixels[..., -1:]
        pixels = pixels[..., :-1] * alpha + 1 - alpha
    return 255 * pixels.squeeze()


@pytest.fixture
def path(tmp_path):
    """The path of an image in one class. It has no suffix, so only its content identifies it."""
    (tmp_path / "a").mkdir()
    return tmp_path / "a" / "sample"


def load_images(path, **options):
    return load_image_folder(path.parent.parent, **options)[0]


def write_tiff(path, pixels, **options):
    channel_count = pixels.shape[2]
    if channel_count > 2:
        options.setdefault("photometric", "rgb")
    else:
        options.setdefault("photometric", "minisblack")
    if channel_count in (2, 4):
        options.setdefault("extrasamples", ["unassalpha"])
    if options.get("planarconfig") == "separate" and channel_count > 1:
        pixels = np.moveaxis(pixels, 2, 0)
    tifffile.imwrite(path, pixels.squeeze(), **options)


def write_frames(path, frames, image_format, **options):
    first_image, *other_images = map(Image.fromarray, frames)
    first_image.save(path, image_format, save_all=True, append_images=other_images, **options)


@pytest.mark.parametrize("image_format", ["PCX", "TGA", "SGI", "QOI", "DDS", "JPEG2000"])
def test_format_detection_uses_content(path, image_format):
    pixels = make_pixels(4, 6, 3)
    Image.fromarray(pixels).save(path.with_suffix(".txt"), image_format)
    assert_array_equal(load_images(path), [pixels])


def test_psd_loads_composite(path):
    pixels = make_pixels(4, 6, 3)
    header = struct.pack(">4sH6xHIIHH", b"8BPS", 1, 3, 4, 6, 8, 3) + bytes(14)
    path.write_bytes(header + pixels.transpose(2, 0, 1).tobytes())
    assert_array_equal(load_images(path), [pixels])


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("codec", "bit_count"),
    [("png", 8), ("png", 16), ("jpeg2k", 8), ("jpeg2k", 12), ("jpeg2k", 16), ("avif", 10)],
)
def test_decoding_preserves_bit_depth(path, codec, bit_count, channel_count):
    pixels = make_pixels(5, 6, channel_count, bit_count=bit_count)
    options = {}
    if codec != "png":
        options["bitspersample"] = bit_count
    encode_image = getattr(imagecodecs, f"{codec}_encode")
    path.write_bytes(encode_image(pixels.squeeze(), **options))
    expected = composite_on_white(pixels / (2**bit_count - 1))
    assert_allclose(load_images(path), [expected], atol=TOLERANCE_BY_BIT_COUNT[bit_count])


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize("bit_count", [8, 16])
@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"compression": "lzw", "predictor": True},
        {"planarconfig": "separate"},
        {"tile": (16, 16), "bigtiff": True},
    ],
    ids=str,
)
def test_tiff_layouts_give_equal_pixels(path, options, bit_count, channel_count):
    pixels = make_pixels(5, 6, channel_count, bit_count=bit_count)
    write_tiff(path, pixels, **options)
    expected = composite_on_white(pixels / (2**bit_count - 1))
    assert_allclose(load_images(path), [expected], atol=TOLERANCE_BY_BIT_COUNT[bit_count])


@pytest.mark.parametrize("bit_count", [1, 4, 8, 12, 16])
def test_miniswhite_inversion(path, bit_count):
    pixels = make_pixels(5, 6, bit_count=bit_count)
    tifffile.imwrite(path, pixels, photometric="miniswhite", bitspersample=bit_count)
    assert_allclose(load_images(path), [255 - pixels / (2**bit_count - 1) * 255], atol=1e-4)


def test_premultiplied_alpha_compositing(path):
    write_tiff(path, np.full((2, 3, 2), [13107, 39321], np.uint16), extrasamples=["assocalpha"])
    assert_allclose(load_images(path), 255 * (0.2 + 0.4), atol=1e-4)


@pytest.mark.parametrize("channel_count", [2, 4])
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_white_shape_on_transparency_needs_background(path, image_format, channel_count):
    opacity = make_pixels(4, 6)
    pixels = np.full((4, 6, channel_count), 255, np.uint8)
    pixels[..., -1] = opacity
    Image.fromarray(pixels).save(path, image_format)
    for size in (None, 2):
        with pytest.raises(ValueError, match=f"{path.name} has white shapes"):
            load_images(path, size=size)
    assert_array_equal(load_images(path, background="black"), [opacity])
    assert_array_equal(load_images(path, background="white"), np.full((1, 4, 6), 255))


def test_faint_dark_shape_composites_on_white(path):
    Image.fromarray(np.array([[[0, 0], [0, 2]]], np.uint8)).save(path, "PNG")
    assert_array_equal(load_images(path), [[[255, 253]]])


def test_transparent_value_of_16_bit_png_becomes_white(path):
    Image.fromarray(np.array([[1000, 257]], np.uint16)).save(path, "PNG", transparency=1000)
    assert_allclose(load_images(path), [[[255, 1]]], atol=1e-4)


@pytest.mark.parametrize("bit_count", [8, 16])
def test_cmyk_converts_to_rgb(path, bit_count):
    pixels = make_pixels(5, 6, 4, bit_count=bit_count)
    tifffile.imwrite(path, pixels, photometric="separated")
    transmission = 1 - pixels / (2**bit_count - 1)
    expected = 255 * transmission[..., :3] * transmission[..., 3:]
    assert_allclose(load_images(path), [expected], atol=TOLERANCE_BY_BIT_COUNT[bit_count])


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "GIF", "BMP"])
def test_palette_lookup(path, image_format):
    palette = make_pixels(256, 3)
    indices = make_pixels(5, 6, seed=1)
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    image.save(path, image_format)
    assert_array_equal(load_images(path), [palette[indices]])


@pytest.mark.parametrize(
    ("mode", "image_format", "options"),
    [
        ("CMYK", "JPEG", {}),
        ("RGB", "TIFF", {"compression": "jpeg"}),
        ("YCbCr", "TIFF", {"compression": "jpeg"}),
        ("LAB", "TIFF", {}),
        ("RGB", "AVIF", {}),
    ],
)
def test_colour_space_conversion(path, mode, image_format, options):
    Image.new("RGB", (16, 16), (200, 90, 40)).convert(mode).save(path, image_format, **options)
    assert_allclose(load_images(path), np.full((1, 16, 16, 3), [200, 90, 40]), atol=3)
    assert_allclose(load_images(path, mode="L"), 117, atol=3)


@pytest.mark.parametrize(
    ("magic", "channel_count"), [(b"P2", 1), (b"P3", 3), (b"P5", 1), (b"P6", 3)]
)
@pytest.mark.parametrize("bit_count", [10, 16])
def test_deep_netpbm_scales_by_maxval(path, magic, channel_count, bit_count):
    pixels = make_pixels(5, 6, channel_count, bit_count=bit_count)
    raster = pixels.astype(">u2").tobytes()
    if magic in (b"P2", b"P3"):
        raster = " ".join(map(str, pixels.ravel())).encode()
    path.write_bytes(b"%s\n# comment\n6 5\n%d\n%s" % (magic, 2**bit_count - 1, raster))
    assert_allclose(load_images(path), [pixels.squeeze() / (2**bit_count - 1) * 255], atol=2e-3)


def test_mixed_bit_depths_share_one_scale(path):
    pixels = make_pixels(5, 6, 3)
    Image.fromarray(pixels).save(path.with_name("8.png"))
    write_tiff(path, pixels.astype(np.uint16) * 257)
    assert_array_equal(load_images(path), [pixels, pixels])
    luma = pixels @ [0.299, 0.587, 0.114]
    assert_allclose(load_images(path, mode="L"), [luma, luma], atol=0.51)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.uint32])
def test_signed_and_32_bit_integers_need_pixel_range(path, dtype):
    limits = np.iinfo(dtype)
    pixels = np.array([[limits.min, 1], [2, limits.max]], dtype)
    tifffile.imwrite(path, pixels)
    with pytest.raises(ValueError, match=r"sample.*`pixel_range`"):
        load_images(path)
    assert_array_equal(load_images(path, pixel_range=(0, 255)), [pixels])
    X = load_images(path, pixel_range=(limits.min, limits.max))
    assert_allclose(X[0].diagonal(), [0, 255])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_float_pixels_load_unscaled(path, dtype, channel_count):
    pixels = np.random.default_rng(0).normal(size=(5, 6, channel_count)).astype(dtype)
    write_tiff(path, pixels)
    assert_array_equal(load_images(path), [pixels.squeeze()])


def test_floats_mixed_with_integers_need_pixel_range(path):
    pixels = make_pixels(5, 6)
    Image.fromarray(pixels).save(path.with_name("8.png"))
    tifffile.imwrite(path, pixels / 255)
    with pytest.raises(ValueError, match=r"sample.*`pixel_range`"):
        load_images(path)
    assert_allclose(load_images(path, pixel_range=(0, 1)), [pixels, pixels])


def test_float_miniswhite_needs_pixel_range(path):
    tifffile.imwrite(path, np.array([[0, 0.2]]), photometric="miniswhite")
    with pytest.raises(ValueError, match="`pixel_range`"):
        load_images(path)
    assert_allclose(load_images(path, pixel_range=(0, 1)), [[[255, 204]]])


def test_nan_pixels_load_but_resizing_raises(path):
    pixels = np.array([[np.nan, 1], [2, 3]], np.float32)
    tifffile.imwrite(path, pixels)
    assert_array_equal(load_images(path), [pixels])
    assert_array_equal(load_images(path, mode="RGB")[..., 1], [pixels])
    with pytest.raises(StorageError, match=r"sample.*NaN"):
        load_images(path, size=4)


@pytest.mark.parametrize("image_format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_multi_frame_file_needs_frames(path, image_format):
    frames = make_pixels(3, 5, 6)
    write_frames(path, frames, image_format, lossless=True)
    with pytest.raises(ValueError, match="sample has 3 frames"):
        load_images(path)
    X, y = load_image_folder(path.parent.parent, frames="all")
    assert_array_equal(X, frames)
    assert y.tolist() == ["a"] * 3
    assert_array_equal(load_images(path, frames="first"), frames[:1])


def test_phone_mpo_loads_primary_image(path):
    write_frames(path, [np.full((8, 8), 200, np.uint8), np.zeros((4, 4), np.uint8)], "MPO")
    assert_allclose(load_images(path), np.full((1, 8, 8), 200), atol=1)


def test_loader_skips_tiff_thumbnail(path):
    pixels = make_pixels(6, 8)
    with tifffile.TiffWriter(path) as writer:
        writer.write(pixels[::2, ::2], subfiletype=1)
        writer.write(pixels)
    assert_array_equal(load_images(path), [pixels])


def write_raw_with_preview(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(make_pixels(4, 4, 3), subfiletype=1, subifds=1, metadata=None)
        writer.write(make_pixels(8, 8, bit_count=16), photometric="cfa", metadata=None)


def write_truncated_stack(path):
    write_frames(path, make_pixels(2, 40, 40), "TIFF")
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[1].offset
    path.write_bytes(path.read_bytes()[:offset])


UNSUPPORTED_WRITERS = {
    "camera RAW": write_raw_with_preview,
    "truncated stack": write_truncated_stack,
    "ImageJ stack in one page": lambda path: tifffile.imwrite(
        path, make_pixels(5, 6, 7), imagej=True, truncate=True
    ),
    "volume": lambda path: tifffile.imwrite(path, make_pixels(5, 6, 7), volumetric=True),
    "infrared channel": lambda path: write_tiff(
        path, make_pixels(5, 6, 4), extrasamples=["unspecified"]
    ),
    "complex": lambda path: tifffile.imwrite(path, np.ones((5, 6), np.complex64)),
    "Netpbm sequence": lambda path: path.write_bytes(2 * b"P5 2 1 255\n\x01\x02"),
    "16-bit SGI": lambda path: Image.new("L", (5, 6)).save(path, "SGI", bpc=2),
}


@pytest.mark.parametrize("name", UNSUPPORTED_WRITERS)
def test_partly_readable_file_raises(path, name):
    UNSUPPORTED_WRITERS[name](path)
    with pytest.raises(StorageError, match="sample cannot be read"):
        load_images(path, frames="all")


@pytest.mark.parametrize(
    ("codec", "bit_count"),
    [("png", 8), ("png", 16), ("jpeg", 8), ("tiff", 8), ("jpeg2k", 8), ("jpeg2k", 16), ("webp", 8)],
)
def test_truncated_file_raises_despite_pillow_flag(path, codec, bit_count, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    encode_image = getattr(imagecodecs, f"{codec}_encode")
    content = encode_image(make_pixels(64, 64, 3, bit_count=bit_count))
    path.write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(StorageError, match="sample cannot be read"):
        load_images(path)
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_eps_raises_without_running_ghostscript(path, monkeypatch):
    monkeypatch.setattr("PIL.EpsImagePlugin.Ghostscript", lambda *_: pytest.fail("EPS was run"))
    Image.new("L", (5, 6)).save(path.with_suffix(".eps"))
    with pytest.raises(StorageError, match=r"sample\.eps"):
        load_images(path)


# For each EXIF orientation, the stored array of an upright image.
STORED_ARRAYS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).T,
    8: lambda image: np.rot90(image, -1),
}


@pytest.mark.parametrize("orientation", STORED_ARRAYS)
@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("PNG", "L"), ("PNG", "I;16"), ("TIFF", "L"), ("TIFF", "P"), ("WEBP", "L"), ("AVIF", "L")],
)
def test_loader_applies_exif_orientation(path, image_format, mode, orientation):
    pixels = make_pixels(4, 6)
    stored = STORED_ARRAYS[orientation](pixels)
    if mode == "I;16":
        stored = stored.astype(np.uint16) * 257
    exif = Image.Exif()
    exif[274] = orientation
    options = {"WEBP": {"lossless": True}, "AVIF": {"quality": 100}}.get(image_format, {})
    Image.fromarray(stored).convert(mode).save(path, image_format, exif=exif, **options)
    assert_array_equal(load_images(path), [pixels])
    assert_allclose(load_images(path, size=(3, 5)), [compute_area_means(pixels, (3, 5))], atol=0.51)


@pytest.mark.parametrize("seed", range(12))
def test_resizing_gives_area_means_and_commutes_with_mirrors_and_rotations(path, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.choice([2, 6, 12, 17, 300], 2)
    pixels = make_pixels(height, width, 3, seed=seed)
    size = int(rng.integers(1, 25))
    for index, transform in STORED_ARRAYS.items():
        planes = [transform(plane) for plane in np.moveaxis(pixels, 2, 0)]
        Image.fromarray(np.dstack(planes)).save(path.with_name(f"{index}.bmp"))
    X = load_images(path, size=size, mode="RGB")
    assert_allclose(X[0], compute_area_means(pixels, (size, size)), atol=0.5 + 1e-9, rtol=0)
    for image, transform in zip(X, STORED_ARRAYS.values(), strict=True):
        assert_array_equal(image[..., 1], transform(X[0, ..., 1]))


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (301, 33), (257, 263)])
def test_resize_of_long_axes_matches_area_means(shape):
    pixels = make_pixels(257, 263)
    assert_allclose(resize_images(pixels[None], shape), [compute_area_means(pixels, shape)])


def test_large_image_resize_bounds_peak_memory(path):
    Image.new("RGB", (2000, 2000), (1, 2, 3)).save(path, "JPEG")
    tracemalloc.start()
    try:
        load_images(path, size=16)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 3 * (2000 * 2000 * 3)


@pytest.mark.parametrize(
    "options", [{"frames": 2}, {"pixel_range": (1, 1)}, {"pixel_range": 5}, {"size": (1, 2, 3)}]
)
def test_invalid_option_raises(path, options):
    (parameter_name,) = options
    with pytest.raises(ValueError, match=f"`{parameter_name}`"):
        load_images(path, **options)
