"""Time `input_density` and `discover_symmetries` against the same computation in plain PennyLane.

python benchmarks/speed/density.py
"""

from functools import partial
from itertools import product

import numpy as np
import pennylane as qp
from timing import time_functions

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table


def encode_angles(x, n_wires=5):
    qp.AngleEmbedding(x, range(n_wires), "Y")


def encode_amplitudes(x):
    qp.AmplitudeEmbedding(x, range(8), normalize=True)


def encode_with_branch(x):
    encode_angles(x)
    if x[0] > 0.5:
        qp.CNOT([0, 1])


def compute_baseline_density(encoding, X, n_wires, *, batched=True):
    """Compute the mean encoded state with a plain QNode.

    Args:
        encoding: The quantum function that encodes a sample.
        X: The samples, shape `(n_samples, n_features)`.
        n_wires: The number of wires of `encoding`.
        batched: Make one broadcast call on `default.qubit`. If false, as for an encoding that
            branches on its sample, make one call per sample on `lightning.qubit`.
    """

    def circuit(x):
        encoding(x)
        return qp.state()

    if batched:
        qnode = qp.QNode(circuit, qp.device("default.qubit", wires=n_wires), diff_method=None)
        states = qnode(X)
    else:
        qnode = qp.QNode(circuit, qp.device("lightning.qubit", wires=n_wires), diff_method=None)
        states = np.array([qnode(x) for x in X])
    return states.T @ states.conj() / len(X)


def build_density_job(encoding, X, n_wires, *, batched=True):
    return {
        "ours": lambda: sr.input_density(encoding, X).matrix(),
        "baseline": lambda: compute_baseline_density(encoding, X, n_wires, batched=batched),
    }


def build_discovery_job(X):
    """Return two functions that find the smallest mismatch of any Pauli string on `X`.

    Ours also ranks the permutations.
    """
    n_wires = X.shape[1]
    encoding = partial(encode_angles, n_wires=n_wires)

    def run_baseline():
        density = compute_baseline_density(encoding, X, n_wires)
        pauli_strings = list(product("IXYZ", repeat=n_wires))
        distances = []
        for letters in pauli_strings[1:]:  # The first is the identity.
            pauli = qp.pauli.PauliWord(dict(enumerate(letters))).to_mat(range(n_wires))
            distances.append(np.linalg.norm(pauli @ density @ pauli - density))
        return min(distances) / np.linalg.norm(density)

    def run_ours():
        ranking = sr.discover_symmetries(encoding, X)
        best_pauli = next(symmetry for symmetry in ranking if symmetry.kind == "pauli")
        return best_pauli.mismatch()

    return {"ours": run_ours, "baseline": run_baseline}


def iterate_jobs():
    """Yield the label of each job, and the functions to time."""
    rng = np.random.default_rng(0)
    for n_samples in (100, 1000, 100_000):
        job = build_density_job(encode_angles, rng.random((n_samples, 5)), n_wires=5)
        yield f"rho_in, {n_samples:,} rows of angles, 5 wires", job
    for n_samples in (6000, 60_000):
        job = build_density_job(encode_amplitudes, rng.random((n_samples, 256)), n_wires=8)
        yield f"rho_in, {n_samples:,} images, 8 wires", job
    for n_samples in (100, 1000):
        X = rng.random((n_samples, 5))
        job = build_density_job(encode_with_branch, X, n_wires=5, batched=False)
        yield f"rho_in, {n_samples:,} rows with an `if`, 5 wires", job
    for n_samples, n_wires in ((2000, 5), (20_000, 5), (2000, 6)):
        X = rng.uniform(0, np.pi, (n_samples, n_wires))
        yield f"discovery, {n_samples:,} rows, {n_wires} wires", build_discovery_job(X)


def main():
    table = Table(digits=1)
    for label, functions in iterate_jobs():
        ours, baseline = time_functions(functions, n_rounds=3, round_seconds=0.1).values()
        table.append(
            {
                "job": label,
                "ours, first call (ms)": 1e3 * ours.first_seconds,
                "ours (ms)": 1e3 * ours.median_seconds,
                "plain PennyLane (ms)": 1e3 * baseline.median_seconds,
                "speed-up": baseline.median_seconds / ours.median_seconds,
            }
        )
    print(table)


if __name__ == "__main__":
    main()
