"""Measure the device's start-up time, memory and use of cores, each in a separate process.

    python benchmarks/speed/device_limits.py

Run it on an idle machine, without `taskset`. It compiles the kernels twice, into temporary
directories.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pennylane as qp
from timing import time_call


def build_gradient_job(*, n_wires, n_layers, n_samples, encode_amplitudes=False):
    """Return a function that computes one gradient.

    Its inputs are allocated here, so that they do not count towards its memory.

    Args:
        n_wires: The width of the circuit.
        n_layers: The number of `StronglyEntanglingLayers`.
        n_samples: The batch size.
        encode_amplitudes: Encode the samples as amplitudes instead of angles.
    """
    if encode_amplitudes:
        embedding = qp.StatePrep
        n_features = 2**n_wires
    else:
        embedding = qp.AngleEmbedding
        n_features = n_wires
    wires = range(n_wires)
    rng = np.random.default_rng(0)
    X = rng.random((n_samples, n_features))
    X /= np.sqrt(np.vecdot(X, X))[:, None]
    weights = qp.numpy.array(rng.normal(size=(n_layers, n_wires, 3)))

    def circuit(weights):
        embedding(X, wires)
        qp.StronglyEntanglingLayers(weights, wires)
        return qp.expval(qp.Z(0) + qp.X(1)), qp.var(qp.Y(1)), qp.probs([0, 1])

    def compute_loss(weights):
        results = qp.QNode(circuit, qp.device("symreg.qubit"))(weights)
        return sum(qp.math.mean(result**2) for result in results)

    return lambda: qp.grad(compute_loss)(weights)


def build_oversized_job():
    """Return a function that submits a 40-wire tape, and returns the device's error message."""
    device = qp.device("symreg.qubit")

    def execute_oversized_tape():
        tape = qp.tape.QuantumScript([qp.Hadamard(wire) for wire in range(40)], [qp.probs()])
        try:
            device.execute(tape)
        except ValueError as error:
            return np.array(str(error))
        raise AssertionError("40 wires were not refused.")

    return execute_oversized_tape


JOB_BUILDERS = {
    "small": partial(build_gradient_job, n_wires=4, n_layers=2, n_samples=8),
    "rows": partial(
        build_gradient_job, n_wires=8, n_layers=2, n_samples=60_000, encode_amplitudes=True
    ),
    # Each layer has 16 Rot and 16 CNOT gates.
    "gates": partial(build_gradient_job, n_wires=16, n_layers=63, n_samples=1),
    "cores": partial(build_gradient_job, n_wires=14, n_layers=6, n_samples=256),
    "too wide": build_oversized_job,
}


def get_peak_memory_mib():
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "darwin":
        return max_rss / 2**20  # macOS reports bytes.
    return max_rss / 2**10  # Linux reports KiB.


def print_job_measurement(job_name):
    """Run a job in this process, and print its time, memory and result digest as JSON."""
    job = JOB_BUILDERS[job_name]()
    initial_mib = get_peak_memory_mib()
    result, seconds = time_call(job)
    digest = sha256(result.tobytes()).hexdigest()
    print(json.dumps({"s": seconds, "MiB": get_peak_memory_mib() - initial_mib, "digest": digest}))


def measure_in_subprocess(job_name, **variables):
    """Run `job_name` in a new process, with `variables` added to its environment.

    Returns:
        The fields of `print_job_measurement`, and whether the process reported a compilation.
    """
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = subprocess.run(
        [sys.executable, __file__, job_name], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout) | {"has_compiled": "compiling" in process.stderr}


def measure_without_writable_cache(directory):
    """Run the small job on a copy of the package in `directory`, where no cache can be written.

    A file occupies the path of each cache directory. Unlike permissions, that also blocks root.
    """
    package_directory = Path(find_spec("pennylane_symreg").origin).parent
    package_copy = directory / "site" / package_directory.name
    shutil.copytree(package_directory, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    for init_path in package_copy.rglob("__init__.py"):
        init_path.with_name("__pycache__").touch()
    cache_path = directory / ".cache"
    cache_path.touch()
    return measure_in_subprocess(
        "small",
        PYTHONPATH=package_copy.parent,
        HOME=directory,
        XDG_CACHE_HOME=cache_path,
        NUMBA_CACHE_DIR=cache_path,
    )


def run_checks(directory):
    """Yield the label, the measured value and the limit of each check. `directory` is scratch."""
    measure = partial(measure_in_subprocess, NUMBA_CACHE_DIR=directory / "cache")

    cold = measure("small")
    warm = measure("small")
    assert cold["has_compiled"]
    assert not warm["has_compiled"]
    yield "First gradient on a machine, with compiling", f"{cold['s']:.1f} s", "20 s"
    yield "First gradient of a later process, after `import pennylane`", f"{warm['s']:.2f} s", "1 s"

    read_only = measure_without_writable_cache(directory)
    assert read_only["has_compiled"]
    assert read_only["digest"] == cold["digest"]
    yield "First gradient with no writable cache", f"{read_only['s']:.1f} s", "20 s"

    for job_name, label, limit in (
        ("rows", "Memory for a gradient of 60,000 rows on 8 wires", "1 GiB"),
        ("gates", "Memory for a gradient of 2,016 gates on 16 wires", "1 GiB"),
        ("too wide", "Memory to refuse 40 wires", ""),
    ):
        yield label, f"{measure(job_name)['MiB']:.0f} MiB", limit

    n_cores = os.cpu_count()
    serial = measure("cores", OMP_NUM_THREADS=1, OPENBLAS_NUM_THREADS=1)
    parallel = measure("cores", OMP_NUM_THREADS=n_cores, OPENBLAS_NUM_THREADS=n_cores)
    assert serial["digest"] == parallel["digest"]
    startup_seconds = warm["s"]
    speed_up = (serial["s"] - startup_seconds) / (parallel["s"] - startup_seconds)
    label = f"Speed-up on {n_cores} cores, with identical bits (256 rows on 14 wires)"
    yield label, f"{speed_up:.2f}", ""


def main():
    print("| Check | Measured | Limit |\n|---|---:|---:|")
    with tempfile.TemporaryDirectory() as directory:
        for label, value, limit in run_checks(Path(directory)):
            print(f"| {label} | {value} | {limit} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print_job_measurement(sys.argv[1])
    else:
        main()
