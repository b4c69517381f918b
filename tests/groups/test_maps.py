"""Maps in single precision, maps of Booleans, and maps that generate no finite group."""

import numpy as np
import pytest

import pennylane_symreg as sr
from tests.groups.common import FAST_FIT_OPTIONS, LABELS
from tests.guarantees.common import assert_close

POINTS = np.random.default_rng(0).normal(size=(6, 2))


def build_rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.mark.parametrize("order", [3, 4, 5, 7, 12, 60])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_single_precision_rotation_generates_dihedral_group(order, dtype):
    matrix = build_rotation(2 * np.pi / order).astype(np.float32)
    group = sr.FeatureGroup([lambda x: matrix @ x.astype(dtype), lambda x: x * [1, -1]])
    assert group.on(POINTS).order == 2 * order
    assert group.on(np.zeros((1, 2))).order == 2 * order


def test_single_precision_offsets_generate_dihedral_group():
    centre = np.float32([0.1, 0.7])

    def rotate_point(x):
        displacement = x.astype(np.float32) - centre
        return displacement[::-1] * np.float32([-1, 1]) + centre

    def mirror_point(x):
        displacement = x.astype(np.float32) - centre
        return displacement * np.float32([-1, 1]) + centre

    assert sr.FeatureGroup([rotate_point, mirror_point]).on(POINTS).order == 8


@pytest.mark.parametrize("angle", [1.0, 0.3, 2**0.5, np.pi / 3 + 1e-4])
def test_irrational_rotation_raises(angle):
    with pytest.raises(ValueError, match="no finite group"):
        sr.FeatureGroup(lambda x: build_rotation(angle) @ x).on(POINTS)


def test_infinite_group_raises_after_one_orbit():
    call_count = 0

    def mix_rows(image):
        nonlocal call_count
        call_count += 1
        return np.vstack([build_rotation(1.0) @ image[:2], image[2:]])

    images = np.random.default_rng(0).random((300, 64, 64))
    with pytest.raises(ValueError, match="no finite group"):
        sr.FeatureGroup(mix_rows).on(images)
    assert call_count < 1100


def test_twirl_passes_booleans_to_map_and_function():
    bits = np.array([[True, False, False], [True, True, False]])
    weights = np.array([1, 2, 4])

    def compute_squared_sum(x):
        return weights[x].sum() ** 2

    for function in (np.invert, np.logical_not, lambda x: 1 - x):
        invariant = sr.twirl(compute_squared_sum, sr.FeatureGroup(function))
        assert_close([invariant(sample) for sample in bits], [(1 + 36) / 2, (9 + 16) / 2])


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_bitwise_map_invariance_after_loading(dtype, tmp_path):
    X = np.random.default_rng(0).integers(2, size=(12, 3)).astype(dtype)
    group = sr.FeatureGroup(np.invert)
    model = sr.QNNClassifier(symmetry=group, **FAST_FIT_OPTIONS).fit(X, LABELS)
    model.save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz", symmetry=group)
    assert_close(loaded.decision_function(~X), model.decision_function(X))
