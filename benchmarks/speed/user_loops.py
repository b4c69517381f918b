"""Time typical training loops, against the same loops on PennyLane's built-in devices.

    OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/speed/user_loops.py [WORKLOAD ...]

The workloads are `loop`, `layer`, `jitted`, `shifts` and `own`, which run by default, and `cores`.
Each table row is one gradient of a squared error, in double precision. The circuit encodes angles
and has three layers of `Rot` gates and a ring of CNOTs, written gate by gate. `cores` starts
subprocesses and sets their affinity, so run it without `taskset` and with no thread variable set.
"""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pennylane as qp
from timing import time_functions

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

DEFAULT_WORKLOADS = ("loop", "layer", "jitted", "shifts", "own")
MULTICORE_SIZES = ((8, 256), (8, 4000), (12, 256), (16, 16))  # (n_wires, n_samples)

rng = np.random.default_rng(0)


def circuit(inputs, weights):
    n_wires = weights.shape[1]
    for wire in range(n_wires):
        qp.RY(inputs[..., wire], wire)
    for layer in range(len(weights)):
        for wire in range(n_wires):
            qp.Rot(weights[layer, wire, 0], weights[layer, wire, 1], weights[layer, wire, 2], wire)
        for wire in range(n_wires):
            qp.CNOT([wire, (wire + 1) % n_wires])
    return qp.expval(qp.Z(0))


def draw_problem(n_wires, n_samples):
    """Draw `n_samples` samples, their labels of -1 or 1, and weights for `circuit` on `n_wires`."""
    X = rng.uniform(0, 3, (n_samples, n_wires))
    y = rng.choice([-1.0, 1.0], n_samples)
    weights = rng.normal(size=(3, n_wires, 3))
    return X, y, weights


def build_qnode(device_name, n_wires, **options):
    return qp.QNode(circuit, qp.device(device_name, wires=n_wires, seed=0), **options)


def compare_jobs(label, jobs, *, atol=1e-9):
    """Time a baseline and our implementation, and return their table row.

    Args:
        label: The first cell of the row.
        jobs: The baseline's function and then ours, by name.
        atol: The tolerance within which their results must agree. `None` skips that check.
    """
    baseline_name, _ = jobs
    baseline, ours = time_functions(jobs, atol=atol, n_rounds=3).values()
    return {
        "Job": label,
        "Baseline": baseline_name,
        "Baseline (ms)": 1e3 * baseline.median_seconds,
        "Ours (ms)": 1e3 * ours.median_seconds,
        "Speed-up": baseline.median_seconds / ours.median_seconds,
        "Our first call (s)": ours.first_seconds,
    }


def build_autograd_job(loss, weights):
    return partial(qp.grad(loss), qp.numpy.array(weights))


def build_batched_job(qnode, X, y, weights):
    def compute_loss(weights):
        return qp.math.sum((qnode(X, weights) - y) ** 2)

    return build_autograd_job(compute_loss, weights)


def time_sample_loop():
    """Time a Python loop over 16 samples on 4 wires."""
    X, y, weights = draw_problem(n_wires=4, n_samples=16)

    def build_loop_job(qnode):
        def compute_loss(weights):
            return sum((qnode(x, weights) - target) ** 2 for x, target in zip(X, y, strict=True))

        return build_autograd_job(compute_loss, weights)

    def build_jitted_qnode(**options):
        return sr.jit(build_qnode("lightning.qubit", 4), **options)

    our_jobs = {
        "symreg.qubit": build_loop_job(build_qnode("symreg.qubit", 4)),
        "sr.jit": build_loop_job(build_jitted_qnode()),
        "sr.jit(validate=False)": build_loop_job(build_jitted_qnode(validate=False)),
        "sr.jit(batch=)": build_batched_job(build_jitted_qnode(batch="inputs"), X, y, weights),
    }
    baseline_job = build_loop_job(build_qnode("lightning.qubit", 4))
    for name, our_job in our_jobs.items():
        jobs = {"lightning.qubit": baseline_job, name: our_job}
        yield compare_jobs(f"Loop over 16 samples, {name}", jobs)


def time_torch_layer():
    """Time a `TorchLayer` on a batch."""
    import torch

    def build_job(qnode, X, y, weights):
        layer = qp.qnn.TorchLayer(qnode, {"weights": weights.shape}, {"weights": weights})

        def compute_gradient():
            loss = ((layer(X) - y) ** 2).sum()
            return torch.autograd.grad(loss, layer.weights)[0].numpy()

        return compute_gradient

    for n_wires, n_samples in ((4, 16), (10, 64)):
        X, y, weights = map(torch.tensor, draw_problem(n_wires, n_samples))
        jobs = {
            "default.qubit": build_job(build_qnode("default.qubit", n_wires), X, y, weights),
            "sr.jit": build_job(sr.jit(build_qnode("default.qubit", n_wires)), X, y, weights),
        }
        yield compare_jobs(f"TorchLayer, {n_wires} wires x {n_samples}, sr.jit", jobs)


def time_jax_jit():
    """Time the device under `jax.jit` and `jax.vmap`."""
    import jax

    jax.config.update("jax_enable_x64", True)

    def build_job(qnode, X, y, weights):
        batched_qnode = jax.vmap(qnode, (0, None))

        def compute_loss(weights, X, y):
            return ((batched_qnode(X, weights) - y) ** 2).sum()

        compute_gradient = jax.jit(jax.grad(compute_loss))
        return lambda: np.asarray(compute_gradient(weights, X, y))

    for n_wires, n_samples in ((2, 16), (4, 16), (8, 16), (8, 256), (12, 16)):
        X, y, weights = jax.device_put(draw_problem(n_wires, n_samples))
        jobs = {
            device_name: build_job(build_qnode(device_name, n_wires), X, y, weights)
            for device_name in ("default.qubit", "symreg.qubit")
        }
        yield compare_jobs(f"jax.jit and vmap, {n_wires} wires x {n_samples}", jobs)


def compare_parameter_shift(n_wires, shots):
    (x,), (target,), weights = draw_problem(n_wires, n_samples=1)

    def build_job(device_name):
        qnode = build_qnode(device_name, n_wires, diff_method="parameter-shift", shots=shots)
        return build_autograd_job(lambda weights: (qnode(x, weights) - target) ** 2, weights)

    # The same seed reproduces default.qubit's samples, but not Lightning's.
    our_gradient = build_job("symreg.qubit")()
    expected = build_job("default.qubit")()
    np.testing.assert_allclose(our_gradient, expected, atol=1e-9)

    jobs = {name: build_job(name) for name in ("lightning.qubit", "symreg.qubit")}
    if shots is None:
        return compare_jobs(f"Parameter-shift, {n_wires} wires, no shots", jobs)
    return compare_jobs(f"Parameter-shift, {n_wires} wires, {shots} shots", jobs, atol=None)


def time_parameter_shift():
    """Time the parameter-shift rule on one sample."""
    for n_wires, shots in ((4, None), (4, 1000), (10, 1000)):
        yield compare_parameter_shift(n_wires, shots)


def compare_user_circuit_fit(n_wires, n_samples, strength):
    X, y, _ = draw_problem(n_wires, n_samples)
    options = {
        "strength": strength,
        "init": rng.uniform(-1, 1, 8 * n_wires),
        "preprocess": None,
        "progress": False,
        "random_state": 0,
    }

    def user_circuit(x, weights):
        qp.AngleEmbedding(x, range(n_wires), "Y")
        for layer_weights in weights:
            for wire in range(n_wires):
                qp.RZ(layer_weights[1, wire], wire)
                qp.RY(layer_weights[0, wire], wire)
            for wire in range(n_wires - 1):
                qp.CZ([wire, wire + 1])
        return qp.expval(qp.sum(*map(qp.Z, range(n_wires))) / n_wires)

    def fit_builtin_circuit():
        model = sr.QNNClassifier(4, encoding="angle", **options)
        return np.ravel(model.fit(X, y).weights_)

    def fit_user_circuit():
        # A new QNode has no cached trace, so each fit pays for tracing.
        qnode = qp.QNode(user_circuit, qp.device("lightning.qubit", wires=n_wires))
        model = sr.QNNClassifier(circuit=qnode, weight_shapes=(4, 2, n_wires), **options)
        return np.ravel(model.fit(X, y).weights_)

    label = f"Fit of your own circuit, {n_wires} wires, strength={strength}"
    jobs = {"built in": fit_builtin_circuit, "user circuit": fit_user_circuit}
    return compare_jobs(label, jobs, atol=1e-5)


def time_user_circuit_fit():
    """Time a whole fit of `QNNClassifier(circuit=...)`, against the same circuit built in."""
    for n_wires, n_samples, strength in ((4, 200, 0), (4, 200, None), (8, 1000, None)):
        yield compare_user_circuit_fit(n_wires, n_samples, strength)


def print_batch_seconds():
    """Print the seconds of a batched QNode's gradient at each of `MULTICORE_SIZES`.

    This is the subprocess of `time_multicore`, so it returns no table rows.
    """
    for n_wires, n_samples in MULTICORE_SIZES:
        X, y, weights = draw_problem(n_wires, n_samples)
        job = build_batched_job(build_qnode("symreg.qubit", n_wires), X, y, weights)
        print(time_functions({"ours": job})["ours"].median_seconds)
    return ()


def time_batches_on_cpus(cpus):
    """Run `print_batch_seconds` in a subprocess that is pinned to `cpus`, and parse its output."""
    set_affinity = partial(os.sched_setaffinity, 0, cpus)
    output = subprocess.check_output([sys.executable, __file__, "batches"], preexec_fn=set_affinity)
    return np.array(output.split(), float)


def time_multicore():
    """Time a batched QNode on all cores, against one core."""
    cpus = sorted(os.sched_getaffinity(0))
    repeats = [[time_batches_on_cpus(cpus[:1]), time_batches_on_cpus(cpus)] for _ in range(2)]
    serial_seconds, parallel_seconds = np.min(repeats, axis=0)
    for index, (n_wires, n_samples) in enumerate(MULTICORE_SIZES):
        yield {
            "Job": f"QNode on {len(cpus)} cores, {n_wires} wires x {n_samples}",
            "Baseline": "one core",
            "Baseline (ms)": 1e3 * serial_seconds[index],
            "Ours (ms)": 1e3 * parallel_seconds[index],
            "Speed-up": serial_seconds[index] / parallel_seconds[index],
        }


WORKLOADS = {
    "loop": time_sample_loop,
    "layer": time_torch_layer,
    "jitted": time_jax_jit,
    "shifts": time_parameter_shift,
    "own": time_user_circuit_fit,
    "cores": time_multicore,
    "batches": print_batch_seconds,
}


def main(workload_names):
    if not workload_names:
        workload_names = DEFAULT_WORKLOADS
    table = Table()
    for name in workload_names:
        table.extend(WORKLOADS[name]())
    if table:
        print(table)


if __name__ == "__main__":
    main(sys.argv[1:])
