"""The orders and orbits of feature groups, and the validation of their maps."""

import numpy as np
import pytest
from sympy.combinatorics import Permutation, PermutationGroup

import pennylane_symreg as sr
from pennylane_symreg.selection import unrelated_group
from tests.groups.common import IMAGES, TABULAR_SAMPLES, compute_square_orbit, rotate_120_degrees


def compute_orbit(action, sample):
    copies = np.repeat([sample], len(action), axis=0)
    return action.apply_elements(copies, np.arange(len(action)))


def convert_to_set(samples):
    return {tuple(np.ravel(sample).round(9)) for sample in samples}


@pytest.mark.parametrize(
    ("name", "shape", "order"),
    [
        ("mirror", (3, 5), 2),
        ("flips", (3, 5), 4),
        ("rotations", (4, 4), 4),
        ("rotations+mirror", (4, 4), 8),
        ("shifts", (3, 5), 15),
        ("shifts+flips", (8, 8), 256),
        ("shifts+reversal", (32,), 64),
        ("permutations", (5,), 120),
        ("permutations", (12,), None),
    ],
)
def test_named_group_order(name, shape, order):
    assert sr.FeatureGroup(name).on(np.zeros((1, *shape))).order == order


@pytest.mark.parametrize("axis", [0, -1])
def test_named_group_preserves_colour_channels(axis):
    image = np.random.default_rng(0).random((3, 5, 5))
    expected = [np.moveaxis(transformed, 0, axis) for transformed in compute_square_orbit(image)]
    sample = np.moveaxis(image, 0, axis)
    action = sr.FeatureGroup("rotations+mirror").on(sample[None])
    assert convert_to_set(compute_orbit(action, sample)) == convert_to_set(expected)


def test_mirror_reverses_columns():
    image = IMAGES[0]
    action = sr.FeatureGroup("mirror").on(image[None])
    np.testing.assert_array_equal(compute_orbit(action, image)[1], image[:, ::-1])


@pytest.mark.parametrize("seed", range(12))
def test_permutation_group_matches_sympy(seed):
    rng = np.random.default_rng(seed)
    maps = [rng.permutation(6).tolist() for _ in range(1 + seed % 2)]
    expected = PermutationGroup([Permutation(indices) for indices in maps]).elements
    action = sr.FeatureGroup(maps).on(np.zeros((1, 6)))
    actual = compute_orbit(action, np.arange(6))
    assert len(actual) == len(expected)
    assert convert_to_set(actual) == convert_to_set(element.array_form for element in expected)


def test_symmetric_samples_do_not_hide_elements():
    assert sr.FeatureGroup([rotate_120_degrees]).on(np.zeros((4, 3))).order == 3


def test_unsigned_pixels_do_not_wrap_around():
    pixels = np.array([[0, 10, 255]], np.uint8)
    group = sr.FeatureGroup([lambda x: 255 - x, np.flip]).on(pixels)
    assert convert_to_set(compute_orbit(group, pixels[0])) == {
        (0, 10, 255),
        (255, 10, 0),
        (255, 245, 0),
        (0, 245, 255),
    }


@pytest.mark.parametrize(
    ("maps", "flips", "message"),
    [
        ([lambda x: x[:2]], None, "changes the shape"),
        ([lambda x: x + 1], None, "no finite group"),
        ([lambda x: 2 * x], None, "no finite group"),
        ([np.abs], None, "no finite group"),
        ([lambda x: 0 * x], None, "no finite group"),
        ([[0, 0, 1]], None, "repeats or skips"),
        ([[0, 1]], None, "3 features"),
        ([[1, 2, 0]], [True], "contradict"),
        ([rotate_120_degrees], [True], "contradict"),
        ([[1, 0, 2], [0, 2, 1]], [True, False], "contradict"),
        ([np.negative], [True, False], "each of the 1 maps"),
        ([], None, "empty"),
        (["twist"], None, "named groups"),
        (["rotations"], None, "does not fit"),
    ],
)
def test_invalid_maps_raise(maps, flips, message):
    with pytest.raises(ValueError, match=message):
        sr.FeatureGroup(maps, flips).on(TABULAR_SAMPLES)


def test_contradictory_flips_raise_in_large_group():
    swap = [1, 0, *range(2, 9)]
    cycle = [*range(1, 9), 0]
    X = np.zeros((1, 9))
    assert sr.FeatureGroup([swap, cycle], flips_label=[True, False]).on(X).order is None
    with pytest.raises(ValueError, match="contradict"):
        sr.FeatureGroup([swap, cycle], flips_label=[False, True]).on(X)


@pytest.mark.parametrize(
    ("maps", "X"), [("rotations", IMAGES), ([rotate_120_degrees, np.negative], TABULAR_SAMPLES)]
)
def test_unrelated_group_has_equal_order_and_different_orbits(maps, X):
    group = sr.FeatureGroup(maps).on(X)
    control = unrelated_group(group, seed=1)
    assert control.order == group.order
    assert convert_to_set(compute_orbit(control, X[0])) != convert_to_set(
        compute_orbit(group, X[0])
    )


def test_symmetric_group_has_no_unrelated_group():
    assert unrelated_group(sr.FeatureGroup("permutations").on(TABULAR_SAMPLES)) is None
