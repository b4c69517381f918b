"""Image resizing, shared by the preprocessing and the image loader."""

import numpy as np


# Exported scripts contain a copy of this function, so it may use no global name but `np`.
def resize_images(images: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize grey-scale images. Each output pixel is the mean of the area that it covers.

    Args:
        images: Shape `(n_images, height, width)`.
        shape: The height and width of the output images.
    """

    def compute_overlaps(old_size: int, new_size: int, old_indices: np.ndarray) -> np.ndarray:
        # In units of 1 / (old_size * new_size) of the axis, every pixel edge is an integer.
        new_starts = old_size * np.arange(new_size)[:, None]
        old_starts = new_size * old_indices
        overlap_starts = np.maximum(new_starts, old_starts)
        overlap_ends = np.minimum(new_starts + old_size, old_starts + new_size)
        return np.maximum(overlap_ends - overlap_starts, 0)

    def resize_height(stack: np.ndarray, new_size: int, dtype: type, divisor: int) -> np.ndarray:
        # The weight matrix is banded. Blocks along the band skip its zeros, and convert only
        # a few rows of a large image to floats at a time.
        old_size = stack.shape[1]
        block_size = max(1, min(8, 32 * new_size // old_size))
        band_width = block_size * old_size // new_size + 2
        block_starts = np.arange(new_size) // block_size * block_size
        offsets = block_starts * old_size // new_size
        overlaps = compute_overlaps(old_size, new_size, offsets[:, None] + np.arange(band_width))
        weights: np.ndarray = (overlaps / divisor).astype(dtype)
        resized: np.ndarray = np.empty((len(stack), new_size, stack.shape[2]), dtype)
        for start in range(0, new_size, block_size):
            block = slice(start, start + block_size)
            rows = stack[:, offsets[start] : offsets[start] + band_width]
            rows = rows.astype(dtype, copy=False)
            np.matmul(weights[block, : rows.shape[1]], rows, out=resized[:, block])
        return resized

    images = np.asarray(images)
    n_images, height, width = images.shape
    if images.dtype.kind in "iu" and height * width > 64 * 64:
        sum_dtype: type = np.float64
        if np.iinfo(images.dtype).max * height < 2**24:  # The integer sums are exact in float32.
            sum_dtype = np.float32
        sums = resize_height(images, shape[0], sum_dtype, divisor=1)
        means = resize_height(sums.swapaxes(1, 2), shape[1], np.float64, divisor=height * width)
        return means.swapaxes(1, 2)
    column_weights = compute_overlaps(width, shape[1], np.arange(width)) / width
    row_weights = compute_overlaps(height, shape[0], np.arange(height)) / height
    resized_rows = images.reshape(-1, width) @ column_weights.T
    return row_weights @ resized_rows.reshape(n_images, height, -1)
