"""Quadrature of rho_in over independent features, for encodings that factorise (Eq. 8 and 9)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from .._core.arrays import split_range
from .distributions import Distribution, FeatureDistributions
from .encoder import Encoder, NamedEncoder
from .simulate import simulate_states
from .states import StateBlock, States, WireGroup, factorize_densities, find_connected_groups

# The grid of a block grows exponentially with the number of its features.
_MAX_BLOCK_FEATURES = 3
_MAX_BLOCK_WIRES = 8
_MAX_CHUNK_ENTRIES = 2**21
_N_PROBES = 64
_REFINEMENT_FACTOR = 1.9
_CONVERGENCE_TOLERANCE = 1e-13
# Quasi-Monte Carlo integration reaches this error too.
_MAX_ERROR = 1e-3
_N_VERIFICATION_SAMPLES = 4096
_VERIFICATION_TOLERANCE = 1e-3


class _QuadratureRule(NamedTuple):
    """Nodes and weights for an expectation value. The first axis of both counts the nodes."""

    nodes: np.ndarray
    weights: np.ndarray


def integrate_density(
    encoder: Encoder, features: FeatureDistributions
) -> tuple[States, float] | None:
    """Compute Eq. 9 for the encoding of `encoder` and the distributions in `features`.

    Each block of wires is integrated over the features that it depends on. Its grid is refined
    until two successive results agree.

    Returns:
        rho_in as one product state, and an estimate of its largest error. The result is None if the
        encoding does not factorise into small enough blocks, or if the integral is inaccurate.
    """
    if encoder.is_entangled:
        return None
    integrator = _BlockIntegrator(encoder, features)
    dependencies = integrator.find_dependencies()
    if not dependencies or max(map(len, dependencies.values())) > _MAX_BLOCK_FEATURES:
        return None
    means, error = integrator.refine_means(dependencies)
    if error > _MAX_ERROR:
        return None
    if not isinstance(encoder, NamedEncoder) and not integrator.verify_means(means):
        return None
    blocks = [StateBlock(group, factorize_densities(mean[None])) for group, mean in means.items()]
    return States(tuple(blocks)), error


class _BlockIntegrator:
    """The steps of `integrate_density`, for one `encoder` and the distributions in `features`."""

    def __init__(self, encoder: Encoder, features: FeatureDistributions) -> None:
        self._encoder = encoder
        self._features = features

    def find_dependencies(self) -> dict[WireGroup, list[int]]:
        """Map each block of wires to the indices of its features, by varying one at a time.

        Blocks that share a feature are merged. The result is empty if a block is too wide.
        """
        n_wires = len(self._encoder.wires)
        n_features = len(self._features.distributions)
        probes, replacements = self._draw_probes()
        first_state = self._encode_table(probes[:1])
        if max(map(len, first_state.groups)) > _MAX_BLOCK_WIRES:
            return {}

        # In this hypergraph, vertex k is wire k, and vertex `n_wires + j` is feature j.
        edges = []
        entries_per_feature = len(probes) * max(n_features, first_state.size)
        for chunk in split_range(n_features, _MAX_CHUNK_ENTRIES // entries_per_feature):
            varied_features = np.arange(chunk.start, chunk.stop)
            n_varied = len(varied_features)
            # Table 0 contains the probes, and table k + 1 replaces the k-th varied feature.
            tables = np.tile(probes, (n_varied + 1, 1, 1))
            tables[np.arange(n_varied) + 1, :, varied_features] = replacements.T[varied_features]
            states = self._encode_table(tables.reshape(-1, n_features))
            baseline_states = states[np.tile(np.arange(len(probes)), n_varied)]
            varied_states = states[len(probes) :]
            for group in states.groups:
                is_changed = varied_states.detect_changes(baseline_states, group)
                is_dependency = is_changed.reshape(n_varied, -1).any(axis=1)
                feature_vertices = n_wires + varied_features[is_dependency]
                edges.append([*group, *feature_vertices.tolist()])

        dependencies = {}
        for vertices in find_connected_groups(edges):
            group = tuple(vertex for vertex in vertices if vertex < n_wires)
            dependencies[group] = [vertex - n_wires for vertex in vertices if vertex >= n_wires]
        return dependencies

    def refine_means(
        self, dependencies: dict[WireGroup, list[int]]
    ) -> tuple[dict[WireGroup, np.ndarray], float]:
        """Integrate each block of `dependencies` until it converges or its grid is too large.

        Returns:
            The mean density matrix of each block, and the largest change in a last refinement,
            which is infinite if a block had fewer than two grids.
        """
        means: dict[WireGroup, np.ndarray] = {}
        errors = dict.fromkeys(dependencies, np.inf)
        unconverged = dependencies
        level = 0
        while True:
            n_panels = round(_REFINEMENT_FACTOR**level)
            grids = self._build_grids(unconverged, n_panels)
            if not grids:
                return means, float(max(errors.values()))
            for group, mean in self._compute_means(unconverged, grids).items():
                if level > 0:
                    errors[group] = np.abs(mean - means[group]).max()
                means[group] = mean
            unconverged = {
                group: unconverged[group]
                for group in grids
                if errors[group] > _CONVERGENCE_TOLERANCE
            }
            level += 1

    def verify_means(self, means: dict[WireGroup, np.ndarray]) -> bool:
        """Return whether `means` agree with Sobol estimates, as grids can miss a narrow spike."""
        table = self._features.draw_table(_N_VERIFICATION_SAMPLES, seed=1)
        first_half, second_half = np.split(table, 2)
        first_estimates = self._estimate_means(first_half, list(means))
        second_estimates = self._estimate_means(second_half, list(means))
        for group, mean in means.items():
            estimate = (first_estimates[group] + second_estimates[group]) / 2
            sampling_error = np.abs(first_estimates[group] - second_estimates[group]).max()
            tolerance = _VERIFICATION_TOLERANCE + 2 * sampling_error
            if not np.abs(estimate - mean).max() < tolerance:  # A NaN fails too.
                return False
        return True

    def _encode_table(self, table: np.ndarray) -> States:
        columns = self._features.split_table(table)
        return self._encoder(columns, np.arange(len(table)), partial(simulate_states, split=True))

    def _draw_probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return probe samples that include both tails, and a replacement for each of them."""
        samples = self._features.draw_table(_N_PROBES, seed=0)
        quantiles = [
            distribution.ppf([1e-6, 1 - 1e-6]) for distribution in self._features.distributions
        ]
        tails = np.array(quantiles).T
        probes = np.vstack([samples, tails])
        replacements = np.vstack([np.roll(samples, 1, axis=0), tails[::-1]])
        return probes, replacements

    def _estimate_means(
        self, table: np.ndarray, groups: Sequence[WireGroup]
    ) -> dict[WireGroup, np.ndarray]:
        """Return the mean density matrix of the samples in `table` on each of `groups`."""
        state_size = sum(2 ** len(group) for group in groups)
        totals = dict.fromkeys(groups, np.zeros(()))
        for chunk in split_range(len(table), _MAX_CHUNK_ENTRIES // state_size):
            states = self._encode_table(table[chunk])
            for group in groups:
                totals[group] = totals[group] + states.sum_densities(group)
        return {group: total / len(table) for group, total in totals.items()}

    def _build_grids(
        self, dependencies: dict[WireGroup, list[int]], n_panels: int
    ) -> dict[WireGroup, _QuadratureRule]:
        """Return the tensor-product rule with `n_panels` for each block of `dependencies`.

        A block is omitted if its rule has too many nodes, or misses some probability mass.
        """
        max_encoded_samples = 2**13
        if self._encoder.takes_batches:
            max_encoded_samples = 2**16
        grids = {}
        for group, feature_indices in dependencies.items():
            max_nodes = min(max_encoded_samples, 2**24 // 2 ** len(group))
            rules = [
                _build_rule(self._features.distributions[index], n_panels, max_nodes)
                for index in feature_indices
            ]
            if math.prod(len(rule.weights) for rule in rules) > max_nodes:
                continue
            grid = _build_product_rule(rules)
            if abs(grid.weights.sum() - 1) < 1e-9:
                grids[group] = grid
        return grids

    def _compute_means(
        self, dependencies: dict[WireGroup, list[int]], grids: dict[WireGroup, _QuadratureRule]
    ) -> dict[WireGroup, np.ndarray]:
        """Return the mean density matrix of each block on its grid in `grids`.

        No two blocks of `dependencies` share a feature, so one batch evaluates all the grids.
        """
        placeholder_sample = self._features.draw_table(1, seed=0)
        max_nodes = max(len(grid.weights) for grid in grids.values())
        state_size = sum(2 ** len(group) for group in dependencies)
        chunk_size = _MAX_CHUNK_ENTRIES // max(placeholder_sample.size, state_size)
        means: dict[WireGroup, Any] = dict.fromkeys(grids, 0)
        for chunk in split_range(max_nodes, chunk_size):
            table = np.repeat(placeholder_sample, chunk.stop - chunk.start, axis=0)
            for group, grid in grids.items():
                nodes = grid.nodes[chunk]
                table[: len(nodes), dependencies[group]] = nodes
            states = self._encode_table(table)
            for group, grid in grids.items():
                weights = grid.weights[chunk]
                if len(weights) > 0:
                    block_states = states.reduce_to(group)[: len(weights)]
                    means[group] = means[group] + block_states.sum_densities(group, weights)
        return means


def _build_product_rule(rules: Sequence[_QuadratureRule]) -> _QuadratureRule:
    """Return the tensor product of `rules`, with nodes of shape `(n_nodes, len(rules))`."""
    node_grids = np.meshgrid(*(rule.nodes for rule in rules), indexing="ij")
    weight_grids = np.meshgrid(*(rule.weights for rule in rules), indexing="ij")
    weights = np.prod(weight_grids, axis=0).ravel()
    nodes = np.reshape(node_grids, (len(rules), len(weights))).T
    return _QuadratureRule(nodes, weights)


def _build_rule(distribution: Distribution, n_panels: int, max_nodes: int) -> _QuadratureRule:
    """Return a rule for the expectation value over one feature.

    The continuous rules are asymmetric, so that two resolutions never have the same error.

    Args:
        distribution: The distribution of the feature.
        n_panels: The resolution of a continuous rule, which has 10 nodes for each panel.
        max_nodes: The caller's limit. A discrete rule is truncated just above it.
    """
    if hasattr(distribution.dist, "pmf"):
        low, high = distribution.ppf([1e-15, 1 - 1e-15])
        values = low + np.arange(min(high - low, max_nodes) + 1)
        return _QuadratureRule(values, distribution.pmf(values))
    if distribution.dist.name == "uniform":
        return _build_lobatto_rule(distribution, n_panels)
    # On the normal scale, tails and end points are smooth, so equal steps converge exponentially.
    z_scores = np.linspace(-7.9, 7.6347, 10 * n_panels)
    weights = np.exp(-(z_scores**2) / 2)
    nodes = distribution.ppf(scipy.special.ndtr(z_scores))
    return _QuadratureRule(nodes, weights / weights.sum())


def _build_lobatto_rule(distribution: Distribution, n_panels: int) -> _QuadratureRule:
    """Return a 10-point Gauss-Lobatto rule on `n_panels` panels of a uniform `distribution`."""
    # Gauss-Lobatto has nodes at both ends of a panel, so it detects a discontinuity near them.
    interior_nodes, jacobi_weights = scipy.special.roots_jacobi(8, 1, 1)
    panel_nodes = np.r_[-1 + 1e-14, interior_nodes, 1 - 1e-14]
    panel_weights = np.r_[1 / 45, jacobi_weights / (1 - interior_nodes**2), 1 / 45]
    edges = np.linspace(0, 1, n_panels + 1)[:, None] ** 1.05
    half_widths = np.diff(edges, axis=0) / 2
    nodes = distribution.ppf(edges[:-1] + half_widths * (panel_nodes + 1))
    weights = half_widths * panel_weights
    return _QuadratureRule(nodes.ravel(), weights.ravel())
