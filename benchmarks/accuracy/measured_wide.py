"""Measure the penalty at 40 wires on `default.tensor`, and compare it with the exact light cone.

    python benchmarks/accuracy/measured_wide.py

It needs the `tensor` extra. W is two layers of RY and RZ with a CZ chain, and S is X on the
middle wire.
"""

from functools import partial

import numpy as np
import pennylane as qp

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

N_WIRES = 40
N_STATES = 16
SEEDS = range(3)


def circuit(weights):
    for layer_weights in weights:
        for wire in range(N_WIRES):
            qp.RZ(layer_weights[0, wire], wire)
            qp.RY(layer_weights[1, wire], wire)
        for wire in range(N_WIRES - 1):
            qp.CZ([wire, wire + 1])
    return qp.expval(qp.Z(0))


def compare_penalties(seed):
    """Return the table row with the exact and the measured penalty at random weights."""
    device = qp.device("default.tensor", wires=N_WIRES + 1, max_bond_dim=32)
    weights = np.random.default_rng(seed).normal(scale=0.5, size=(2, 2, N_WIRES))
    build_penalty = partial(
        sr.symmetry_penalty,
        circuit,
        weights={"weights": weights},
        symmetry=qp.X(N_WIRES // 2),
        squared=True,
        normalize=True,
        seed=seed,
    )
    measured_penalty = build_penalty(method="measured", device=device, n_states=N_STATES)
    exact_penalty = build_penalty()
    return {
        "Seed": seed,
        "Exact square": float(exact_penalty(weights)),
        "Measured": float(measured_penalty(weights)),
        "Standard error": measured_penalty.standard_error,
    }


if __name__ == "__main__":
    print(Table(compare_penalties(seed) for seed in SEEDS))
