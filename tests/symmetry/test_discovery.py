"""Discovery of single operators: mismatches, statuses and generators."""

import os
from itertools import permutations, product

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pennylane_symreg import QNNClassifier, datasets, discover_symmetries, input_density, load
from pennylane_symreg.circuits import Encoding
from pennylane_symreg.errors import SymmetryWarning
from pennylane_symreg.symmetry import permutation_symmetry
from pennylane_symreg.symmetry.stabilizer_chain import find_generators
from tests.symmetry.generators import fit_generators

ANGLE_ENCODING = Encoding("angle", 5)


def get_statuses(discoveries):
    return {symmetry.name: symmetry.status for symmetry in discoveries}


def get_names(symmetries):
    return [symmetry.name for symmetry in symmetries]


def generate_pair_task(n_samples):
    """Return i.i.d. features, and labels that depend on the pairs (0, 1) and (3, 4)."""
    X = np.random.default_rng(0).uniform(0, np.pi, (n_samples, 5))
    cosines = np.cos(X).T
    return X, np.sign(cosines[0] * cosines[1] + cosines[3] * cosines[4])


def build_reference_matrix(symmetry):
    wires = range(symmetry.n_wires)
    if symmetry.kind == "pauli":
        operator = qp.pauli.string_to_pauli_word(symmetry.name)
    else:
        operator = qp.Permute(symmetry.order, wires)
    return qp.matrix(operator, wire_order=wires)


def compute_closure(generators):
    """Return all products of some permutations of five items."""
    group = {tuple(range(5))}
    while True:
        products = {tuple(g[k] for k in h) for g in group for h in generators}
        if products <= group:
            return group
        group |= products


def test_mismatches_match_dense_algebra():
    encoding = Encoding("dense_angle", 3)
    rng = np.random.default_rng(0)
    X = rng.random((30, 6)) * 3
    y = rng.choice(["cat", "dog"], 30)

    discoveries = discover_symmetries(encoding, X, y, n_paulis=64)

    pauli_names = {symmetry.name for symmetry in discoveries if symmetry.kind == "pauli"}
    assert pauli_names | {"III"} == {"".join(letters) for letters in product("IXYZ", repeat=3)}
    class_samples = [X[y == "cat"], X[y == "dog"]]
    class_sizes = np.array([len(samples) for samples in class_samples])
    # Index 0 is rho_in, and the class densities follow.
    densities = [input_density(encoding, samples).matrix() for samples in [X, *class_samples]]
    norms = np.linalg.norm(densities, axis=(1, 2))
    for symmetry in discoveries:
        unitary = build_reference_matrix(symmetry)
        changes = np.linalg.norm(unitary @ densities @ unitary.conj().T - densities, axis=(1, 2))
        class_mismatch = np.sqrt(class_sizes @ changes[1:] ** 2 / (class_sizes @ norms[1:] ** 2))
        assert symmetry.mismatch() == pytest.approx(changes[0] / norms[0], abs=1e-9)
        assert symmetry.evidence.class_mismatch == pytest.approx(class_mismatch, abs=1e-9)


def test_labels_reject_input_only_symmetry():
    X, y = generate_pair_task(2000)
    statuses = get_statuses(discover_symmetries(ANGLE_ENCODING, X, y))
    for name in ("reversal (0 4)(1 3)", "swap (0 1)", "XXIII"):
        assert statuses[name] == "accepted"
    for name in ("swap (0 2)", "XIIII"):
        assert statuses[name] == "rejected"

    unlabeled_discoveries = discover_symmetries(ANGLE_ENCODING, X)
    assert get_statuses(unlabeled_discoveries)["swap (0 2)"] == "accepted"
    mismatches = [round(symmetry.mismatch(), 6) for symmetry in unlabeled_discoveries]
    assert mismatches == sorted(mismatches)


def test_true_symmetry_has_uniform_p_values():
    p_values = []
    for seed in range(60):
        X = np.random.default_rng(seed).uniform(0, np.pi, (80, 2))
        y = X.sum(axis=1) > 3
        discoveries = discover_symmetries(Encoding("angle", 2), X, y, n_paulis=0, seed=seed)
        (swap,) = (symmetry for symmetry in discoveries if symmetry.name == "swap (0 1)")
        p_values.append(swap.evidence.p_value)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("n_samples", [1, 20, 500])
def test_asymmetric_data_accepts_no_candidate(n_samples):
    for seed in range(5):
        X = np.random.default_rng(seed).normal([0.7, 2.3, 4.0], 0.6, (n_samples, 3))
        assert not discover_symmetries(Encoding("angle", 3), X).accepted


def test_unlabeled_samples_resolve_undecided_symmetry():
    X, y = datasets.make_shifted_majority(2020, seed=0)
    discoveries = discover_symmetries(ANGLE_ENCODING, X[:20], y[:20])
    assert get_statuses(discoveries)["swap (0 1)"] == "undecided"

    discoveries = discover_symmetries(ANGLE_ENCODING, X[:20], y[:20], X_unlabeled=X[20:])
    assert get_statuses(discoveries)["swap (0 1)"] == "accepted"
    assert {symmetry.kind for symmetry in discoveries.accepted} == {"permutation"}
    assert "accepted" in repr(discoveries)


def test_user_candidates_on_distributions_have_no_sampling_margin():
    distributions = [stats.uniform(start, 1) for start in (0.2, 2.0, 0.2, 2.0)]
    reflection = qp.RY(1.4, 0) @ qp.Z(0)
    discoveries = discover_symmetries(
        Encoding("angle", 4), distributions, candidates=[[2, 3, 0, 1], reflection, "XIII"]
    )
    expected_names = {"swap (0 2)", "swap (1 3)", "shift (0 2)(1 3)", "Prod"}
    assert set(get_names(discoveries.accepted)) == expected_names
    assert get_statuses(discoveries)["XIII"] == "rejected"


def test_discovered_generators_commute_with_readout():
    density = input_density(ANGLE_ENCODING, stats.uniform(0, np.pi))
    generators = fit_generators("discover", density, wires=density.wires, readout=[0])
    assert all(0 not in symmetry.support for symmetry in generators)
    stabilizer = [permutation_symmetry([0, *order]) for order in permutations(range(1, 5))]
    assert find_generators([*generators, *stabilizer]) == generators


def test_loaded_model_refits_with_accepted_candidates_only(tmp_path):
    X, y = datasets.make_shifted_majority(1000, seed=0)
    discoveries = discover_symmetries(ANGLE_ENCODING, X)
    model = QNNClassifier(symmetry=discoveries, preprocess=None, steps=1).fit(X[:20], y[:20])
    model.save(tmp_path / "model")
    refitted_model = load(tmp_path / "model").fit(X[:20], y[:20])
    assert get_names(refitted_model.symmetry_) == get_names(discoveries.generators())


def test_discovery_without_generators_warns():
    X, _ = generate_pair_task(10)
    density = input_density(ANGLE_ENCODING, X)
    with pytest.warns(SymmetryWarning, match="found no symmetry"):
        assert fit_generators("discover", density, wires=density.wires) == ()

    density = input_density(Encoding("angle", 2), stats.uniform(0.2, 1))
    with pytest.warns(SymmetryWarning, match="none commutes with the read-out"):
        assert fit_generators("discover", density, wires=density.wires, readout=qp.Z(0)) == ()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(orders=st.lists(st.permutations(range(5)), max_size=6))
def test_generators_match_brute_force_closure(orders):
    expected_orders = []
    for order in map(tuple, orders):
        if order not in compute_closure(expected_orders):
            expected_orders.append(order)
    generators = find_generators(map(permutation_symmetry, orders))
    assert [generator.order for generator in generators] == expected_orders


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [0, 1]}, "one class for each sample"),
        ({"y": np.linspace(0, 1, 10)}, "too many"),
        ({"y": [0] * 9 + [np.nan]}, "sample 9"),
        ({"tolerance": -1}, "tolerance"),
        ({"X_unlabeled": np.ones((3, 4))}, "same features"),
        ({"candidates": [[0, 0, 1, 2, 3]]}, "once"),
        ({"candidates": [1, 0, 2, 3, 4]}, "list of orders"),
    ],
)
def test_invalid_arguments_raise(options, message):
    X, _ = generate_pair_task(10)
    with pytest.raises(ValueError, match=message):
        discover_symmetries(ANGLE_ENCODING, X, **options)


@pytest.mark.skipif("SYMREG_DATA" not in os.environ, reason="needs the image sets in SYMREG_DATA")
def test_fashion_mnist_has_left_right_mirror():
    images, y, _, _ = datasets.load_fashion_mnist(classes=(0, 1))
    padded_images = np.pad(images, [(0, 0), (2, 2), (2, 2)])
    X = padded_images.reshape(-1, 8, 4, 8, 4).mean(axis=(2, 4))
    for labels in (y, None):
        discoveries = discover_symmetries(Encoding("amplitude", 6), X, labels)
        best_pauli = next(symmetry for symmetry in discoveries if symmetry.kind == "pauli")
        assert best_pauli.name == "IIIXXX"
    assert best_pauli.status == "accepted"


def test_operator_product_counts_as_one_candidate():
    X = np.random.default_rng(0).uniform(0, 1, (20, 2))
    operator = qp.X(0) @ qp.H(1)
    discoveries = discover_symmetries(Encoding("angle", 2), X, candidates=operator, n_paulis=0)
    (candidate,) = (symmetry for symmetry in discoveries if symmetry.kind == "matrix")
    np.testing.assert_allclose(candidate.matrix(), qp.matrix(operator), atol=1e-12)
