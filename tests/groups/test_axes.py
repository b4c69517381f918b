"""The `axes` and `shape` of named groups, and the errors for ambiguous names."""

from itertools import permutations

import numpy as np
import pytest

import pennylane_symreg as sr
from tests.groups.common import (
    FAST_FIT_OPTIONS,
    LABELS,
    REFERENCE_WEIGHTS,
    TABULAR_SAMPLES,
    create_qnode,
)
from tests.guarantees.common import assert_close

POINTS = np.arange(6.0).reshape(3, 2)


def compute_orbit(group, sample):
    action = group.on(sample[None])
    copies = np.repeat([sample], len(action), axis=0)
    return convert_to_set(action.apply_elements(copies, np.arange(len(action))))


def convert_to_set(samples):
    return {tuple(np.ravel(sample)) for sample in samples}


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("permutations", (3, 2), r"'row_permutations'.*'node_permutations'.*axes=\(0, 1\)"),
        ("permutations", (3, 3), "'node_permutations'"),
        ("shifts+permutations", (3, 5, 5), r"axes=\(1, 2\)"),
        ("mirror", (16,), r"'reversal'.*shape=\(height, width\)"),
        ("shifts+mirror", (6, 1), "'reversal'"),
        ("flips", (16,), r"shape=\(height, width\)"),
        ("rotations", (16,), r"shape=\(height, width\)"),
        ("shifts", (5, 3), r"axes=\(0, 1\).*axes=0"),
        ("reversal", (6, 50), r"axes=\(0, 1\).*axes=1"),
        ("mirror", (4, 2), "axes=0"),
    ],
)
def test_ambiguous_name_error_lists_alternatives(name, shape, message):
    with pytest.raises(ValueError, match=message):
        sr.FeatureGroup(name).on(np.zeros((1, *shape)))


@pytest.mark.parametrize(
    "call_entry_point",
    [
        lambda: sr.twirl(create_qnode(), "mirror")(TABULAR_SAMPLES, REFERENCE_WEIGHTS),
        lambda: sr.symmetry_penalty(
            create_qnode(), {"x": TABULAR_SAMPLES}, {"w": REFERENCE_WEIGHTS}, symmetry="mirror"
        ),
        lambda: sr.QNNRegressor(symmetry=["mirror", "shifts"], **FAST_FIT_OPTIONS).fit(
            TABULAR_SAMPLES, LABELS
        ),
        lambda: sr.QNNClassifier(symmetry="mirror", enforce="unitary", **FAST_FIT_OPTIONS).fit(
            TABULAR_SAMPLES, LABELS
        ),
        lambda: sr.choose_strength(sr.QNNClassifier(symmetry="mirror"), TABULAR_SAMPLES, LABELS),
    ],
)
def test_entry_points_reject_ambiguous_name(call_entry_point):
    with pytest.raises(ValueError, match="ambiguous"):
        call_entry_point()


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        (sr.FeatureGroup("row_permutations"), list(permutations(POINTS))),
        (sr.FeatureGroup("permutations", axes=0), list(permutations(POINTS))),
        (sr.FeatureGroup("permutations", axes=-1), [POINTS, POINTS[:, ::-1]]),
        (sr.FeatureGroup("permutations", axes=(0, 1)), list(permutations(range(6)))),
        (sr.FeatureGroup("shifts", axes=0), [np.roll(POINTS, shift, axis=0) for shift in range(3)]),
        (sr.FeatureGroup("reversal", axes=0), [POINTS, POINTS[::-1]]),
    ],
)
def test_axes_determine_orbit(group, expected):
    assert compute_orbit(group, POINTS) == convert_to_set(expected)


def test_node_permutations_reorder_rows_and_columns_together():
    graph = np.arange(16.0).reshape(4, 4)
    expected = [graph[np.ix_(order, order)] for order in permutations(range(4))]
    assert compute_orbit(sr.FeatureGroup("node_permutations"), graph) == convert_to_set(expected)


def test_shape_reshapes_padded_flat_sample():
    actual = compute_orbit(sr.FeatureGroup("mirror", shape=(2, 3)), np.arange(7))
    assert actual == {(0, 1, 2, 3, 4, 5, 6), (2, 1, 0, 5, 4, 3, 6)}


def test_saved_model_preserves_axes(tmp_path):
    X = np.random.default_rng(0).normal(size=(12, 5, 2))
    group = sr.FeatureGroup("shifts", axes=0)
    model = sr.QNNClassifier(symmetry=group, n_wires=3, **FAST_FIT_OPTIONS).fit(X, LABELS)
    model.save(tmp_path / "model.npz")
    loaded = sr.load(tmp_path / "model.npz")
    shifted_samples = np.roll(X, 2, axis=1)
    assert_close(loaded.decision_function(shifted_samples), model.decision_function(X))
    swapped_coordinates = X[..., ::-1]
    changes = loaded.decision_function(swapped_coordinates) - loaded.decision_function(X)
    assert abs(changes).max() > 1e-4


@pytest.mark.parametrize(
    ("maps", "options", "message"),
    [
        ("shifts", {"axes": 2}, "out of bounds"),
        ("shifts", {"shape": (2, 3)}, "flat rows"),
        ("row_permutations", {"axes": 1}, "fixed axes"),
        ("node_permutations", {}, "square matrices"),
        (np.negative, {"axes": 0}, "holds no name"),
    ],
)
def test_invalid_axes_raise(maps, options, message):
    with pytest.raises(ValueError, match=message):
        sr.FeatureGroup(maps, **options).on(POINTS[None])
