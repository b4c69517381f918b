"""The QGAN's hand-written passes, compared with the simulator and with autograd."""

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pennylane_symreg.circuits import Encoding, build_layered_ansatz
from pennylane_symreg.qgan import kernels
from pennylane_symreg.qgan.discriminator import (
    compute_discriminator_loss,
    compute_generator_loss,
    draw_discriminator_params,
)
from pennylane_symreg.qgan.generator import Generator, assign_patches
from pennylane_symreg.simulator import compile_ansatz, encode_samples

deterministic_settings = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@deterministic_settings
@given(
    n_wires=st.integers(1, 7),
    depth=st.integers(1, 3),
    n_states=st.integers(1, 19),
    is_probs_cotangent=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_kernels_match_simulator(n_wires, depth, n_states, is_probs_cotangent, seed):
    rng = np.random.default_rng(seed)
    n_patches = 3
    weights = rng.normal(size=(n_patches, depth, n_wires))
    noise = rng.normal(size=(n_states, n_wires))
    cotangent = rng.normal(size=(n_patches, 2**n_wires, n_states))
    n_outcomes = rng.integers(1, 2**n_wires + 1)
    cotangent[:, n_outcomes:] = 0

    outputs, cos_sin, probs = kernels.forward(weights, kernels.encode_noise(noise), n_outcomes)
    gradient = kernels.vjp(outputs, cos_sin, cotangent[:, :n_outcomes].copy(), is_probs_cotangent)

    program = compile_ansatz(build_layered_ansatz(n_wires, depth, rotations=("RY",)))
    input_states = encode_samples(Encoding("angle", n_wires), noise)
    for patch, angles in enumerate(weights.reshape(n_patches, -1)):
        expected_outputs = program.forward(angles, input_states)
        expected_probs = abs(expected_outputs[:, :n_outcomes]) ** 2
        state_cotangent = cotangent[patch].T
        if is_probs_cotangent:
            state_cotangent = state_cotangent * (2 * expected_outputs)
        expected_gradient = program.vjp(angles, expected_outputs, state_cotangent)
        np.testing.assert_allclose(outputs[patch].T, expected_outputs, atol=1e-12)
        np.testing.assert_allclose(probs[patch].T, expected_probs, atol=1e-12)
        np.testing.assert_allclose(gradient[patch].ravel(), expected_gradient, atol=1e-11)


def predict_real_probability(params, images):
    """Apply the discriminator with `params` to `images`, in code that autograd differentiates."""
    activations = images
    offset = 0
    for n_out in (64, 16, 1):
        bias_offset = offset + n_out * activations.shape[1]
        matrix = params[offset:bias_offset].reshape(n_out, -1)
        offset = bias_offset + n_out
        logits = activations @ matrix.T + params[bias_offset:offset]
        activations = anp.maximum(logits, 0)
    assert offset == len(params)
    return 1 / (1 + anp.exp(-logits))


@deterministic_settings
@given(n_pixels=st.integers(1, 70), batch_size=st.integers(1, 5), seed=st.integers(0, 2**32))
def test_losses_and_gradients_match_autograd(n_pixels, batch_size, seed):
    rng = np.random.default_rng(seed)
    params = 3 * draw_discriminator_params(rng, n_pixels)
    real, fake = rng.random((2, batch_size, n_pixels))

    def compute_reference_discriminator_loss(params):
        real_term = anp.log(predict_real_probability(params, real))
        fake_term = anp.log(1 - predict_real_probability(params, fake))
        return -anp.mean(real_term + fake_term)

    def compute_reference_generator_loss(images):
        return -anp.mean(anp.log(predict_real_probability(params, images)))

    loss, gradient = compute_discriminator_loss(params, real, fake)
    expected = autograd.value_and_grad(compute_reference_discriminator_loss)(params)
    np.testing.assert_allclose(loss, expected[0], atol=1e-10)
    np.testing.assert_allclose(gradient, expected[1], atol=1e-10)

    loss, gradient = compute_generator_loss(params, fake)
    expected = autograd.value_and_grad(compute_reference_generator_loss)(fake)
    np.testing.assert_allclose(loss, expected[0], atol=1e-10)
    np.testing.assert_allclose(gradient, expected[1], atol=1e-10)


@pytest.mark.parametrize(("logit", "expected"), [(-1e4, 1e4), (1e4, 0.0)])
def test_saturated_discriminator_gives_finite_loss(logit, expected):
    params = np.zeros_like(draw_discriminator_params(np.random.default_rng(0), 4))
    params[-1] = logit

    loss, _ = compute_generator_loss(params, np.ones((2, 4)))

    assert loss == expected


@pytest.mark.parametrize("scaling", ["max", "trained"])
@pytest.mark.parametrize("probability", [0.0, 1e-33])
def test_failed_postselection_gives_black_patch(scaling, probability):
    generator = Generator(np.array([0, 0, 1, 1]), n_wires=2, n_ancillas=1, depth=1, scaling=scaling)
    params = generator.draw_params(np.random.default_rng(0), np.ones(4))
    probs = np.array([[probability, 0.0], [0.1, 0.2]])[..., None]

    images, pullback = generator.convert_to_images(params, probs)
    probs_gradient, _ = pullback(np.ones((1, 4)))
    errors = generator.estimate_shot_error(params, probs, shots=100)[0, :2]

    np.testing.assert_allclose(images[0, :2], 0, atol=1e-20)
    assert images[0, 2:].min() > 0.4
    assert np.abs(probs_gradient).max() < 100
    assert np.all((errors > 0.1) & (errors < 2))


@pytest.mark.parametrize(
    ("patches", "image_shape", "expected"),
    [
        (None, (2, 3), [[0, 0, 0], [0, 1, 1]]),
        (3, (7,), [0, 0, 0, 1, 1, 2, 2]),
        ((2, 1), (3, 2), [[0, 1], [0, 1], [2, 3]]),
        ((1, 1), (1, 2, 3), [[[0, 0, 0], [1, 1, 1]]]),
        ([[7, -1], [-1, 7]], (2, 2), [[1, 0], [0, 1]]),
    ],
)
def test_patch_assignment(patches, image_shape, expected):
    assert assign_patches(patches, image_shape, default_size=4).tolist() == expected
