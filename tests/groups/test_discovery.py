"""Discovery of whole groups, and their use by the estimators."""

import pickle

import numpy as np
import pennylane as qp
import pytest
from sklearn.datasets import load_digits

import pennylane_symreg as sr
from pennylane_symreg.errors import SymmetryWarning
from tests.groups.common import FAST_FIT_OPTIONS, compute_square_orbit
from tests.guarantees.common import assert_close

N_SAMPLES = 340
N_LABELED = 40
IMAGE_LABELS = np.arange(N_SAMPLES) % 2


def generate_images():
    """Return noisy images of two shapes: upright, and with random rotations and reflections."""
    rng = np.random.default_rng(0)
    templates = np.zeros((2, 4, 4))
    templates[0, 0, :3] = 1
    templates[1, 1, 1:3] = 1
    templates[1, 2, 1] = 1
    upright_images = templates[IMAGE_LABELS] + 0.2 * rng.random((N_SAMPLES, 4, 4))
    orbits = np.array(compute_square_orbit(upright_images))
    elements = rng.integers(8, size=N_SAMPLES)
    return upright_images, orbits[elements, np.arange(N_SAMPLES)]


UPRIGHT_IMAGES, ROTATED_IMAGES = generate_images()


def encode_amplitudes(x):
    qp.AmplitudeEmbedding(x.reshape(*x.shape[:-2], 16), range(4), normalize=True)


def fit_classifier(X, y, **overrides):
    """Fit with discovery, using the labels `y` of only the first samples of `X`."""
    options = {"symmetry": "discover", "encoding": "amplitude"} | FAST_FIT_OPTIONS | overrides
    return sr.QNNClassifier(**options).fit(X[:N_LABELED], y[:N_LABELED], X[N_LABELED:])


def get_group_evidence(discoveries, name):
    (evidence,) = (evidence for evidence in discoveries.groups if evidence.name == name)
    return evidence


def test_ratio_matches_definition():
    images = UPRIGHT_IMAGES[:60]
    states = np.array([images, images[..., ::-1]]).reshape(2, 60, 16)
    states /= np.linalg.norm(states, axis=2, keepdims=True)
    densities = states[..., None] * states[..., None, :]
    changes = (densities[0] - densities.mean(axis=0)).reshape(60, -1)
    kernel = changes @ changes.T
    expected_ratio = kernel[~np.eye(60, dtype=bool)].mean() / kernel.diagonal().mean()

    evidence = get_group_evidence(sr.discover_symmetries(encode_amplitudes, images), "mirror")

    assert_close(evidence.ratio, expected_ratio)
    assert evidence.status == "rejected"


def test_rotated_images_select_twirl_over_dihedral_group(tmp_path):
    model = fit_classifier(ROTATED_IMAGES, IMAGE_LABELS)
    assert model.group_.name == "rotations+mirror"
    assert model.enforce_ == "twirl"
    model.save(tmp_path / "model.npz")
    loaded_model = sr.load(tmp_path / "model.npz")
    assert_close(
        loaded_model.decision_function(UPRIGHT_IMAGES), model.decision_function(ROTATED_IMAGES)
    )


def test_upright_images_give_unregularized_model():
    with pytest.warns(SymmetryWarning, match="no group"):
        model = fit_classifier(UPRIGHT_IMAGES, IMAGE_LABELS)
    baseline = fit_classifier(UPRIGHT_IMAGES, IMAGE_LABELS, symmetry="spectral", strength=0)
    assert_close(model.weights_, baseline.weights_, 0)
    assert "found none" in model.explain()


def test_labels_veto_input_only_symmetry():
    X = ROTATED_IMAGES
    is_left_brighter = X[:, :, :2].sum(axis=(1, 2)) > X[:, :, 2:].sum(axis=(1, 2))
    discoveries = sr.discover_symmetries(
        encode_amplitudes, X[:N_LABELED], is_left_brighter[:N_LABELED], X_unlabeled=X[N_LABELED:]
    )
    assert get_group_evidence(discoveries, "rotations+mirror").status == "vetoed"


def test_ising_ground_state_symmetries_accepted_without_movement():
    coupling = qp.matrix(sum(qp.Z(k) @ qp.Z(k + 1) for k in range(3)), range(4)).real
    field = qp.matrix(sum(qp.X(k) for k in range(4)), range(4)).real
    field_strengths = np.linspace(0.2, 2, 120)
    hamiltonians = [-coupling - strength * field for strength in field_strengths]
    ground_states = np.array([np.linalg.eigh(matrix).eigenvectors[:, 0] for matrix in hamiltonians])

    discoveries = sr.discover_symmetries(
        lambda x: qp.StatePrep(x, range(4)), ground_states, field_strengths > 1
    )

    accepted_names = {symmetry.name for symmetry in discoveries.accepted}
    assert {"XXXX", "reversal (0 3)(1 2)"} <= accepted_names
    assert discoveries.groups[0].status == "accepted"
    assert discoveries.groups[0].movement < 1e-9


def test_twirl_over_discovered_pauli_string():
    # Reflecting the second angle about pi/2 applies X to its wire, and preserves the label.
    rng = np.random.default_rng(0)
    X = rng.uniform([0.3, 0], [1.2, np.pi], (N_SAMPLES, 2))
    y = X[:, 0] > rng.normal(0.75, 0.1, N_SAMPLES)
    model = fit_classifier(X, y, encoding="angle", preprocess=None)
    assert model.group_.name == "IX"
    X_reflected = X * [1, -1] + [0, np.pi]
    assert_close(model.decision_function(X_reflected), model.decision_function(X))


def test_discovery_skips_group_too_large_to_twirl():
    X, y = sr.datasets.make_shifted_majority(N_SAMPLES, n_features=8)
    model = fit_classifier(X, y, encoding="angle", preprocess=None, n_wires=8, depth=1)
    assert 1 < model.group_.order <= 8192


def test_explicit_strength_selects_unitary_penalty():
    X, y = sr.datasets.make_shifted_majority(1000, n_features=3)
    model = fit_classifier(X, y, encoding="angle", preprocess=None, strength=0.1)
    assert model.enforce_ == "unitary"
    assert model.group_ is None
    assert model.symmetry_


def test_groups_survive_pickling_and_input_mutation():
    X = ROTATED_IMAGES.copy()
    # A lambda cannot be pickled, so the result must not store the encoding.
    discoveries = sr.discover_symmetries(lambda x: encode_amplitudes(x), X)
    X[:] = UPRIGHT_IMAGES
    assert pickle.loads(pickle.dumps(discoveries)).group.name == "rotations+mirror"


def test_discovered_group_acts_on_raw_samples_of_another_model():
    X = np.random.default_rng(0).uniform(0, 1, (2000, 3)) * [2, 2, 0.5] + 0.3
    group = sr.discover_symmetries(lambda x: qp.AngleEmbedding(x, range(3), "Y"), X).group
    model = sr.QNNClassifier(symmetry=group, n_wires=2, **FAST_FIT_OPTIONS).fit(
        X[:50], X[:50, 0] > 1
    )
    assert_close(model.decision_function(X[:9, [1, 0, 2]]), model.decision_function(X[:9]))


def test_unlabeled_discovery_excludes_approximate_swap():
    images = sr.datasets.rotate_images(load_digits(n_class=3).images)[:300]

    def encode_digit(x):
        qp.AmplitudeEmbedding(x.reshape(*x.shape[:-2], 64), range(6), normalize=True)

    assert sr.discover_symmetries(encode_digit, images).group.name == "rotations+mirror"


def test_discovery_recognizes_flattened_images(tmp_path):
    X_rotated = ROTATED_IMAGES.reshape(-1, 16)
    X_upright = UPRIGHT_IMAGES.reshape(-1, 16)
    fit_classifier(X_rotated, IMAGE_LABELS).save(tmp_path / "model.npz")
    model = sr.load(tmp_path / "model.npz")
    assert model.group_.name == "rotations+mirror, as 4 by 4 images"
    assert_close(model.decision_function(X_upright), model.decision_function(X_rotated))


def test_discovery_recognizes_images_with_constant_padding():
    boards, y = sr.datasets.make_tic_tac_toe()
    X = np.column_stack([boards.reshape(-1, 9), np.full(len(y), 3), np.zeros((len(y), 6))])
    order = np.random.default_rng(0).permutation(len(y))
    labeled_indices = order[:N_LABELED]
    unlabeled_indices = order[N_LABELED:N_SAMPLES]
    model = sr.QNNClassifier(encoding="amplitude", preprocess=None, symmetry="discover", steps=0)

    model.fit(X[labeled_indices], y[labeled_indices], X[unlabeled_indices])

    assert model.group_.name.endswith("as 3 by 3 images")
    X_mirrored = X.copy()
    X_mirrored[:, :9] = boards[:, :, ::-1].reshape(-1, 9)
    np.testing.assert_allclose(
        model.decision_function(X_mirrored), model.decision_function(X), atol=1e-9
    )
