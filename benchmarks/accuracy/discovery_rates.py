"""Count how often discovery accepts true and false symmetries, over 100 seeds for each case.

python benchmarks/accuracy/discovery_rates.py
"""

import numpy as np
from scipy import optimize, stats

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table
from pennylane_symreg.circuits import Encoding
from pennylane_symreg.symmetry import permutation_symmetry

SEEDS = range(100)


def find_accepted_names(X, y=None, seed=0):
    """Return the names of the symmetries that discovery accepts, for angle-encoded `X`."""
    encoding = Encoding("angle", X.shape[1])
    accepted_symmetries = sr.discover_symmetries(encoding, X, y, seed=seed).accepted
    return {symmetry.name for symmetry in accepted_symmetries}


def discover_on_feature_pairs(n_samples, seed):
    X = np.random.default_rng(seed).uniform(0, np.pi, (n_samples, 5))
    cosines = np.cos(X).T
    y = np.sign(cosines[0] * cosines[1] + cosines[3] * cosines[4])
    return find_accepted_names(X, y, seed)


def discover_on_asymmetric_features(n_samples, seed):
    X = np.random.default_rng(seed).normal([0.6, 2.2, 3.8, 5.4], 0.5, (n_samples, 4))
    return find_accepted_names(X)


def discover_on_offset_features(n_samples, seed, offset):
    X = np.random.default_rng(seed).uniform(0, 2, (n_samples, 2)) + np.array([0, offset])
    return find_accepted_names(X)


def find_offset(target_mismatch):
    """Return the offset between two uniform features at which their swap has `target_mismatch`."""

    def compute_residual(offset):
        density = sr.input_density(Encoding("angle", 2), stats.uniform([0, offset], 2))
        return permutation_symmetry([1, 0]).mismatch(density) - target_mismatch

    return optimize.brentq(compute_residual, 0, 1)


def count_acceptances(n_samples, offset):
    """Count the seeds at which each case is accepted from `n_samples` samples.

    `offset` separates the two features of the borderline swap.
    """
    pair_results = [discover_on_feature_pairs(n_samples, seed) for seed in SEEDS]
    asymmetric_results = [discover_on_asymmetric_features(n_samples, seed) for seed in SEEDS]
    offset_results = [discover_on_offset_features(n_samples, seed, offset) for seed in SEEDS]

    def count_name(name, results):
        return sum(name in accepted_names for accepted_names in results)

    return {
        "pairs: the reversal (true)": count_name("reversal (0 4)(1 3)", pair_results),
        "pairs: swap (0 1) (true)": count_name("swap (0 1)", pair_results),
        "pairs: swap (0 2) (false)": count_name("swap (0 2)", pair_results),
        "no symmetry: anything": sum(map(bool, asymmetric_results)),
        "a swap with mismatch 0.2": count_name("swap (0 1)", offset_results),
    }


def main():
    offset = find_offset(target_mismatch=0.2)
    rows = {}
    for n_samples in (20, 200, 2000):
        for case, count in count_acceptances(n_samples, offset).items():
            row = rows.setdefault(case, {"accepted, of 100 draws": case})
            row[f"{n_samples:,} rows"] = count
    print(Table(rows.values()))


if __name__ == "__main__":
    main()
