"""`PatchQGAN` on the built-in simulator, against reference QNodes and autograd."""

from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError

import pennylane_symreg as sr
from pennylane_symreg import PatchQGAN
from pennylane_symreg.errors import SymmetryWarning, TooLargeError
from pennylane_symreg.qgan import frechet_distance
from pennylane_symreg.qgan.discriminator import compute_discriminator_loss, compute_generator_loss
from tests.devices import DEFAULT_DEVICE

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES = np.random.default_rng(0).integers(0, 17, (12, 2, 3))
# Two patches of 3 pixels, so one of each patch's 4 outcomes is unused.
PATCH_INDICES = np.array([[0, 1, 1], [0, 0, 1]])
PIXEL_ORDER = np.array([0, 3, 4, 1, 2, 5])  # Each pixel's index in the concatenated patches.
BASE_OPTIONS = {
    "patches": PATCH_INDICES,
    "n_ancillas": 1,
    "depth": 2,
    "steps": 5,
    "random_state": 0,
}


def queue_layers(weights):
    for layer in weights:
        for wire in range(3):
            qp.RY(layer[wire], wire)
        qp.CZ([0, 1])
        qp.CZ([1, 2])


@qp.qnode(qp.device("default.qubit"))
def reference_qnode(noise, weights):
    qp.AngleEmbedding(noise, range(3), "Y")
    queue_layers(weights)
    return qp.probs(range(3))


def compute_reference_images(noise, weights, log_scales):
    uses_max_scaling = len(log_scales) == 0
    patches = [reference_qnode(noise, patch_weights)[:, :3] for patch_weights in weights]
    if uses_max_scaling:
        patches = [patch / qp.numpy.max(patch, axis=1, keepdims=True) for patch in patches]
    pixels = qp.numpy.concatenate(patches, axis=1)[:, PIXEL_ORDER]
    if uses_max_scaling:
        return pixels
    return qp.numpy.sin(qp.numpy.arctan(pixels * qp.numpy.exp(log_scales)))


def compute_reference_penalty(weights, S):
    """Return the mean over the patches of the Frobenius norm of the commutator of `S` and W."""
    norms = []
    for patch_weights in weights:
        W = qp.matrix(queue_layers, wire_order=range(3))(patch_weights)
        commutator = qp.math.dot(S, W) - qp.math.dot(W, S)
        squared_entries = qp.math.real(commutator) ** 2 + qp.math.imag(commutator) ** 2
        norms.append(qp.numpy.sum(squared_entries) ** 0.5)
    return sum(norms) / len(norms)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("n_images", [2, 40])
def test_images_match_reference_qnodes(preset, n_images):
    model = PatchQGAN(preset=preset, **BASE_OPTIONS).fit(IMAGES)
    noise = np.random.default_rng(1).random((n_images, 3))

    expected = 16 * compute_reference_images(noise, model.weights_, model.log_scales_)
    np.testing.assert_allclose(model.generate(noise), expected.reshape(-1, 2, 3), atol=1e-10)
    qnode = model.to_qnode()
    weights = model.weights_[1]
    assert qnode.device.name == DEFAULT_DEVICE
    np.testing.assert_allclose(qnode(noise, weights), reference_qnode(noise, weights), atol=1e-12)


@pytest.mark.parametrize("scaling", ["max", "trained"])
@pytest.mark.parametrize(
    ("strength", "batch_size", "symmetry"),
    [
        (0, 1, "spectral"),
        (0, 20, "spectral"),
        (0.7, 3, "spectral"),
        (0.7, 3, qp.Rot(1, 2, 3, 0)),
        (0.7, 3, qp.X(1)),
    ],
)
def test_step_matches_autograd_on_reference_qnodes(scaling, strength, batch_size, symmetry):
    model = PatchQGAN(
        preset="paper",
        scaling=scaling,
        strength=strength,
        batch_size=batch_size,
        symmetry=symmetry,
        **BASE_OPTIONS,
    )
    untrained = clone(model).set_params(steps=0, track_penalty=True).fit(IMAGES)
    S = untrained.symmetry_[0].matrix()

    # Repeat the draws of the first step: seed 0, the batch stream, and the first block of 64 steps.
    rng = np.random.default_rng([0, 5, 0])
    batch_indices = rng.integers(12, size=(64, batch_size))[0]
    real_images = IMAGES.reshape(12, 6)[batch_indices] / 16
    noise = rng.uniform(0, np.pi / 2, (batch_size, 3))

    fake_images = compute_reference_images(noise, untrained.weights_, untrained.log_scales_)
    fake_images = np.array(fake_images, order="C")
    discriminator = untrained.run_.state.discriminator
    discriminator_loss, discriminator_gradient = compute_discriminator_loss(
        discriminator, real_images, fake_images
    )
    updated_discriminator = discriminator - 0.01 * discriminator_gradient
    loss, image_cotangent = compute_generator_loss(updated_discriminator, fake_images)

    def compute_linearized_objective(params):
        weights = params[:12].reshape(2, 2, 3)
        images = compute_reference_images(noise, weights, log_scales=params[12:])
        penalty = compute_reference_penalty(weights, S)
        return qp.numpy.sum(image_cotangent * images) + strength * penalty

    initial_params = qp.numpy.array(np.append(untrained.weights_, untrained.log_scales_))
    expected_params = initial_params - 0.3 * qp.grad(compute_linearized_objective)(initial_params)
    expected_record = {"loss": loss, "discriminator_loss": discriminator_loss}
    if strength:
        expected_record["penalty"] = float(compute_reference_penalty(untrained.weights_, S))

    model.set_params(steps=1).fit(IMAGES)

    trained_params = np.append(model.weights_, model.log_scales_)
    np.testing.assert_allclose(trained_params, expected_params, atol=1e-10)
    first_record = {name: values[0] for name, values in model.history_.items()}
    assert first_record == pytest.approx(expected_record)


def test_paper_layout_symmetry_commutes_with_equation_16():
    model = PatchQGAN(preset="paper", steps=0, random_state=0).fit(load_digits().images[:9])
    wire_density = np.array([[1 / 2 + 1 / np.pi, 1 / np.pi], [1 / np.pi, 1 / 2 - 1 / np.pi]])
    rho = reduce(np.kron, [wire_density] * 5)
    S = model.symmetry_[0].matrix()

    assert model.weights_.shape == (8, 6, 5)
    np.testing.assert_allclose(S @ rho, rho @ S, atol=1e-10)
    assert np.abs(S - np.diag(np.diag(S))).max() > 0.1


@pytest.mark.parametrize("symmetry", ["spectral", "product", "local", qp.X(1)])
def test_strength_lowers_penalty_and_tracking_preserves_weights(symmetry):
    model = PatchQGAN(strength=0, symmetry=symmetry, **BASE_OPTIONS | {"steps": 100})
    untracked = clone(model).fit(IMAGES)
    tracked = clone(model).set_params(track_penalty=True).fit(IMAGES)
    regularized = clone(model).set_params(strength=5).fit(IMAGES)

    np.testing.assert_allclose(tracked.weights_, untracked.weights_, atol=1e-9)
    assert regularized.history_["penalty"][0] == pytest.approx(tracked.history_["penalty"][0])
    assert regularized.history_["penalty"][-1] < 0.9 * tracked.history_["penalty"][-1]


def test_default_preset_halves_frechet_distance_of_paper_preset():
    digits = load_digits()
    threes = digits.images[digits.target == 3] / 16
    training_images = threes[0::2]
    test_images = threes[1::2]

    def fit_and_sample(preset):
        model = PatchQGAN(preset=preset, progress=False, random_state=0)
        return model.fit(training_images).sample(500)

    default_images = fit_and_sample("default")
    paper_images = fit_and_sample("paper")

    paper_distance = frechet_distance(paper_images, test_images)
    assert frechet_distance(default_images, test_images) < paper_distance / 2
    assert default_images.var(axis=0).sum() > 0.4 * test_images.var(axis=0).sum()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_failed_post_selection_gives_black_images_and_finite_training(preset):
    model = PatchQGAN(preset=preset, warm_start=True, **BASE_OPTIONS).fit(IMAGES)
    model.weights_[:] = 0
    model.weights_[:, 0, 0] = np.pi  # Flips the ancilla.

    np.testing.assert_allclose(model.generate(np.zeros((2, 3))), 0, atol=1e-20)
    model.set_params(shots=1, steps=2, batch_size=1).fit(IMAGES)
    assert np.isfinite(model.sample(3)).all()


def test_fit_invariant_to_image_container_and_units():
    model = PatchQGAN(**BASE_OPTIONS | {"patches": 2})
    expected = clone(model).fit(IMAGES / 16).sample(3).reshape(3, 6)
    frame = pd.DataFrame(IMAGES.reshape(12, 6), columns=list("abcdef"))

    for images in (IMAGES.astype(np.uint8), IMAGES.tolist(), IMAGES.astype(np.float32), frame):
        generated = clone(model).fit(images).sample(3)
        assert generated.shape[1:] == np.shape(images)[1:]
        np.testing.assert_array_equal(generated.reshape(3, 6), 16 * expected)
    signed_images = clone(model).fit(IMAGES / 8 - 1).sample(3).reshape(3, 6)
    np.testing.assert_allclose(signed_images, 2 * expected - 1, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "options", "weight_shape"),
    [
        ((5, 7), {}, (5, 6, 5)),
        ((8, 8), {"patches": (4, 4)}, (4, 6, 6)),
        ((4, 4, 3), {"patches": (2, 2), "n_ancillas": 0}, (4, 6, 4)),
        ((8, 8), {"n_wires": 7}, (2, 6, 7)),
        ((1,), {"n_ancillas": 0}, (1, 6, 1)),
    ],
)
def test_patch_layout_determines_weight_shape(shape, options, weight_shape):
    images = np.random.default_rng(0).random((5, *shape))
    model = PatchQGAN(steps=2, random_state=0, **options).fit(images)

    assert model.weights_.shape == weight_shape
    assert model.sample(3000).shape == (3000, *shape)
    np.testing.assert_allclose(model.sample(3000)[:2], model.sample(2), atol=1e-12)


def test_snapshots_match_shorter_fits():
    model = PatchQGAN(snapshot_every=2, **BASE_OPTIONS).fit(IMAGES)
    shorter_fit = clone(model).set_params(steps=4).fit(IMAGES)

    assert model.snapshot_steps_ == [0, 2, 4, 5]
    np.testing.assert_array_equal(model.sample(3, step=4), shorter_fit.sample(3))
    assert not np.array_equal(model.sample(3), model.sample(3, random_state=1))
    with pytest.raises(ValueError, match="snapshot_steps_"):
        model.sample(step=3)


def test_weights_equal_running_mean_of_steps():
    options = BASE_OPTIONS | {"steps": 20}
    trajectory = []

    def record_weights(model, step):
        trajectory.append(model.weights_)

    PatchQGAN(averaging=0, callbacks=record_weights, **options).fit(IMAGES)
    running_mean = trajectory[0]
    for step, weights in enumerate(trajectory):
        decay = min(0.5, step / (step + 9))
        running_mean = decay * running_mean + (1 - decay) * weights

    model = PatchQGAN(averaging=0.5, **options).fit(IMAGES)
    np.testing.assert_allclose(model.weights_, running_mean, atol=1e-12)


def test_n_init_selects_lowest_frechet_distance():
    def compute_fitted_distance(seed, n_init):
        model = PatchQGAN(preset="paper", n_init=n_init, **BASE_OPTIONS | {"random_state": seed})
        images = model.fit(IMAGES).sample(500, random_state=0)
        return frechet_distance(images, IMAGES)

    improvements = [
        compute_fitted_distance(seed, n_init=1) - compute_fitted_distance(seed, n_init=4)
        for seed in range(5)
    ]
    assert min(improvements) >= 0
    assert max(improvements) > 0


@pytest.mark.parametrize("optimizer", ["adam", "gd", "nesterov", "spsa"])
def test_loaded_warm_start_matches_uninterrupted_fit(tmp_path, optimizer):
    model = PatchQGAN(optimizer=optimizer, symmetry=qp.X(1), **BASE_OPTIONS | {"steps": 70})
    model.fit(IMAGES).save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.sample(4), model.sample(4))

    loaded.set_params(warm_start=True).fit(IMAGES)
    model.set_params(steps=140).fit(IMAGES)
    np.testing.assert_array_equal(loaded.sample(4), model.sample(4))
    np.testing.assert_equal(loaded.history_, model.history_)


def test_changed_optimizer_resets_state_and_continues_batches():
    options = BASE_OPTIONS | {"preset": "paper", "warm_start": True}
    unchanged = PatchQGAN(**options).fit(IMAGES)
    changed = PatchQGAN(**options).fit(IMAGES)
    previous_weights = changed.weights_

    unchanged.set_params(steps=1).fit(IMAGES)
    changed.set_params(steps=1, optimizer="adam", learning_rate=0.01).fit(IMAGES)

    np.testing.assert_equal(changed.history_, unchanged.history_)
    # Adam's first step changes every weight by the learning rate.
    np.testing.assert_allclose(abs(changed.weights_ - previous_weights), 0.01, rtol=1e-3)


def test_format_1_file_loads_and_trains():
    model = sr.load(FIXTURES / "qgan-v1.npz")
    noise = np.array([[0.1, 0.7, 1.3]])
    expected = 16 * compute_reference_images(noise, model.weights_, model.log_scales_)

    np.testing.assert_allclose(model.generate(noise).ravel(), expected.ravel(), atol=1e-10)
    model.set_params(warm_start=True).fit(IMAGES)
    assert model.snapshot_steps_ == [0, 10]


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (IMAGES[:0], {}, "empty"),
        (IMAGES[:1], {}, "at least two"),
        (IMAGES * np.nan, {}, "NaN"),
        (IMAGES * 0, {}, "Every pixel"),
        (IMAGES, {"preprocess": None}, "from 0 to 1"),
        (IMAGES, {"patches": 7}, "6 pixels"),
        (IMAGES, {"patches": [2, 2]}, "tuple for the shape of a tile"),
        (IMAGES, {"patches": (1, 0)}, "`patches` is 0"),
        (IMAGES.reshape(12, 6), {"patches": (2, 2)}, "Reshape"),
        (IMAGES, {"patches": 1, "n_wires": 4}, "`n_wires=5`"),
        (IMAGES, {"n_wires": 2}, "`n_wires` is 2"),
        (IMAGES, {"preset": "best"}, "`preset`"),
        (IMAGES, {"scaling": "sum"}, "`scaling`"),
        (IMAGES, {"strength": -1}, "`strength`"),
        (IMAGES, {"normalize": "no"}, "`normalize`"),
        (IMAGES, {"averaging": 1}, "`averaging`"),
        (IMAGES, {"discriminator_learning_rate": 0}, "`discriminator_learning_rate`"),
        (IMAGES, {"symmetry": np.ones((32, 32))}, "unitary"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unfitted(images, options, message):
    model = PatchQGAN(steps=1, **options)

    with pytest.raises(ValueError, match=message):
        model.fit(images)
    with pytest.raises(NotFittedError):
        model.sample()


def test_invalid_calls_on_fitted_model_raise():
    model = PatchQGAN(warm_start=True, **BASE_OPTIONS).fit(IMAGES)
    original_images = model.sample(2)

    with pytest.raises(ValueError, match="3 angles"):
        model.generate(np.zeros((1, 4)))
    with pytest.raises(TooLargeError, match="Draw fewer"):
        model.sample(10**12)
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(depth=3).fit(IMAGES)
    np.testing.assert_array_equal(model.sample(2), original_images)
    model.weights_ = model.weights_[0]
    with pytest.raises(ValueError, match=r"\(2, 2, 3\)"):
        model.sample()


@pytest.mark.parametrize(
    "options", [{"n_wires": 16}, {"n_wires": 25, "strength": 0}, {"n_wires": 99}]
)
def test_excessive_wire_count_raises(options):
    with pytest.raises(TooLargeError):
        PatchQGAN(**options).fit(IMAGES)


@pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")
def test_diverging_fit_raises():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        PatchQGAN(preset="paper", discriminator_learning_rate=1e200, **BASE_OPTIONS).fit(IMAGES)


def test_trivial_symmetry_warns():
    with pytest.warns(SymmetryWarning, match="always 0"):
        PatchQGAN(steps=1, symmetry=np.eye(32)).fit(IMAGES)
