import pickle

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from sklearn.base import clone

import pennylane_symreg as sr
from pennylane_symreg.errors import CheckpointError, TooLargeError
from tests.groups.common import (
    FAST_FIT_OPTIONS,
    IMAGES,
    LABELS,
    REFERENCE_WEIGHTS,
    SIGNED_ELEMENTS,
    SIGNED_GROUP,
    TABULAR_SAMPLES,
    compute_output_penalty,
    compute_square_orbit,
    compute_twirled_output,
    create_qnode,
    rotate_120_degrees,
)
from tests.guarantees.common import assert_close, compute_finite_differences, create_small_search

SQUARE_GROUP = "rotations+mirror"
CALLABLE_GROUP = sr.FeatureGroup(
    [rotate_120_degrees]
)  # Its map is no permutation, so it stays code.
COLOR_IMAGES = np.random.default_rng(0).integers(1, 256, (12, 3, 7, 7), dtype=np.uint8)


def create_qnn(**params):
    return sr.QNNClassifier(**FAST_FIT_OPTIONS | params)


def create_user_qnn(device="default.qubit", **params):
    return create_qnn(circuit=create_qnode(device), weight_shapes={"w": 6}, **params)


def compute_bare_decisions(model, X):
    circuit = model.to_qnode("default.qubit", bare=True)
    return model.scale_ * circuit(model.prepare(X), model.weights_) + model.offset_


@pytest.mark.parametrize("images", [IMAGES, COLOR_IMAGES], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "model",
    [
        create_qnn(encoding="amplitude"),
        create_qnn(encoding="amplitude", n_wires=3, readout="first", entangler="CNOT"),
        create_qnn(encoding="amplitude", device="lightning.qubit", n_wires=4, steps=1),
        create_qnn(n_wires=3),
        create_qnn(encoding="dense_angle", n_wires=2, device="default.mixed", steps=1),
        create_qnn(encoding="tree", n_wires=3, optimizer="spsa"),
        sr.QCNNClassifier("hkp8", n_wires=4, **FAST_FIT_OPTIONS),
    ],
)
def test_twirled_model_equals_orbit_mean_of_bare_circuit(model, images):
    model = clone(model).set_params(symmetry=SQUARE_GROUP).fit(images, LABELS)
    orbit = compute_square_orbit(images[:4])
    bare_decisions = [compute_bare_decisions(model, transformed) for transformed in orbit]
    assert np.ptp(bare_decisions, axis=0).max() > 1e-4
    expected = np.mean(bare_decisions, axis=0)
    for transformed in orbit[::3]:
        assert_close(model.decision_function(transformed), expected)


@pytest.mark.parametrize(
    "model",
    [
        create_qnn(),
        create_qnn(encoding="amplitude"),
        create_user_qnn(),
        create_user_qnn("symreg.qubit"),
    ],
)
def test_label_flip_negates_decision(model):
    model = clone(model).set_params(symmetry=SIGNED_GROUP).fit(TABULAR_SAMPLES + 0.2, LABELS)
    decisions = model.decision_function(TABULAR_SAMPLES)
    assert model.offset_ == 0
    assert abs(decisions).max() > 1e-3
    for transform, sign in SIGNED_ELEMENTS:
        assert_close(model.decision_function(transform(TABULAR_SAMPLES)), sign * decisions)


def test_multiclass_twirl_accepts_data_frames_and_lists():
    labels = np.array(list("abc") * 4)
    frame = pd.DataFrame(TABULAR_SAMPLES, columns=list("xyz"))
    list_model = create_qnn(symmetry="shifts").fit(TABULAR_SAMPLES.tolist(), labels)
    expected = list_model.decision_function(TABULAR_SAMPLES)
    frame_model = create_qnn(symmetry="shifts").fit(frame, labels)
    frame[:] = np.roll(TABULAR_SAMPLES, 1, axis=1)
    assert_close(frame_model.decision_function(frame), expected)
    with pytest.raises(ValueError, match="swaps two classes"):
        create_qnn(symmetry=SIGNED_GROUP).fit(TABULAR_SAMPLES, labels)


def test_twirl_over_large_group_requires_amplitude_encoding():
    X = IMAGES.reshape(12, 16)
    model = create_qnn(symmetry="permutations", encoding="amplitude", preprocess=None)
    model.fit(X, LABELS)
    X_permuted = np.random.default_rng(0).permuted(X, axis=1)
    assert_close(model.decision_function(X_permuted), model.decision_function(X))
    with pytest.raises(TooLargeError, match="enforce='outputs'"):
        create_qnn(symmetry="permutations").fit(X, LABELS)
    penalized_model = create_qnn(symmetry="permutations", enforce="outputs").fit(X, LABELS)
    assert penalized_model.group_.order is None


@pytest.mark.parametrize(("enforce", "strength"), [("twirl", None), ("outputs", 0.7)])
def test_step_matches_gradient_of_objective(enforce, strength):
    signs = 2 * LABELS - 1
    settings = {
        "optimizer": "gd",
        "learning_rate": 1,
        "loss": "linear",
        "init": REFERENCE_WEIGHTS,
        "steps": 1,
    }
    # A step without symmetry gives the constant factor of the linear loss.
    baseline = create_user_qnn(strength=0, **settings).fit(TABULAR_SAMPLES, LABELS)
    gradient = compute_finite_differences(
        lambda weights: signs @ create_qnode()(TABULAR_SAMPLES, weights), REFERENCE_WEIGHTS
    )
    factor = (REFERENCE_WEIGHTS - baseline.weights_) @ gradient / (gradient @ gradient)

    def compute_objective(weights):
        if enforce == "twirl":
            return factor * signs @ compute_twirled_output(TABULAR_SAMPLES, weights)
        return factor * signs @ create_qnode()(
            TABULAR_SAMPLES, weights
        ) + strength * compute_output_penalty(TABULAR_SAMPLES, weights)

    model = create_user_qnn(symmetry=SIGNED_GROUP, enforce=enforce, strength=strength, **settings)
    model.fit(TABULAR_SAMPLES, LABELS)
    assert_close(
        REFERENCE_WEIGHTS - model.weights_,
        compute_finite_differences(compute_objective, REFERENCE_WEIGHTS),
        1e-7,
    )


@pytest.mark.parametrize("enforce", ["twirl", "outputs", "augment"])
@pytest.mark.parametrize("n_samples", [12, 300])
def test_simulator_training_matches_default_qubit(enforce, n_samples):
    X = np.random.default_rng(0).normal(size=(n_samples, 4))
    y = X[:, 2] > 0
    group = sr.FeatureGroup([[1, 0, 2, 3], lambda x: x * [1, 1, -1, 1]], flips_label=[False, True])
    model = create_qnn(symmetry=group, enforce=enforce, encoding="amplitude", steps=4, batch_size=8)
    reference = clone(model).set_params(device="default.qubit")
    model.fit(X, y)
    reference.fit(X, y)
    assert_close(model.weights_, reference.weights_, 1e-7)
    assert_close(model.decision_function(X), reference.decision_function(X), 1e-7)


def test_output_penalty_includes_unlabeled_samples_and_scale():
    X = TABULAR_SAMPLES[:6]
    y = LABELS[:6]
    X_unlabeled = TABULAR_SAMPLES[6:]
    model = create_user_qnn(
        symmetry=SIGNED_GROUP, enforce="outputs", init=REFERENCE_WEIGHTS, steps=2
    )
    model.fit(X, y, X_unlabeled)
    scale = model.scale_
    weights = model.weights_
    model.set_params(warm_start=True, steps=1).fit(X, y, X_unlabeled)
    assert scale != 1
    assert_close(
        model.history_["penalty"][-1], scale**2 * compute_output_penalty(TABULAR_SAMPLES, weights)
    )


def test_augmentation_transforms_samples_and_labels():
    def circuit(x, w):
        qp.RY(x[..., 0] * w[0] + np.pi / 2, 0)
        qp.RY(x[..., 2] * w[1], 0)
        return qp.expval(qp.Z(0))

    # Only the first feature varies, so only transformed samples can train the second weight.
    X = TABULAR_SAMPLES * [1, 0, 0]
    model = create_qnn(
        circuit=create_qnode("symreg.qubit", circuit),
        weight_shapes={"w": 2},
        init=np.zeros(2),
        symmetry=SIGNED_GROUP,
        enforce="augment",
        steps=40,
    )
    model.fit(X, X[:, 0] > 0)
    for transform, sign in SIGNED_ELEMENTS:
        assert model.score(transform(X), sign * X[:, 0] > 0) == 1


@pytest.mark.parametrize("enforce", ["twirl", "outputs", "augment"])
def test_fit_plan_matches_tracker(enforce):
    device = qp.device("default.qubit", seed=0)
    model = create_qnn(
        depth=1, symmetry=SIGNED_GROUP, enforce=enforce, device=device, shots=40, steps=1
    )
    plan = sr.plan(model.fit, TABULAR_SAMPLES[:4], LABELS[:4])
    with qp.Tracker(device) as tracker:
        model.fit(TABULAR_SAMPLES[:4], LABELS[:4])
    assert plan.circuits == tracker.totals["executions"]
    assert plan.shots == tracker.totals["shots"]


def test_elements_share_shots_with_calibrated_standard_error():
    model = create_qnn(symmetry=SIGNED_GROUP).fit(TABULAR_SAMPLES, LABELS)
    X = np.repeat(TABULAR_SAMPLES[:1], 300, axis=0)
    exact_decisions = model.decision_function(X)
    device = qp.device("default.qubit", seed=0)
    model.set_params(device=device, shots=400)
    with qp.Tracker(device) as tracker:
        decisions, standard_errors = model.decision_function(X, return_std=True)
    assert tracker.totals["shots"] == 300 * 400
    z_scores = (decisions - exact_decisions) / standard_errors
    assert np.std(z_scores) == pytest.approx(1, abs=0.15)


def test_explain_reports_expected_gain():
    model = create_qnn(symmetry=SQUARE_GROUP, encoding="amplitude").fit(IMAGES, LABELS)
    prepared_images = model.prepare(IMAGES).reshape(IMAGES.shape)
    states = np.array(compute_square_orbit(prepared_images)).reshape(8, 12, 16)
    rho = states[..., None] * states[..., None, :]
    orbit_variation = np.sum((rho[0] - rho.mean(axis=0)) ** 2)
    sample_variation = np.sum((rho[0] - rho[0].mean(axis=0)) ** 2)
    assert_close(model.movement_, orbit_variation / sample_variation)
    assert "rotations+mirror (8 elements)" in model.explain()
    assert "expect: a gain" in model.explain()

    symmetric_images = IMAGES + IMAGES[..., ::-1]
    mirror_model = create_qnn(symmetry="mirror", encoding="amplitude").fit(symmetric_images, LABELS)
    assert "expect: no gain" in mirror_model.explain()


def test_to_qnode_of_twirled_model_raises():
    with pytest.raises(ValueError, match="not the model"):
        create_qnn(symmetry=SIGNED_GROUP).fit(TABULAR_SAMPLES, LABELS).to_qnode()
    with pytest.raises(ValueError, match="not the model"):
        create_small_search(symmetry=SIGNED_GROUP).fit(TABULAR_SAMPLES, LABELS).to_qnode()


@pytest.mark.parametrize(
    ("enforce", "strength"),
    [("twirl", None), ("outputs", None), ("augment", None), ("unitary", 0.1)],
)
@pytest.mark.parametrize("create_model", [create_qnn, create_small_search])
def test_permutation_group_survives_save_and_load(create_model, enforce, strength, tmp_path):
    group = sr.FeatureGroup([lambda x: x[::-1]])
    model = create_model(symmetry=group, enforce=enforce, strength=strength).fit(
        TABULAR_SAMPLES, LABELS
    )
    expected = model.decision_function(TABULAR_SAMPLES)
    model.save(tmp_path / "model.npz")
    loaded_model = sr.load(tmp_path / "model.npz")
    assert_close(loaded_model.decision_function(TABULAR_SAMPLES), expected, 0)
    assert loaded_model.explain() == model.explain()
    refitted_model = clone(loaded_model).fit(TABULAR_SAMPLES, LABELS)
    assert_close(refitted_model.decision_function(TABULAR_SAMPLES), expected)


@pytest.mark.parametrize("create_model", [create_qnn, create_small_search])
def test_load_requires_and_validates_callable_group(create_model, tmp_path):
    model = create_model(symmetry=CALLABLE_GROUP).fit(TABULAR_SAMPLES, np.arange(12) % 3)
    path = tmp_path / "model.npz"
    model.save(path)
    with pytest.raises(ValueError, match="files hold no code"):
        sr.load(path)
    other_group = sr.FeatureGroup([lambda x: rotate_120_degrees(x[::-1])[::-1]])
    with pytest.raises(ValueError, match="not the group"):
        sr.load(path, symmetry=other_group)

    X_rotated = [rotate_120_degrees(x) for x in TABULAR_SAMPLES]
    expected = model.decision_function(TABULAR_SAMPLES)
    loaded_model = sr.load(path, symmetry=CALLABLE_GROUP)
    assert_close(loaded_model.decision_function(X_rotated), expected)
    unpickled_model = pickle.loads(pickle.dumps(model))
    assert_close(unpickled_model.decision_function(X_rotated), expected)


@pytest.mark.parametrize("enforce", ["twirl", "outputs", "augment"])
@pytest.mark.parametrize(("group", "X"), [("shifts", IMAGES), (CALLABLE_GROUP, TABULAR_SAMPLES)])
def test_checkpoint_resumes_exactly_and_rejects_different_group(enforce, group, X, tmp_path):
    model = create_qnn(symmetry=group, enforce=enforce, n_wires=3, steps=6)
    expected_weights = clone(model).fit(X, LABELS).weights_
    clone(model).set_params(checkpoint=tmp_path, steps=2).fit(X, LABELS)
    model.set_params(checkpoint=tmp_path).fit(X, LABELS)
    assert_close(model.weights_, expected_weights, 0)
    with pytest.raises(CheckpointError, match="group"):
        model.set_params(symmetry="reversal").fit(X, LABELS)


@pytest.mark.parametrize(
    ("group", "X", "transform"),
    [
        (SQUARE_GROUP, COLOR_IMAGES, lambda X: X.swapaxes(2, 3)),
        (SIGNED_GROUP, TABULAR_SAMPLES, lambda X: X[:, ::-1]),
    ],
)
def test_search_and_exported_script_preserve_invariance(group, X, transform):
    search = create_small_search(symmetry=group, n_wires=4, refit_steps=2).fit(X, LABELS)
    script_globals = {}
    exec(search.export(), script_globals)
    expected = search.decision_function(X)
    assert_close(search.decision_function(transform(X)), expected)
    assert_close(script_globals["decision_function"](transform(X)), expected)


def test_search_scores_twirled_model_for_any_n_jobs():
    X_val = TABULAR_SAMPLES[:6] + 0.3
    y_val = LABELS[:6]
    serial_search = create_small_search(symmetry=SIGNED_GROUP, n_jobs=1)
    serial_search.fit(TABULAR_SAMPLES, LABELS, X_val=X_val, y_val=y_val)
    parallel_search = create_small_search(symmetry=SIGNED_GROUP, n_jobs=2)
    parallel_search.fit(TABULAR_SAMPLES, LABELS, X_val=X_val, y_val=y_val)

    true_class_probabilities = serial_search.predict_proba(X_val)[np.arange(6), y_val]
    expected_loss = -np.log(true_class_probabilities).mean()
    assert_close(serial_search.leaderboard_[0]["loss"], expected_loss, 1e-8)
    assert_close(
        serial_search.best_estimator_.weights_, parallel_search.best_estimator_.weights_, 0
    )


def test_export_with_callable_group_raises():
    with pytest.raises(ValueError, match="cannot be exported"):
        create_small_search(symmetry=CALLABLE_GROUP).fit(TABULAR_SAMPLES, LABELS).export()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"symmetry": "reversal", "strength": 0.1}, "no effect"),
        ({"enforce": "twirl"}, "no finite group"),
        ({"symmetry": "reversal", "enforce": "average"}, "enforce"),
    ],
)
def test_ineffective_settings_raise(params, message):
    with pytest.raises(ValueError, match=message):
        create_qnn(**params).fit(TABULAR_SAMPLES, LABELS)


def test_label_flip_by_global_sign_raises_for_amplitude_encoding():
    group = sr.FeatureGroup([np.rot90, np.negative], flips_label=[False, True])
    with pytest.raises(ValueError, match="every decision would be 0"):
        create_qnn(symmetry=group, encoding="amplitude").fit(IMAGES, LABELS)
