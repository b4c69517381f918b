"""The training step of a patch QGAN, hand-written in JAX as a baseline for `qgan_speed.py`.

It covers 8 by 8 images from eight sub-generators of five wires.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)

N_WIRES = 5
N_AMPLITUDES = 2**N_WIRES
N_PIXELS = 64
PATCH_SIZE = 8
DISCRIMINATOR_LAYERS = ((N_PIXELS, 64), (64, 16), (16, 1))  # (n_inputs, n_outputs)

_BITS = np.indices([2] * N_WIRES)
# The diagonal of a chain of CZ gates, with one axis per wire.
CZ_CHAIN_SIGNS = 1.0 - 2 * ((_BITS[:-1] * _BITS[1:]).sum(0) % 2)


class TrainingState(NamedTuple):
    """The parameters of both networks, and their optimisers' moments."""

    generator: tuple  # The circuit weights, and the logarithms of the pixel scales.
    generator_moments: tuple
    discriminator: list  # A matrix and a bias for each layer.
    discriminator_moments: tuple


def build_ry_matrices(angles):
    cos = jnp.cos(angles / 2)
    sin = jnp.sin(angles / 2)
    return jnp.moveaxis(jnp.array([[cos, -sin], [sin, cos]]), (0, 1), (-2, -1))


def apply_gate_by_gate(weights, states):
    """Apply the sub-generator with `weights` to the columns of `states`, one RY at a time."""
    tensor = states.reshape([2] * N_WIRES + [-1])
    for layer_gates in build_ry_matrices(weights):
        for wire, gate in enumerate(layer_gates):
            tensor = jnp.moveaxis(jnp.tensordot(gate, tensor, (1, wire)), 0, wire)
        tensor = CZ_CHAIN_SIGNS[..., None] * tensor
    return tensor.reshape(states.shape)


def apply_layer_by_layer(weights, states):
    """Apply the sub-generator with `weights` to the columns of `states`, one layer at a time."""
    gates = build_ry_matrices(weights)
    kron = jax.vmap(jnp.kron)
    high_matrices = kron(gates[:, 0], gates[:, 1])
    low_matrices = kron(kron(gates[:, 2], gates[:, 3]), gates[:, 4])
    tensor = states.reshape(4, 8, -1)
    for high_matrix, low_matrix in zip(high_matrices, low_matrices, strict=True):
        rotated = jnp.einsum("ij,kl,jlc->ikc", high_matrix, low_matrix, tensor)
        tensor = CZ_CHAIN_SIGNS.reshape(4, 8, 1) * rotated
    return tensor.reshape(states.shape)


def encode_noise(noise):
    """Return the product states of `RY(noise)`, shape `(N_AMPLITUDES, batch_size)`."""
    states = jnp.ones((1, len(noise)))
    for wire_states in jnp.array([jnp.cos(noise.T / 2), jnp.sin(noise.T / 2)]).swapaxes(0, 1):
        states = (states[:, None] * wire_states).reshape(-1, len(noise))
    return states


def compute_penalty(model, unitaries):
    """Return the mean penalty of the sub-generators' `unitaries`, times the strength of `model`.

    The formula uses the eigenbasis of S, in which it is real.
    """
    config = model.training_config_
    eigenvalues, eigenvectors = model.symmetry_[0].get_eigenbasis()
    squared_gaps = abs(eigenvalues[:, None] - eigenvalues) ** 2
    squared_norms = (squared_gaps * (eigenvectors.T @ unitaries @ eigenvectors) ** 2).sum((1, 2))
    if config.normalize:
        squared_norms = squared_norms / N_AMPLITUDES
    return config.strength * jnp.sqrt(squared_norms).mean()


def convert_to_images(probabilities, log_scales):
    """Scale the patches' `probabilities` to flat images, shape `(batch_size, N_PIXELS)`.

    If `log_scales` is empty, each patch is divided by its maximum.
    """
    if not log_scales.size:
        patches = probabilities / probabilities.max(1, keepdims=True)
        return patches.reshape(N_PIXELS, -1).T
    pixels = probabilities.reshape(N_PIXELS, -1).T * jnp.exp(log_scales)
    return pixels * jax.lax.rsqrt(1 + pixels * pixels)


def generate_images(model, generator, noise):
    """Return a batch of flat images, and the penalty term of the loss.

    Args:
        model: The `PatchQGAN` whose settings to follow.
        generator: The circuit weights, and the logarithms of the pixel scales.
        noise: The encoded angles, shape `(batch_size, N_WIRES)`.
    """
    weights, log_scales = generator
    states = encode_noise(noise)
    # Layer by layer is JAX's faster form for the 32 columns of a unitary, and gate by gate for one.
    if model.training_config_.strength:
        unitaries = jax.vmap(apply_layer_by_layer, (0, None))(weights, jnp.eye(N_AMPLITUDES))
        penalty = compute_penalty(model, unitaries)
        amplitudes = unitaries[:, :PATCH_SIZE] @ states
    else:
        penalty = 0.0
        amplitudes = jax.vmap(apply_gate_by_gate, (0, None))(weights, states)[:, :PATCH_SIZE]
    return convert_to_images(amplitudes**2, log_scales), penalty


def compute_logits(discriminator, images):
    *hidden_layers, (output_matrix, output_bias) = discriminator
    activations = images
    for matrix, bias in hidden_layers:
        activations = jax.nn.relu(activations @ matrix.T + bias)
    return activations @ output_matrix.T + output_bias


def compute_discriminator_loss(discriminator, real_images, fake_images):
    real_losses = jax.nn.softplus(-compute_logits(discriminator, real_images))
    fake_losses = jax.nn.softplus(compute_logits(discriminator, fake_images))
    return (real_losses + fake_losses).mean()


def compute_generator_loss(fake_images, discriminator):
    return jax.nn.softplus(-compute_logits(discriminator, fake_images)).mean()


def apply_optimizer_step(optimizer, step, params, gradient, moments):
    """Return the parameters and the moments after one step of gradient descent or Adam.

    Args:
        optimizer: The package's optimiser, of which only the settings are read.
        step: The number of earlier steps.
        params: A pytree of parameters.
        gradient: A pytree of the same structure.
        moments: Adam's first and second moments. Gradient descent passes them through.
    """
    if optimizer.name == "gd":
        params = jax.tree.map(lambda p, g: p - optimizer.learning_rate * g, params, gradient)
        return params, moments

    learning_rate = optimizer.learning_rate / (1 + step / optimizer.half_life)
    beta = optimizer.momentum
    first_moments = jax.tree.map(lambda m, g: beta * m + (1 - beta) * g, moments[0], gradient)
    second_moments = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, moments[1], gradient)

    def update_parameter(parameter, first_moment, second_moment):
        rms = jnp.sqrt(second_moment / (1 - 0.999 ** (step + 1)))
        return parameter - learning_rate * first_moment / (1 - beta ** (step + 1)) / (rms + 1e-8)

    params = jax.tree.map(update_parameter, params, first_moments, second_moments)
    return params, (first_moments, second_moments)


def build_training_step(model):
    """Return a function from a `TrainingState` and a batch to the next state.

    It updates the discriminator and then the generator, with the settings of the fitted `model`.
    """
    config = model.training_config_

    def run_training_step(state, batch):
        step, real_images, noise = batch
        generate = partial(generate_images, model, noise=noise)
        (fake_images, _), pullback = jax.vjp(generate, state.generator)

        gradient = jax.grad(compute_discriminator_loss)(
            state.discriminator, real_images, fake_images
        )
        discriminator, discriminator_moments = apply_optimizer_step(
            config.discriminator_optimizer,
            step,
            state.discriminator,
            gradient,
            state.discriminator_moments,
        )

        image_cotangent = jax.grad(compute_generator_loss)(fake_images, discriminator)
        penalty_cotangent = 1.0
        (gradient,) = pullback((image_cotangent, penalty_cotangent))
        generator, generator_moments = apply_optimizer_step(
            config.optimizer, step, state.generator, gradient, state.generator_moments
        )
        return TrainingState(generator, generator_moments, discriminator, discriminator_moments)

    return run_training_step


def build_initial_state(model):
    """Return the `TrainingState` of a `model` that was fitted with `steps=0`."""
    gan_state = model.run_.state
    flat_params = gan_state.discriminator
    discriminator = []
    for n_inputs, n_outputs in DISCRIMINATOR_LAYERS:
        matrix_size = n_inputs * n_outputs
        matrix, bias, flat_params = np.split(flat_params, [matrix_size, matrix_size + n_outputs])
        discriminator.append((matrix.reshape(n_outputs, n_inputs), bias))
    generator = (model.weights_, model.log_scales_)

    def build_zero_moments(params):
        return (jax.tree.map(np.zeros_like, params),) * len(gan_state.optimizer_state)

    state = TrainingState(
        generator, build_zero_moments(generator), discriminator, build_zero_moments(discriminator)
    )
    return jax.tree.map(jnp.asarray, state)
