"""`PatchQGAN` on PennyLane devices: agreement, costs, shot noise and recovery from failures."""

from functools import partial

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import pennylane_symreg as sr
from pennylane_symreg import PatchQGAN
from pennylane_symreg.errors import BudgetExceededError, CheckpointError
from tests.estimators.test_devices import FailingDevice

IMAGES = np.random.default_rng(0).random((12, 2, 2))
BASE_OPTIONS = {
    "patches": 2,
    "n_ancillas": 1,
    "depth": 1,
    "batch_size": 2,
    "steps": 4,
    "random_state": 0,
}


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize(
    "options",
    [
        {"device": "lightning.qubit"},
        {"device": partial(qp.device, "lightning.qubit", [2, 0, 1]), "diff_method": "adjoint"},
        {"device": qp.device("default.qubit", wires=["b", "a", "c"])},
        {"device": qp.device("symreg.qubit")},
        {"diff_method": "parameter-shift"},
    ],
    ids=["lightning", "adjoint", "labels", "instance", "shift"],
)
def test_device_training_matches_simulator(preset, options):
    # The device is created here and not on import, since Lightning raises without its binary.
    if isinstance(options.get("device"), partial):
        create_device = options["device"]
        options = options | {"device": create_device()}
    model = PatchQGAN(preset=preset, **BASE_OPTIONS | {"depth": 2})
    device_model = clone(model).set_params(**options).fit(IMAGES)
    model.fit(IMAGES)

    np.testing.assert_allclose(device_model.weights_, model.weights_, atol=1e-6)
    np.testing.assert_allclose(device_model.sample(3), model.sample(3), atol=1e-6)


@pytest.mark.parametrize(("optimizer", "circuits_per_patch"), [("adam", 1 + 2 * 2), ("spsa", 2)])
def test_plan_matches_tracker_without_penalty_circuits(optimizer, circuits_per_patch):
    device = qp.device("default.qubit", seed=0)
    model = PatchQGAN(device=device, shots=50, strength=1, optimizer=optimizer, **BASE_OPTIONS)

    with qp.Tracker(device) as tracker:
        plan = sr.plan(model.fit, IMAGES)
        assert not tracker.totals
        assert not hasattr(model, "weights_")
        model.fit(IMAGES)

    # There are 4 steps, 2 images and 2 patches.
    assert plan.circuits == tracker.totals["executions"] == 4 * 2 * 2 * circuits_per_patch
    assert plan.shots == tracker.totals["shots"]
    assert plan.submissions == tracker.totals["batches"] == 4 * 2
    assert sr.plan(model.sample, 7).circuits == 7 * 2


def test_lightning_adjoint_runs_one_circuit_per_patch_and_image():
    device = qp.device("lightning.qubit", wires=2)
    model = PatchQGAN(device=device, **BASE_OPTIONS | {"depth": 3})
    plan = sr.plan(model.fit, IMAGES)

    with qp.Tracker(device) as tracker:
        model.fit(IMAGES)

    assert plan.circuits == tracker.totals["executions"] == 4 * 2 * 2


def test_mean_spsa_step_matches_gradient():
    def compute_first_update(seed, optimizer):
        options = BASE_OPTIONS | {"optimizer": optimizer, "steps": 0, "random_state": seed}
        model = PatchQGAN(preset="paper", strength=0, learning_rate=1, **options)
        initial_weights = model.fit(IMAGES).weights_
        model.set_params(steps=1).fit(IMAGES)
        return initial_weights - model.weights_

    gradients = np.ravel([compute_first_update(seed, "gd") for seed in range(100)])
    estimates = np.ravel([compute_first_update(seed, "spsa") for seed in range(100)])

    regression_coefficient = estimates @ gradients / (gradients @ gradients)
    assert regression_coefficient == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_standard_errors_match_empirical_std(preset):
    model = PatchQGAN(preset=preset, **BASE_OPTIONS).fit(IMAGES)
    model.log_scales_ -= 3  # This takes the pixels out of saturation.
    noise = np.full((200, 2), 0.3)
    exact_image, exact_errors = model.generate(noise[:1], return_std=True)

    images, errors = model.set_params(shots=2000).generate(noise, return_std=True)

    assert not exact_errors.any()
    np.testing.assert_allclose(errors.mean(axis=0), images.std(axis=0), rtol=0.2, atol=1e-12)
    bias = abs(images.mean(axis=0) - exact_image)
    assert np.all(bias <= 0.3 * errors.mean(axis=0) + 1e-12)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_failed_fit_keeps_last_step_and_resumes_from_checkpoint(tmp_path, error):
    model = PatchQGAN(diff_method="parameter-shift", **BASE_OPTIONS)
    interrupted = clone(model).set_params(device=FailingDevice(6, error), checkpoint=tmp_path)

    with pytest.raises(error):
        interrupted.fit(IMAGES)
    shorter_fit = clone(model).set_params(steps=2).fit(IMAGES)
    np.testing.assert_allclose(interrupted.weights_, shorter_fit.weights_, atol=1e-9)

    device = FailingDevice(None)
    resumed = clone(interrupted).set_params(device=device).fit(IMAGES)
    assert device.call_count == 2 * 2 - 1  # The first batch of the failed step was cached.
    np.testing.assert_allclose(resumed.weights_, model.fit(IMAGES).weights_, atol=1e-9)


def test_warm_start_continues_after_exceeded_budget():
    model = PatchQGAN(device="default.qubit", shots=20, warm_start=True, **BASE_OPTIONS)

    with pytest.raises(BudgetExceededError), sr.budget(circuits=10):
        model.fit(IMAGES)
    with pytest.raises(NotFittedError):
        model.sample()
    with pytest.raises(BudgetExceededError), sr.budget(circuits=50):
        model.fit(IMAGES)
    assert len(model.history_["loss"]) == 2
    model.set_params(optimizer="spsa").fit(IMAGES)
    assert len(model.history_["loss"]) == 6


def test_checkpoint_accepts_more_steps_and_rejects_changed_data_or_settings(tmp_path):
    model = PatchQGAN(checkpoint=tmp_path, n_init=2, **BASE_OPTIONS).fit(IMAGES)

    with pytest.raises(CheckpointError, match="other data"):
        clone(model).fit(IMAGES[1:])
    with pytest.raises(CheckpointError, match="strength"):
        clone(model).set_params(strength=1).fit(IMAGES)
    extended = clone(model).set_params(steps=9)
    uninterrupted = clone(extended).set_params(checkpoint=None).fit(IMAGES)
    np.testing.assert_array_equal(extended.fit(IMAGES).weights_, uninterrupted.weights_)


def test_callback_stops_fit_and_progress_bar_shows_step(capsys):
    model = PatchQGAN(callbacks=[lambda _, step: step == 3], progress=True, **BASE_OPTIONS).fit(
        IMAGES
    )

    assert model.snapshot_steps_ == [0, 3]
    assert "3/4" in capsys.readouterr().err
