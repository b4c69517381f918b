"""Measure the time and memory of the penalty's gradient on wide circuits.

    python benchmarks/speed/penalty_scale.py

Every case is the symmetry paper's model at depth 2 on 1,000 samples, written gate by gate as a
user's circuit, and differentiated by `qp.grad`.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pennylane as qp
from timing import time_call

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

DEPTH = 2
N_SAMPLES = 1000
CASES = [  # (n_wires, symmetry, method)
    (100, "local", "exact"),
    (400, "local", "exact"),
    (20, "product", "sampled"),
    (12, "spectral", "exact"),
]


def circuit(x, weights):
    depth, _, n_wires = qp.math.shape(weights)
    qp.AngleEmbedding(x, range(n_wires), "Y")
    for layer in range(depth):
        for wire in range(n_wires):
            qp.RZ(weights[layer, 1, wire], wire)
            qp.RY(weights[layer, 0, wire], wire)
        for wire in range(n_wires - 1):
            qp.CZ([wire, wire + 1])
    return qp.expval(qp.Z(0))


def build_penalty(n_wires, **options):
    """Return the penalty of `circuit` on `n_wires`, and the weights to evaluate it at."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2, (N_SAMPLES, n_wires))
    weights = rng.normal(0, 0.1, (DEPTH, 2, n_wires))
    penalty = sr.symmetry_penalty(circuit, {"x": X}, {"weights": weights}, **options)
    return penalty, weights


def measure_case(case):
    n_wires, symmetry, method = case
    build_penalty(n_wires=2)  # The first call imports the package and loads its kernels.
    build_job = partial(build_penalty, n_wires, symmetry=symmetry, method=method)
    (penalty, weights), build_seconds = time_call(build_job)

    gradient_job = partial(qp.grad(penalty), qp.numpy.array(weights))
    _, first_seconds = time_call(gradient_job)
    n_repeats = 1
    if first_seconds < 1:
        n_repeats = 5
    durations = [time_call(gradient_job)[1] for _ in range(n_repeats)]
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux reports KiB.
    return {
        "wires": n_wires,
        "symmetry": symmetry,
        "method": method,
        "build (s)": build_seconds,
        "first call (s)": first_seconds,
        "later (s)": float(np.median(durations)),
        "peak (GiB)": peak_kib / 2**20,
    }


def main():
    # The peak memory is that of a whole process, so each case gets a new one.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        table = Table(pool.map(measure_case, CASES))
    print(table)


if __name__ == "__main__":
    main()
