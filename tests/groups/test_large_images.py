"""Orbits of large images are built in chunks, and after resizing if that gives the same result."""

import tracemalloc

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.selection.controls import unrelated_group
from pennylane_symreg.symmetry.features import build_group_action
from tests.groups.common import FAST_FIT_OPTIONS, LABELS
from tests.guarantees.common import assert_close

ROTATIONS = [lambda X, k=k: np.rot90(X, k, axes=(1, 2)) for k in range(4)]
ROW_SHIFTS = [lambda X, k=k: np.roll(X, k, axis=1) for k in range(18)]


def generate_images(shape):
    return np.random.default_rng(0).integers(1, 255, shape, dtype=np.uint8)


def measure_peak_mib(function):
    tracemalloc.start()
    try:
        function()
        _, peak_bytes = tracemalloc.get_traced_memory()
        return peak_bytes / 2**20
    finally:
        tracemalloc.stop()


def compute_float64_mib(X):
    return 8 * X.size / 2**20


def encode_quadrant_centres(image):
    centres = image[..., 24::48, 24::48, 0]
    qp.AngleEmbedding(centres.reshape(*centres.shape[:-2], 4) / 80, range(4), "Y")


@pytest.mark.parametrize("overrides", [{"n_wires": 4}, {"n_wires": 3}, {"encoding": "angle"}])
@pytest.mark.parametrize(
    ("group", "transforms", "shape"),
    [
        ("rotations", ROTATIONS, (35, 35, 3)),
        ("mirror", [lambda X: X, lambda X: X[:, :, ::-1]], (33, 50)),
        (sr.FeatureGroup("shifts", axes=0), ROW_SHIFTS, (18, 64)),
        (sr.FeatureGroup(lambda x: 255 - x), [lambda X: X, lambda X: 255 - X], (32, 32)),
    ],
)
def test_twirl_matches_mean_over_raw_images(group, transforms, shape, overrides):
    X = generate_images((12, *shape))
    defaults = {"encoding": "amplitude", "n_wires": 3, "device": "default.qubit", "steps": 0}
    options = FAST_FIT_OPTIONS | defaults | overrides
    model = sr.QNNClassifier(1, symmetry=group, **options).fit(X, LABELS)
    circuit = model.to_qnode("default.qubit", bare=True)
    outputs = [circuit(model.prepare(transform(X)), model.weights_) for transform in transforms]
    assert_close(
        model.decision_function(X), model.scale_ * np.mean(outputs, axis=0) + model.offset_
    )


def test_user_circuit_twirl_avoids_float_copy_of_images():
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, w):
        qp.RY(x[..., 0, 0, 0] / 100 + w[0], 0)
        return qp.expval(qp.Z(0))

    X = generate_images((1000, 96, 96, 3))
    y = np.arange(1000) % 2
    model = sr.QNNClassifier(
        circuit=circuit, weight_shapes={"w": 1}, symmetry="mirror", **FAST_FIT_OPTIONS
    )
    model.set_params(batch_size=8).fit(X[:12], LABELS)

    decisions = []
    peak_mib = measure_peak_mib(lambda: decisions.append(model.fit(X, y).decision_function(X)))

    top_corners = X[:, 0, [0, -1], 0]
    outputs = np.cos(top_corners / 100 + model.weights_[0]).mean(axis=1)
    assert_close(decisions[0], model.scale_ * outputs + model.offset_)
    assert peak_mib < compute_float64_mib(X)


@pytest.mark.parametrize("group", ["rotations+mirror", sr.FeatureGroup(lambda x: 255 - x)])
def test_builtin_circuit_twirl_avoids_float_copy_of_images(group):
    X = generate_images((400, 128, 128, 3))
    y = np.arange(400) % 2
    model = sr.QNNClassifier(symmetry=group, encoding="amplitude", n_wires=4, **FAST_FIT_OPTIONS)
    model.fit(X[:12], LABELS)  # Kernel compilation allocates memory, so exclude it from the peak.
    peak_mib = measure_peak_mib(lambda: model.fit(X, y).predict(X))
    assert peak_mib < compute_float64_mib(X)


def test_discovery_finds_shifts_in_bounded_memory():
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    # The noisy brightness depends on the label, and the horizontal stripes have a random phase.
    stripes = 40 * np.sin(2 * np.pi * (np.arange(96) / 96 + rng.uniform(size=(100, 1))))
    row_brightness = 90 + 30 * y[:, None] + rng.uniform(-25, 25, (100, 1)) + stripes
    X = np.broadcast_to(row_brightness[:, :, None, None], (100, 96, 96, 3)).astype(np.uint8)

    discoveries = sr.discover_symmetries(encode_quadrant_centres, X, y)

    # If their element tables were retained, six candidates with shifts would take 64 MiB each.
    assert measure_peak_mib(discoveries.group_table) < 250
    statuses = {row["group"]: row["status"] for row in discoveries.group_table()}
    assert statuses["shifts"] == statuses["mirror"] == "accepted"
    assert statuses["rotations"] != "accepted"
    (shifts,) = (evidence.group for evidence in discoveries.groups if evidence.name == "shifts")
    shifted_image = shifts.apply_elements(X[:1], np.array([5]))
    assert any(np.array_equal(shifted_image, np.roll(X[:1], k, axis=1)) for k in range(96))


def test_group_without_unitary_raises_in_bounded_memory():
    X = generate_images((12, 128, 128, 3))
    group = sr.FeatureGroup(lambda x: 255 - x)
    model = sr.QCNNClassifier(symmetry=group, enforce="unitary", strength=1, **FAST_FIT_OPTIONS)

    def fit_model():
        with pytest.raises(ValueError, match="No unitary S"):
            model.fit(X, LABELS)

    assert measure_peak_mib(fit_model) < 150


@pytest.mark.parametrize(
    ("group", "shape", "has_control"),
    [
        ("shifts", (64, 64), True),
        ("shifts", (96, 96, 3), True),
        (sr.FeatureGroup("permutations", axes=0), (3, 2), True),
        ("permutations", (2000,), False),
    ],
)
def test_control_group_on_many_features(group, shape, has_control):
    action = build_group_action([group], np.zeros((1, *shape)))
    assert (unrelated_group(action) is not None) == has_control
