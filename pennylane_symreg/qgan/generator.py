"""The patch generator: its sub-generators, their pixels, and the map from outcomes to images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike

from .._core.storage import storable
from .._core.types import ArrayPair, Measurement, Tensor
from .._core.validation import (
    MAX_WIRES,
    check_gate_count,
    validate_array,
    validate_choice,
    validate_integer,
)
from ..circuits import Circuit, Encoding, build_layered_ansatz
from ..simulator import check_width
from .pixels import divide_by_max, divide_by_max_vjp, scale_and_saturate, scale_and_saturate_vjp

SCALINGS = ("max", "trained")

Patches = int | tuple[int, ...] | ArrayLike | None
"""A number of patches of consecutive pixels, the shape of a tile, or each pixel's patch label."""

_DEFAULT_PATCH_WIRES = 3
_MIN_INITIAL_BRIGHTNESS = 1e-3
# With large scales the circuits work at small amplitudes, whose relative change under the narrow
# range of the noise is largest.
_INITIAL_SCALE_FACTOR = 16


@storable("Generator")
@dataclass(frozen=True, eq=False)
class Generator:
    """The architecture of a generator, without its weights: one sub-generator for each patch.

    A sub-generator is RY(noise) on every wire, then `depth` layers of RY and a CZ chain. Its first
    `n_ancillas` wires are post-selected on 0, and the k-th remaining outcome generates the k-th
    pixel of its patch. The flat parameters are all the weights, followed by the logarithms of the
    scales if those are trained.

    Attributes:
        patches: Each pixel's patch, numbered from 0, in the shape of an image.
        n_wires: The number of wires of a sub-generator, including the ancillas.
        n_ancillas: The number of post-selected wires.
        depth: The number of layers.
        scaling: "max" divides a patch by its brightest pixel. "trained" computes
            `x / sqrt(1 + x**2)`, where x is the pixel's trained scale times the probability of its
            outcome before post-selection.
    """

    patches: np.ndarray = field(repr=False)
    n_wires: int
    n_ancillas: int
    depth: int
    scaling: str

    def __post_init__(self) -> None:
        """Validate the fields, also after loading a file, because the kernels check no bounds."""
        n_ancillas = validate_integer(self.n_ancillas, "n_ancillas", minimum=0)
        _validate_wire_count(self.n_wires, n_ancillas)
        validate_choice(self.scaling, "scaling", SCALINGS)
        depth = validate_integer(self.depth, "depth")
        labels, patch_sizes = np.unique(self.patches, return_counts=True)
        n_patches = len(labels)
        check_gate_count(n_patches * depth * self.n_wires, "Lower `depth`, or use smaller images.")
        is_consecutive = self.patches.min() == 0 and self.patches.max() == n_patches - 1
        if not is_consecutive or patch_sizes.max() > self.n_outcomes:
            raise ValueError(
                f"`patches` has {n_patches} labels from {labels[0]} to {labels[-1]}, with up to "
                f"{patch_sizes.max()} pixels each. Number the patches consecutively from 0, with "
                f"at most {self.n_outcomes} pixels each."
            )

    @cached_property
    def weight_shape(self) -> tuple[int, int, int]:
        """The shape `(n_patches, depth, n_wires)`."""
        return int(self.patches.max()) + 1, self.depth, self.n_wires

    @cached_property
    def n_outcomes(self) -> int:
        """The number of outcomes that pass post-selection."""
        return 1 << (self.n_wires - self.n_ancillas)

    @cached_property
    def circuit(self) -> Circuit:
        """The circuit of one sub-generator. It returns probabilities, so has no read-out wires."""
        ansatz = build_layered_ansatz(self.n_wires, self.depth, rotations=("RY",))
        return Circuit(Encoding("angle", self.n_wires), ansatz, ())

    def queue_subgenerator(self, noise: Tensor, weights: Tensor) -> Measurement:
        """Queue one sub-generator on `noise` and `weights`, and measure all probabilities."""
        self.circuit.encoding(noise)
        self.circuit.ansatz.queue(qp.math.reshape(weights, (-1,)))
        return qp.probs(wires=range(self.n_wires))

    def draw_params(self, rng: np.random.Generator, mean_image: np.ndarray) -> np.ndarray:
        """Draw initial parameters: weights from U[0, 1), scales proportional to `mean_image`."""
        weights = rng.random(self._n_weights)
        if self.scaling == "max":
            return weights
        brightness = np.maximum(mean_image, _MIN_INITIAL_BRIGHTNESS)
        scales = _INITIAL_SCALE_FACTOR * 2**self.n_wires * brightness
        return np.append(weights, np.log(scales))

    def pack_params(self, weights: ArrayLike, log_scales: ArrayLike) -> np.ndarray:
        """Validate `weights` and `log_scales`, and concatenate them into the flat parameters."""
        params = validate_array(np.append(weights, log_scales), "weights_")
        n_scales = 0
        if self.scaling == "trained":
            n_scales = self.patches.size
        if np.size(weights) != self._n_weights or np.size(log_scales) != n_scales:
            raise ValueError(
                f"`weights_` is {np.shape(weights)} and `log_scales_` is {np.shape(log_scales)}. "
                f"Give them the shapes {self.weight_shape} and {(n_scales,)}."
            )
        return params

    def get_weights(self, params: np.ndarray) -> np.ndarray:
        """Return the sub-generators' weights, as a view of the flat parameters."""
        return params[: self._n_weights].reshape(self.weight_shape)

    def convert_to_images(
        self, params: np.ndarray, probs: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], ArrayPair]]:
        """Convert the sub-generators' probabilities into images.

        Args:
            params: The flat parameters.
            probs: Shape `(n_patches, n_outcomes, n_images)`.

        Returns:
            The images, shape `(n_images, n_pixels)`, and the function from their cotangent to the
            gradients with respect to `probs` and to the logarithms of the scales.
        """
        pixel_indices = self._pixel_indices
        if self.scaling == "max":
            images, argmax = divide_by_max(probs, pixel_indices, self.patches.size)
            return images, partial(divide_by_max_vjp, probs, pixel_indices, argmax)
        images, derivatives = scale_and_saturate(probs, pixel_indices, self._compute_scales(params))
        return images, partial(scale_and_saturate_vjp, probs, pixel_indices, derivatives)

    def estimate_shot_error(self, params: np.ndarray, probs: np.ndarray, shots: int) -> np.ndarray:
        """Estimate the standard error of each pixel, to first order.

        One is added to every count, so that an unobserved outcome has a non-zero error.

        Args:
            params: The flat parameters.
            probs: The estimated probabilities, shape `(n_patches, n_outcomes, n_images)`.
            shots: The number of shots behind each estimate.

        Returns:
            An array of shape `(n_images, n_pixels)`.
        """
        pixel_patches, pixel_outcomes = self._patch_and_outcome_by_pixel
        if self.scaling == "trained":
            scales = self._compute_scales(params)
            _, derivatives = scale_and_saturate(probs, self._pixel_indices, scales)
            smoothed_probs = (probs * shots + 1) / (shots + 2)
            errors = derivatives * np.sqrt(smoothed_probs * (1 - smoothed_probs) / shots)
            return np.asarray(errors[pixel_patches, pixel_outcomes].T)

        # The ratio r of two multinomial counts has the variance r (1 + r) / denominator. The
        # brightest pixel is an exception: it is 1 for any count.
        images, _ = self.convert_to_images(params, probs)
        is_used = (self._pixel_indices >= 0)[..., None]
        max_probs = (probs * is_used).max(axis=1)
        max_counts = shots * max_probs[pixel_patches].T
        ratios = (images * max_counts + 1) / (max_counts + 1)
        return (images < 1) * np.sqrt(ratios * (1 + ratios) / (max_counts + 1))

    def _compute_scales(self, params: np.ndarray) -> np.ndarray:
        return np.exp(params[self._n_weights :])

    @cached_property
    def _n_weights(self) -> int:
        return int(np.prod(self.weight_shape))

    @cached_property
    def _patch_and_outcome_by_pixel(self) -> ArrayPair:
        """Each pixel's patch, and its outcome: its rank among the pixels of that patch."""
        patches = self.patches.ravel()
        order = np.argsort(patches, kind="stable")
        sorted_patches = patches[order]
        patch_starts = np.searchsorted(sorted_patches, sorted_patches)
        outcomes = np.empty_like(order)
        outcomes[order] = np.arange(len(order)) - patch_starts
        return patches, outcomes

    @cached_property
    def _pixel_indices(self) -> np.ndarray:
        """The pixel that each outcome generates, or -1, with shape `(n_patches, n_outcomes)`."""
        pixel_indices = np.full((self.weight_shape[0], self.n_outcomes), -1)
        pixel_indices[self._patch_and_outcome_by_pixel] = np.arange(self.patches.size)
        return pixel_indices


def build_generator(
    image_shape: tuple[int, ...],
    patches: Patches,
    n_wires: int | None,
    n_ancillas: int,
    depth: int,
    scaling: str,
) -> Generator:
    """Validate the options of `PatchQGAN`, and build its generator.

    Args:
        image_shape: The shape of one image.
        patches: The layout of the patches. See `assign_patches`.
        n_wires: The number of wires of a sub-generator, or None for the fewest that suffice for the
            largest patch.
        n_ancillas: The number of post-selected wires.
        depth: The number of layers.
        scaling: "max" or "trained".
    """
    n_ancillas = validate_integer(n_ancillas, "n_ancillas", minimum=0)
    n_patch_wires = _DEFAULT_PATCH_WIRES
    if n_wires is not None:
        n_patch_wires = _validate_wire_count(n_wires, n_ancillas) - n_ancillas
    labels = assign_patches(patches, image_shape, 2**n_patch_wires)
    max_patch_size = int(np.bincount(labels.ravel()).max())
    n_required_wires = max(1, (max_patch_size - 1).bit_length())
    if n_wires is None:
        n_patch_wires = n_required_wires
    elif n_required_wires > n_patch_wires:
        raise ValueError(
            f"A patch has {max_patch_size} pixels, but `n_wires={n_wires}` with "
            f"`n_ancillas={n_ancillas}` generates only {2**n_patch_wires}. "
            f"Pass `n_wires={n_required_wires + n_ancillas}`, or smaller patches."
        )
    depth = validate_integer(depth, "depth")
    return Generator(labels, n_patch_wires + n_ancillas, n_ancillas, depth, scaling)


def _validate_wire_count(n_wires: int, n_ancillas: int) -> int:
    n_wires = validate_integer(n_wires, "n_wires", minimum=n_ancillas + 1, limit=MAX_WIRES)
    check_width(n_wires)
    return n_wires


def assign_patches(patches: Patches, image_shape: tuple[int, ...], default_size: int) -> np.ndarray:
    """Return each pixel's patch, numbered from 0, in the shape of an image.

    Args:
        patches: A number of patches, the shape of a tile, an array of labels, or None. `PatchQGAN`
            describes each form.
        image_shape: The shape of one image.
        default_size: The number of consecutive pixels in a patch if `patches` is None.

    Examples:
        >>> assign_patches((2, 2), (2, 5), 8)
        array([[0, 0, 1, 1, 2],
               [0, 0, 1, 1, 2]])
    """
    n_pixels = math.prod(image_shape)
    flat_indices = np.arange(n_pixels).reshape(image_shape)
    if patches is None:
        return flat_indices // default_size
    if isinstance(patches, tuple):
        return _assign_tiles(patches, image_shape)
    if np.ndim(patches) == 0:
        n_patches = validate_integer(patches, "patches")
        if n_patches > n_pixels:
            raise ValueError(
                f"`patches` is {patches}, but an image has {n_pixels} pixels. "
                f"Pass at most {n_pixels}."
            )
        return flat_indices * n_patches // n_pixels
    labels = np.asarray(patches)
    if labels.shape != image_shape or labels.dtype.kind not in "biu":
        raise ValueError(
            f"`patches` has dtype {labels.dtype} and shape {labels.shape}. Pass integers in the "
            f"shape of an image, {image_shape}, or a tuple for the shape of a tile."
        )
    _, consecutive_labels = np.unique(labels, return_inverse=True)
    return consecutive_labels.reshape(image_shape)


def _assign_tiles(tile_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> np.ndarray:
    """Return each pixel's tile. A tile spans the axes that `tile_shape` omits, such as colour."""
    if not 0 < len(tile_shape) <= len(image_shape):
        raise ValueError(
            f"`patches` is the tile {tile_shape}, but an image has shape {image_shape}. "
            "Reshape the images to (n_images, height, width), or pass a number of patches."
        )
    tile_sizes = [validate_integer(size, "patches") for size in tile_shape]
    tile_sizes += image_shape[len(tile_shape) :]
    tile_coordinates = tuple(
        coordinates // size
        for coordinates, size in zip(np.indices(image_shape), tile_sizes, strict=True)
    )
    grid_shape = [coordinates.max() + 1 for coordinates in tile_coordinates]
    return np.asarray(np.ravel_multi_index(tile_coordinates, grid_shape))
