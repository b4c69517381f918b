"""The discriminator: a ReLU network with layers of 64, 16 and 1 units, on flat parameters.

The parameters are each layer's weight matrix, shape `(n_out, n_in)`, followed by its bias. The
backward pass is explicit, because tracing so small a network costs many times its arithmetic. The
tests compare it with autograd.
"""

import math

import numpy as np

from .._core.types import ValueAndGradient
from ..simulator.kernels.jit import helper, kernel

_FIRST_LAYER_SIZE = 64
_SECOND_LAYER_SIZE = 16
_N_LAYERS = 3


def draw_discriminator_params(rng: np.random.Generator, n_pixels: int) -> np.ndarray:
    """Draw the flat parameters for images of `n_pixels`, uniformly within ±1 / sqrt(n_in)."""
    layer_shapes = [
        (n_pixels, _FIRST_LAYER_SIZE),
        (_FIRST_LAYER_SIZE, _SECOND_LAYER_SIZE),
        (_SECOND_LAYER_SIZE, 1),
    ]
    layer_params = [
        rng.uniform(-1, 1, n_out * (n_in + 1)) / math.sqrt(n_in) for n_in, n_out in layer_shapes
    ]
    return np.concatenate(layer_params)


@kernel
def compute_discriminator_loss(
    params: np.ndarray, real: np.ndarray, fake: np.ndarray
) -> ValueAndGradient:
    """Return `-E log D(real) - E log(1 - D(fake))`, and its gradient with respect to `params`.

    Args:
        params: The flat parameters of the discriminator D.
        real: Training images, shape `(batch_size, n_pixels)`.
        fake: Generated images, in the same shape.
    """
    batch_size, n_pixels = real.shape
    images = np.empty((2 * batch_size, n_pixels))
    for image in range(batch_size):
        for pixel in range(n_pixels):
            images[image, pixel] = real[image, pixel]
            images[batch_size + image, pixel] = fake[image, pixel]
    gradient = np.empty(len(params))
    loss, _ = _backpropagate_loss(params, images, batch_size, gradient)
    return loss, gradient


@kernel
def compute_generator_loss(params: np.ndarray, fake: np.ndarray) -> ValueAndGradient:
    """Return `-E log D(fake)`, and its gradient with respect to the images `fake`."""
    loss, cotangent = _backpropagate_loss(params, fake, len(fake), np.zeros(0))
    first_matrix, _, _ = _view_layer(params, 0, fake.shape[1], _FIRST_LAYER_SIZE)
    return loss, np.dot(cotangent, first_matrix)


@helper
def _backpropagate_loss(
    params: np.ndarray, images: np.ndarray, n_real: int, gradient: np.ndarray
) -> ValueAndGradient:
    """Run the forward and backward passes of the network.

    Args:
        params: The flat parameters.
        images: Shape `(n_images, n_pixels)`.
        n_real: The number of leading images that are labelled real.
        gradient: Receives the gradient with respect to `params`, unless it is empty.

    Returns:
        The total cross-entropy divided by `n_real`, and the cotangent of the first layer's outputs
        before the ReLU.
    """
    sizes = (images.shape[1], _FIRST_LAYER_SIZE, _SECOND_LAYER_SIZE, 1)
    activations = [images]
    offset = np.int64(0)  # A literal 0 would make numba compile `_view_layer` twice.
    for layer in range(_N_LAYERS):
        matrix, bias, offset = _view_layer(params, offset, sizes[layer], sizes[layer + 1])
        outputs = np.dot(activations[layer], matrix.T)
        has_relu = layer < _N_LAYERS - 1
        for image in range(len(outputs)):
            for unit in range(len(bias)):
                value = outputs[image, unit] + bias[unit]
                if has_relu and value < 0:
                    value = 0.0
                outputs[image, unit] = value
        activations.append(outputs)

    loss, cotangent = _compute_cross_entropy(activations[_N_LAYERS], n_real)
    for layer in range(_N_LAYERS - 1, -1, -1):
        n_in = sizes[layer]
        n_out = sizes[layer + 1]
        offset -= n_out * (n_in + 1)
        inputs = activations[layer]
        if len(gradient):
            matrix_gradient, bias_gradient, _ = _view_layer(gradient, offset, n_in, n_out)
            np.dot(cotangent.T, inputs, matrix_gradient)
            for unit in range(n_out):
                bias_gradient[unit] = 0.0
            for image in range(len(cotangent)):
                for unit in range(n_out):
                    bias_gradient[unit] += cotangent[image, unit]
        if layer > 0:
            matrix, _, _ = _view_layer(params, offset, n_in, n_out)
            cotangent = np.dot(cotangent, matrix)
            for image in range(len(cotangent)):
                for unit in range(n_in):
                    cotangent[image, unit] *= inputs[image, unit] > 0
    return loss, cotangent


@helper
def _view_layer(
    params: np.ndarray, offset: int, n_in: int, n_out: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return views of the matrix and the bias at `offset` in `params`, and the next offset."""
    bias_offset = offset + n_out * n_in
    next_offset = bias_offset + n_out
    matrix = params[offset:bias_offset].reshape(n_out, n_in)
    return matrix, params[bias_offset:next_offset], next_offset


@helper
def _compute_cross_entropy(logits: np.ndarray, n_real: int) -> ValueAndGradient:
    """Return the total cross-entropy divided by `n_real`, and its gradient in the `logits`."""
    loss = 0.0
    gradient = np.empty(logits.shape)
    for image in range(len(logits)):
        label_sign = 1.0
        if image >= n_real:
            label_sign = -1.0
        margin = label_sign * logits[image, 0]
        # This form of -log(sigmoid(margin)) stays finite when the sigmoid rounds to 0.
        image_loss = math.log1p(math.exp(-abs(margin))) + (abs(margin) - margin) / 2
        loss += image_loss / n_real
        gradient[image, 0] = label_sign * math.expm1(-image_loss) / n_real
    return loss, gradient
