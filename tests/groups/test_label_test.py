"""The stratified label test of discovery, and the consistency of the groups' statuses."""

import numpy as np
import pennylane as qp
import pytest
from sklearn.linear_model import Ridge

import pennylane_symreg as sr
from pennylane_symreg.symmetry.discovery import labels
from tests.guarantees.common import assert_close


def encode_angles(x):
    qp.AngleEmbedding(np.pi / 2 + 0.4 * x, range(x.shape[-1]), "Y")


def compute_elements(group):
    """Return the elements of `group`, each as its image of the sample (1, 2, ..., n)."""
    samples = np.tile(np.arange(1.0, group.shape[0] + 1), (len(group), 1))
    return set(map(tuple, group.apply_elements(samples, np.arange(len(group)))))


def get_group_statuses(discoveries):
    return {evidence.name: evidence.status for evidence in discoveries.groups}


def generate_imbalanced_task(n_positives, seed):
    """Return i.i.d. features, of which only the first determines the `n_positives` positives."""
    X = np.random.default_rng(seed).normal(size=(3000, 4))
    threshold = np.sort(X[:, 0])[-n_positives - 1]
    return X, X[:, 0] > threshold


def test_leave_one_out_errors_match_explicit_refits(monkeypatch):
    monkeypatch.setattr(labels, "_RIDGE_FACTORS", np.array([0.3]))
    X = np.random.default_rng(0).normal(size=(12, 3))
    y = np.repeat([0, 1], [9, 3])
    targets = np.eye(2)[y]
    weights = 6 / np.bincount(y)[y]
    ridge = 0.3 * np.trace(np.cov(X.T, aweights=weights, bias=True))
    expected_errors = []
    for index in range(12):
        is_training = np.arange(12) != index
        model = Ridge(ridge).fit(X[is_training], targets[is_training], weights[is_training])
        residual = model.predict(X[[index]]) - targets[index]
        expected_errors.append(weights[index] * np.sum(residual**2))

    classes = np.split(np.arange(12), [9])
    assert_close(labels.compute_leave_one_out_errors(X @ X.T, classes), expected_errors)


@pytest.mark.parametrize("n_positives", [8, 40])
@pytest.mark.parametrize("seed", range(3))
def test_rare_class_vetoes_label_changing_groups(n_positives, seed):
    X, y = generate_imbalanced_task(n_positives, seed)
    statuses = get_group_statuses(sr.discover_symmetries(encode_angles, X, y))
    assert {statuses[name] for name in ("reversal", "shifts", "permutations")} == {"vetoed"}


@pytest.mark.parametrize("seed", range(4))
def test_three_positives_confirm_no_group(seed):
    X, y = generate_imbalanced_task(3, seed)
    assert sr.discover_symmetries(encode_angles, X, y).group is None


def test_rare_class_accepts_true_group():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    discoveries = sr.discover_symmetries(encode_angles, X, X.sum(axis=1) > 4.6)
    assert get_group_statuses(discoveries)["shifts"] == "accepted"


def test_exchange_of_two_among_many_classes_vetoes_group():
    rng = np.random.default_rng(0)
    # Reversal fixes every class centre except the first two, which it exchanges.
    centres = rng.uniform(-3, 3, (12, 2))[:, [0, 1, 1, 0]]
    centres[:2] = [[3, 3, -3, -3], [-3, -3, 3, 3]]
    y = np.arange(1200) % 12
    X = centres[y] + 0.5 * rng.normal(size=(1200, 4))
    discoveries = sr.discover_symmetries(encode_angles, X, y)
    assert get_group_statuses(discoveries)["reversal"] == "vetoed"


def test_label_test_subsamples_thousands_of_classes():
    X = np.random.default_rng(0).normal(size=(2100, 2)).repeat(2, axis=0)
    y = np.arange(4200) // 2
    discoveries = sr.discover_symmetries(encode_angles, X, y, n_paulis=0)
    assert get_group_statuses(discoveries)["reversal"] == "vetoed"


@pytest.mark.parametrize("seed", range(8))
def test_subgroups_inherit_acceptance(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 4)) + rng.normal(0, 0.1, 4)
    coefficients = 1 + 0.1 * seed * rng.normal(size=4)
    y = X @ coefficients > 0
    table = sr.discover_symmetries(encode_angles, X[:80], y[:80], X_unlabeled=X[80:]).groups
    status_pairs = [
        (supergroup.status, subgroup.status)
        for supergroup in table
        for subgroup in table
        if compute_elements(subgroup.group) < compute_elements(supergroup.group)
    ]
    assert status_pairs
    for supergroup_status, subgroup_status in status_pairs:
        if supergroup_status == "accepted":
            assert subgroup_status == "accepted"
