"""Spectral, product and local symmetries, against known eigenbases."""

from functools import reduce

import numpy as np
import pennylane as qp
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pennylane_symreg import input_density, spectral_symmetry
from pennylane_symreg.circuits import Encoding
from pennylane_symreg.errors import TooLargeError
from pennylane_symreg.symmetry import local_symmetries, product_symmetry
from tests.symmetry.generators import fit_generators


def sample_phases(seed, size):
    return np.exp(2j * np.pi * np.random.default_rng(seed).random(size))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), multiplicities=st.permutations([1, 1, 2, 4]))
def test_canonical_basis_of_known_eigenspaces(seed, multiplicities):
    unitary = stats.unitary_group.rvs(8, random_state=seed)
    spectrum = np.repeat([3.0, 2, 1, 0], multiplicities)
    rho = (unitary * spectrum) @ unitary.conj().T / spectrum.sum()
    tie_breaker = np.diag(np.sqrt(np.arange(1, 9)))
    canonical_bases = []
    for eigenspace in np.split(unitary, np.cumsum(multiplicities)[:-1], axis=1):
        _, rotation = np.linalg.eigh(eigenspace.conj().T @ tie_breaker @ eigenspace)
        canonical_bases.append(eigenspace @ rotation)
    basis = np.hstack(canonical_bases)
    expected = (basis * sample_phases(seed, 8)) @ basis.conj().T
    np.testing.assert_allclose(spectral_symmetry(rho, seed=seed).matrix(), expected, atol=1e-10)


@pytest.mark.parametrize("blocks", ["phases", "haar"])
def test_symmetry_independent_of_sample_order(blocks):
    rng = np.random.default_rng(0)
    X = rng.random((40, 64))
    density = input_density(Encoding("amplitude", 6), X)
    shuffled_density = input_density(Encoding("amplitude", 6), rng.permutation(X))
    S = spectral_symmetry(density, blocks=blocks).matrix()
    shuffled_matrix = spectral_symmetry(shuffled_density, blocks=blocks).matrix()
    np.testing.assert_allclose(S, shuffled_matrix, atol=1e-8)
    np.testing.assert_allclose(S @ S.conj().T, np.eye(64), atol=1e-12)
    rho = density.matrix()
    np.testing.assert_allclose(S @ rho, rho @ S, atol=1e-12)


def test_remaining_tie_independent_of_rounding():
    # Both vectors have the same mean of sqrt(k), and share no basis state.
    roots = np.sqrt([1, 2, 3, 4])
    mean_root = 1.6
    outer_weight = (mean_root - roots[0]) / (roots[3] - roots[0])
    inner_weight = (mean_root - roots[1]) / (roots[2] - roots[1])
    outer_vector = np.sqrt([1 - outer_weight, 0, 0, outer_weight])
    inner_vector = np.sqrt([0, 1 - inner_weight, inner_weight, 0])
    eigenspace = np.column_stack([outer_vector, inner_vector])
    matrices = []
    for seed in range(4):
        rotated = eigenspace @ stats.unitary_group.rvs(2, random_state=seed)
        matrices.append(spectral_symmetry(rotated @ rotated.conj().T / 2).matrix())
    np.testing.assert_allclose(matrices, [matrices[0]] * 4, atol=1e-10)


def test_equation_14_symmetry_diagonal_except_with_haar_blocks():
    density = input_density(Encoding("angle", 3), stats.uniform(0, 2 * np.pi))
    symmetry = spectral_symmetry(density, seed=3)
    np.testing.assert_allclose(symmetry.matrix(), np.diag(sample_phases(3, 8)), atol=1e-14)
    assert symmetry.get_eigenbasis()[1] is None
    assert np.abs(spectral_symmetry(density, blocks="haar").matrix()).min() > 1e-3


def test_real_density_gives_real_eigenbasis():
    X = np.random.default_rng(0).random((5, 3))
    density = input_density(lambda x: qp.AngleEmbedding(x, range(3), "Y"), X)
    assert spectral_symmetry(density).get_eigenbasis()[1].dtype == float


def test_product_and_local_symmetries_reflect_about_bloch_vectors():
    density = input_density(Encoding("angle", 3), stats.uniform([0, 1, 2], 1))
    reflections = [
        [[np.cos(angle), np.sin(angle)], [np.sin(angle), -np.cos(angle)]]
        for angle in (0.5, 1.5, 2.5)
    ]
    product = product_symmetry(density)
    np.testing.assert_allclose(product.matrix(), reduce(np.kron, reflections), atol=1e-12)
    assert product.mismatch(density) < 1e-12
    local_matrices = [symmetry.restricted().matrix() for symmetry in local_symmetries(density)]
    np.testing.assert_allclose(local_matrices, reflections, atol=1e-12)


def test_local_symmetry_shares_eigenbasis_with_marginal():
    X = np.random.default_rng(0).normal(size=(9, 8))
    density = input_density(Encoding("amplitude", 3), X)
    (symmetry,) = local_symmetries(density, groups=[[2, 0]], seed=1)
    marginal = qp.math.reduce_dm(density.matrix(), [2, 0])
    _, vectors = scipy.linalg.eigh(-marginal)  # In descending order of the eigenvalues.
    expected = (vectors * sample_phases(1, 4)) @ vectors.conj().T
    np.testing.assert_allclose(symmetry.restricted([2, 0]).matrix(), expected, atol=1e-12)
    with pytest.raises(ValueError, match="lists of wires"):
        local_symmetries(density, groups=[[3]])


def test_100_wires_support_only_product_and_local_symmetries():
    density = input_density(Encoding("angle", 100), stats.uniform(0, 1))
    assert product_symmetry(density).mismatch(density) < 1e-6
    generators = fit_generators("local", density, wires=density.wires)
    assert [generator.support for generator in generators] == [(wire,) for wire in range(100)]
    for option in ("spectral", "discover"):
        with pytest.raises(TooLargeError, match=r"GiB.*symmetry='local'"):
            fit_generators(option, density, wires=density.wires)
