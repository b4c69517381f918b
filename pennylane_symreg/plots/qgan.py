"""Figures of a patch QGAN. Images are sampled on the simulator, so no plot submits a circuit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._core.samples import convert_to_image_stack
from .._core.validation import validate_array, validate_choice, validate_integer
from ..estimators.qgan import PatchQGAN
from ..qgan import DISTANCE_NAMES, frechet_distance, inception_features
from .style import curve, style_axes

_GUTTER_COLOR = (0.55, 0.7, 0.85)  # Not grey, so that it cannot be mistaken for a pixel.
_MAX_DEFAULT_STEPS = 6


def plot_images(
    rows: ArrayLike,
    *,
    labels: Sequence[Any] | None = None,
    pixel_range: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid of images on a common brightness scale.

    Args:
        rows: A list with one stack of images for each row of the grid, or one stack for a single
            row. Flat images are drawn as squares if they can be.
        labels: The name of each row.
        pixel_range: The values of black and white; by default the minimum and maximum pixel.
        ax: The axes to draw on.
    """
    if isinstance(rows, list | tuple):
        stacks = [_validate_images(row) for row in rows]
    else:
        stacks = [_validate_images(rows)]
    image_shapes = {stack.shape[1:] for stack in stacks}
    if len(image_shapes) != 1:
        raise ValueError(
            f"`rows` must hold stacks of images of one size, got shapes {sorted(image_shapes)}. "
            "Resize them."
        )
    if pixel_range is None:
        pixel_range = (min(map(np.min, stacks)), max(map(np.max, stacks)))
    if labels is None:
        labels = ()
    ax = style_axes(ax)
    ax.imshow(_tile_images(stacks, pixel_range), interpolation="nearest")
    height = stacks[0].shape[1]
    row_centres = (height + 1) * np.arange(len(labels)) + (height - 1) / 2
    ax.set_yticks(row_centres, [str(label) for label in labels], parse_math=False)
    ax.set_xticks([])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return ax


def plot_qgan_samples(
    model: PatchQGAN,
    *,
    steps: Sequence[int] | None = None,
    n: int = 10,
    random_state: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw images over time: one row for each step, and one column for each noise vector.

    Args:
        model: A fitted `PatchQGAN`.
        steps: Some of its `snapshot_steps_`; by default up to six, evenly spaced.
        n: The number of images in a row.
        random_state: The seed of the noise vectors.
        ax: The axes to draw on.
    """
    model = _copy_to_simulator(model)
    if steps is None:
        snapshot_steps = model.snapshot_steps_
        positions = np.linspace(0, len(snapshot_steps) - 1, _MAX_DEFAULT_STEPS)
        indices = np.unique(positions.round().astype(int))
        steps = [snapshot_steps[index] for index in indices]
    rows = [model.sample(n, random_state=random_state, step=step) for step in steps]
    black, white = model.pixel_range_
    ax = plot_images(rows, labels=list(steps), pixel_range=(np.min(black), np.max(white)), ax=ax)
    ax.set(xlabel="noise vector", ylabel="training step")
    return ax


def plot_qgan_distance(
    models: PatchQGAN | Sequence[PatchQGAN],
    reference: ArrayLike,
    *,
    features: str = "pixels",
    n: int = 500,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the Fréchet distance to real images at each snapshot. The y label names the metric.

    Args:
        models: A fitted `PatchQGAN`, or a list of them, which gives the mean and one standard
            deviation at the snapshot steps that they share.
        reference: Real images, ideally held out from training, in the units of the training images.
        features: `"pixels"`, or `"inception"` for FID, which needs pixels from 0 to 1.
        n: The number of images to sample at each snapshot.
        label: The line's entry in the legend.
        ax: The axes to draw on. Each call on the same axes takes the next colour.
    """
    validate_choice(features, "features", DISTANCE_NAMES)
    validate_integer(n, "n", minimum=2)
    if not isinstance(models, Sequence):
        models = [models]
    models = [_copy_to_simulator(model) for model in models]
    step_sets = [set(model.snapshot_steps_) for model in models]
    shared_steps = sorted(set.intersection(*step_sets))
    extract_features: Callable[..., np.ndarray] = np.asarray
    if features == "inception":
        extract_features = inception_features
    reference_features = extract_features(reference)  # Only once, since Inception is slow.

    def compute_distance(model: PatchQGAN, step: int) -> float:
        images = model.sample(n, random_state=0, step=step)
        return frechet_distance(extract_features(images), reference_features)

    distances = [[compute_distance(model, step) for step in shared_steps] for model in models]
    ax = style_axes(ax, xlabel="training step", ylabel=DISTANCE_NAMES[features])
    return curve(distances, x=shared_steps, label=label, index=len(ax.lines), ax=ax)


def _copy_to_simulator(model: PatchQGAN) -> PatchQGAN:
    """Return a fitted copy of `model` that runs on the simulator, without shots."""
    check_is_fitted(model)
    model_copy = clone(model).set_params(device=None, shots=None, diff_method=None)
    vars(model_copy).update(model._get_fitted_attributes())
    return model_copy


def _validate_images(images: ArrayLike) -> np.ndarray:
    """Return `images` in the shape `(n_images, height, width, 1 or 3)`."""
    stack = validate_array(images, "rows")
    if stack.ndim == 2:
        n_images, n_pixels = stack.shape
        height = math.isqrt(n_pixels)
        if height**2 != n_pixels:
            height = 1
        stack = stack.reshape(n_images, height, -1)
    return convert_to_image_stack(stack, "rows")


def _tile_images(stacks: list[np.ndarray], pixel_range: tuple[float, float]) -> np.ndarray:
    """Tile `stacks` into one RGB image, one stack per row, with `pixel_range` mapped to [0, 1]."""
    black, white = pixel_range
    scale = white - black
    if scale == 0:
        scale = 1
    height, width = stacks[0].shape[1:3]
    n_rows = len(stacks)
    n_columns = max(map(len, stacks))
    # Each tile has a one-pixel gutter at the bottom and on the right.
    tiles = np.full((n_rows, height + 1, n_columns, width + 1, 3), _GUTTER_COLOR)
    for tile_row, stack in zip(tiles, stacks, strict=True):
        tile_row[:height, : len(stack), :width] = (stack.swapaxes(0, 1) - black) / scale
    image = tiles.reshape(n_rows * (height + 1), -1, 3)
    return image[:-1, :-1].clip(0, 1)
