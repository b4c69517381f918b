"""Time ordinary QNodes on symreg.qubit, against lightning.qubit and default.qubit.

    OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/speed/device_grid.py [CIRCUIT ...]

The circuits are `entangling`, `reuploading` and `probs`. Only the device's name changes between
columns. Times are milliseconds per call: the median of the calls after the first, or the only call
if it took over 0.2 s. Every baseline device that runs must return our result. A baseline's cell is
blank if a smaller size predicts too long a run. default.qubit 0.45 cannot differentiate a batch of
angles on 12 or more wires, and is blank there.
"""

import sys
from itertools import product

import numpy as np
import pennylane as qp
from timing import time_call

from pennylane_symreg._core.table import Table

OUR_DEVICE = "symreg.qubit"
BASELINE_DEVICES = ("lightning.qubit", "default.qubit")
SIZES = [
    (n_wires, n_samples)
    for n_wires, n_samples in product((2, 4, 8, 12, 16, 20), (1, 32, 1000, 10_000))
    if n_samples * 2**n_wires <= 2**22
]
SPEED_UP_COLUMN = "Faster peer / ours"
MAX_BASELINE_SECONDS = 1.0
MAX_FALLBACK_SECONDS = 8.0  # The limit for the faster baseline, if neither would run otherwise.


def entangling_circuit(x, weights, wires):
    qp.AngleEmbedding(x, wires)
    qp.StronglyEntanglingLayers(weights, wires)
    return [qp.expval(qp.Z(wire)) for wire in wires[:4]]


def reuploading_circuit(x, weights, wires):
    for layer_weights in weights:
        qp.AngleEmbedding(x, wires, "Y")
        qp.StronglyEntanglingLayers(layer_weights[None], wires, imprimitive=qp.CZ)
    return [qp.expval(qp.Z(0) @ qp.X(1))]


def probs_circuit(x, weights, wires):
    qp.AngleEmbedding(x, wires)
    qp.BasicEntanglerLayers(weights[..., 0], wires, qp.RY)
    return [qp.probs(wires)]


CIRCUITS = {
    "entangling": entangling_circuit,
    "reuploading": reuploading_circuit,
    "probs": probs_circuit,
}


def build_job(circuit, mode, device_name, size):
    """Return a function without arguments that evaluates or differentiates a QNode.

    Args:
        circuit: A quantum function of `CIRCUITS`.
        mode: `"forward"` or `"gradient"`.
        device_name: The device of the QNode.
        size: `(n_wires, n_samples)`. A single sample gets no batch axis.
    """
    n_wires, n_samples = size
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_samples, n_wires))
    weights = rng.normal(size=(2, n_wires, 3))
    if n_samples == 1:
        x = x[0]
    qnode = qp.QNode(circuit, qp.device(device_name, wires=n_wires))

    def compute_loss(weights):
        results = qnode(x, weights, range(n_wires))
        return sum(qp.math.sum(result**2) for result in results) / n_samples

    if mode == "gradient":
        return lambda: qp.grad(compute_loss)(qp.numpy.array(weights))
    return lambda: qnode(x, weights, range(n_wires))


def time_job(job):
    """Run `job` for 0.2 s or 8 calls, and return its result and the seconds per call."""
    durations = []
    while sum(durations) < 0.2 and len(durations) < 8:
        result, seconds = time_call(job)
        durations.append(seconds)
    if len(durations) > 1:
        durations = durations[1:]
    return result, np.median(durations)


def estimate_seconds(seconds_by_size, size):
    """Estimate the time at `size` from the smaller sizes in `seconds_by_size`.

    Each time is scaled by the number of amplitudes. Fixed costs make that an overestimate.
    """
    n_wires, n_samples = size
    estimates = [
        seconds * (n_samples * 2**n_wires) / (timed_samples * 2**timed_wires)
        for (timed_wires, timed_samples), seconds in seconds_by_size.items()
        if timed_wires <= n_wires and timed_samples <= n_samples
    ]
    return min(estimates, default=0.0)


def select_baselines(baseline_seconds, mode, size):
    """Return the baseline devices that are fast enough to run.

    Args:
        baseline_seconds: The times so far, by device name and then by size.
        mode: `"forward"` or `"gradient"`.
        size: `(n_wires, n_samples)`.
    """
    n_wires, n_samples = size
    estimates = {name: estimate_seconds(baseline_seconds[name], size) for name in BASELINE_DEVICES}
    if mode == "gradient" and n_wires >= 12 and n_samples > 1:
        del estimates["default.qubit"]  # It raises there, or allocates tens of GiB.
    max_seconds = np.clip(min(estimates.values()), MAX_BASELINE_SECONDS, MAX_FALLBACK_SECONDS)
    return [name for name, estimate in estimates.items() if estimate <= max_seconds]


def time_circuit(circuit_name, mode):
    """Yield a table row for each size, with the times of `circuit_name` in `mode`."""
    circuit = CIRCUITS[circuit_name]
    baseline_seconds = {name: {} for name in BASELINE_DEVICES}
    for size in SIZES:
        n_wires, n_samples = size
        our_result, our_seconds = time_job(build_job(circuit, mode, OUR_DEVICE, size))
        row = {"Circuit": circuit_name, "Pass": mode, "Wires": n_wires, "Rows": n_samples}
        row[OUR_DEVICE] = 1e3 * our_seconds
        row |= dict.fromkeys(BASELINE_DEVICES)
        speed_ups = []
        for name in select_baselines(baseline_seconds, mode, size):
            result, seconds = time_job(build_job(circuit, mode, name, size))
            np.testing.assert_allclose(our_result, result, rtol=0, atol=1e-9, err_msg=name)
            baseline_seconds[name][size] = seconds
            row[name] = 1e3 * seconds
            speed_ups.append(seconds / our_seconds)
        row[SPEED_UP_COLUMN] = min(speed_ups, default=None)
        yield row


def main(circuit_names):
    first_job = build_job(entangling_circuit, "gradient", OUR_DEVICE, size=(2, 1))
    _, first_seconds = time_call(first_job)
    print(f"First call of the process: {first_seconds:.2f} s\n")

    table = Table(digits=2)
    for name, mode in product(CIRCUITS, ("forward", "gradient")):
        if not circuit_names or name in circuit_names:
            table.extend(time_circuit(name, mode))
    speed_ups = [row[SPEED_UP_COLUMN] for row in table if row[SPEED_UP_COLUMN] is not None]
    summary = f"lowest {min(speed_ups):.2f}, median {np.median(speed_ups):.1f}"
    print(f"{table}\n\n{SPEED_UP_COLUMN}: {summary}.")


if __name__ == "__main__":
    main(sys.argv[1:])
