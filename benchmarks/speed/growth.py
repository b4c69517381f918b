"""Time the features that no other benchmark covers, at a typical size and at ten times that size.

    OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/speed/growth.py

The images are random, since only their number matters. Memory is the peak that Python allocates.
Each `build_*_job` function does the set-up for a size, and returns the call to time.
"""

import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pennylane as qp
from sklearn.base import clone
from sklearn.datasets import load_digits
from timing import time_call

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

COMMON_OPTIONS = {"progress": False, "random_state": 0}


class Workload(NamedTuple):
    """One row of the table."""

    label: str
    build_job: Callable[[int], Callable[[], object]]
    size: int
    unit: str = "rows"
    trace_memory: bool = False  # `tracemalloc` slows most jobs too much.


def make_images(n_samples):
    rng = np.random.default_rng(0)
    X = rng.integers(256, size=(n_samples, 28, 28), dtype=np.uint8)
    y = np.arange(n_samples) % 2
    return X, y


def build_amplitude_qnn(**options):
    return sr.QNNClassifier(6, encoding="amplitude", **options, **COMMON_OPTIONS)


def build_tabular_fit_job(n_samples):
    X, y = sr.datasets.make_shifted_majority(n_samples, n_features=30)
    return lambda: sr.QNNClassifier(**COMMON_OPTIONS).fit(X, y)


def build_image_fit_job(n_samples):
    X, y = make_images(n_samples)
    return lambda: sr.QCNNClassifier(**COMMON_OPTIONS).fit(X, y)


def build_predict_job(n_samples, **options):
    X, y = make_images(n_samples)
    model = sr.QCNNClassifier(steps=1, **options, **COMMON_OPTIONS).fit(X[:10], y[:10])
    return lambda: model.predict(X)


def build_qnode_predict_job(n_samples):
    X, y = make_images(n_samples)
    model = sr.QCNNClassifier(steps=1, **COMMON_OPTIONS).fit(X[:10], y[:10])
    qnode = model.to_qnode("default.qubit")
    return lambda: qnode(model.prepare(X), model.weights_)


def build_search_job(n_samples):
    X, y = make_images(n_samples)
    return lambda: sr.QCNNSearch(n_iterations=1, refit_steps=0, **COMMON_OPTIONS).fit(X, y)


def build_strength_study_job(n_samples):
    X, y = sr.datasets.make_xy_chain(n_samples)
    return lambda: sr.choose_strength(sr.QNNClassifier(preset="paper"), X, y, progress=False)


def build_save_and_load_job(n_steps):
    X, y = sr.datasets.make_xy_chain()
    model = sr.QNNClassifier(steps=n_steps, **COMMON_OPTIONS).fit(X, y)

    def save_and_load():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model.npz")
            model.save(path)
            sr.load(path)

    return save_and_load


def build_plan_job(n_steps):
    X, y = sr.datasets.make_xy_chain()
    device = qp.device("default.qubit")
    model = sr.QNNClassifier(steps=n_steps, device=device, shots=100, **COMMON_OPTIONS)
    return lambda: sr.plan(model.fit, X, y)


def build_sampling_job(n_images):
    X, _ = make_images(10)
    model = sr.PatchQGAN(steps=1, **COMMON_OPTIONS).fit(X[:, :8, :8])
    return lambda: model.sample(n_images)


def build_multiclass_fit_job(n_classes):
    X, _ = make_images(6000)
    return lambda: sr.QCNNClassifier(**COMMON_OPTIONS).fit(X, np.arange(len(X)) % n_classes)


def build_wide_fit_job(n_wires):
    X, y = sr.datasets.make_shifted_majority(100, n_features=n_wires)
    return lambda: sr.QNNClassifier(
        2, n_wires=n_wires, strength=0, steps=5, batch_size=8, **COMMON_OPTIONS
    ).fit(X, y)


def build_8x8_fit_job(model, n_samples):
    X, y = make_images(n_samples)
    return lambda: clone(model).fit(X[:, :8, :8], y)


def build_qnn_fit_job(n_samples, **options):
    return build_8x8_fit_job(build_amplitude_qnn(**options), n_samples)


def build_partial_fit_job(n_samples):
    model = build_amplitude_qnn()
    X, y = make_images(n_samples)
    return lambda: clone(model).partial_fit(X[:, :8, :8], y, classes=[0, 1])


def build_discovery_job(n_samples):
    digits = np.tile(load_digits().images, (6, 1, 1))
    X = sr.datasets.rotate_images(digits[:n_samples])
    y = np.arange(40) % 2
    return lambda: build_amplitude_qnn(symmetry="discover").fit(X[:40], y, X_unlabeled=X[40:])


def build_state_fit_job(n_samples):
    states, labels = sr.datasets.make_ising_chain(100)
    n_copies = n_samples // 100
    X = np.tile(states + 0j, (n_copies, 1))
    y = np.tile(labels, n_copies)
    return lambda: sr.QCNNClassifier(**COMMON_OPTIONS).fit(X, y)


def build_shots_needed_job(n_samples):
    X, y = make_images(n_samples)
    model = sr.QCNNClassifier(steps=50, **COMMON_OPTIONS).fit(X[:100], y[:100])
    return lambda: model.shots_needed(X)


def build_export_job(depth):
    X, y = sr.datasets.make_xy_chain()
    model = sr.QNNClassifier(depth, steps=1, **COMMON_OPTIONS).fit(X, y)

    def export_model():
        with tempfile.TemporaryDirectory() as directory:
            model.export(Path(directory, "model.py"))
            model.export(Path(directory, "model.qasm"))

    return export_model


WORKLOADS = [
    Workload("`QNNClassifier.fit`, 30 features", build_tabular_fit_job, 1000, trace_memory=True),
    Workload("`QCNNClassifier.fit`, 28x28", build_image_fit_job, 6000, trace_memory=True),
    Workload("`QCNNClassifier.predict`", build_predict_job, 200),
    Workload("The same QNode on `default.qubit`", build_qnode_predict_job, 200),
    Workload("`QCNNSearch.fit`, two rounds", build_search_job, 6000, trace_memory=True),
    Workload("`choose_strength`, the paper's classifier", build_strength_study_job, 100),
    Workload("`save` and `load`", build_save_and_load_job, 300, "steps"),
    Workload("`plan` of a fit with shots", build_plan_job, 30, "steps"),
    Workload("`PatchQGAN.sample`", build_sampling_job, 1000, "images", trace_memory=True),
    Workload(
        "`QCNNClassifier.fit`, 6,000 images",
        build_multiclass_fit_job,
        10,
        "classes",
        trace_memory=True,
    ),
    Workload(
        "`QNNClassifier.fit`, 5 steps of 8 rows", build_wide_fit_job, 2, "wires", trace_memory=True
    ),
    Workload(
        "`QCNNRegressor.fit`", partial(build_8x8_fit_job, sr.QCNNRegressor(**COMMON_OPTIONS)), 1000
    ),
    Workload("A fit on quantum states", build_state_fit_job, 1000),
    Workload("A twirled fit", partial(build_qnn_fit_job, symmetry="shifts"), 1000),
    Workload(
        "A fit with the output penalty",
        partial(build_qnn_fit_job, symmetry="flips", enforce="outputs"),
        1000,
    ),
    Workload("A fit with discovery", build_discovery_job, 1000),
    Workload(
        "A twirled `predict`, 28x28", partial(build_predict_job, symmetry="rotations+mirror"), 1000
    ),
    Workload("A fit with `early_stopping`", partial(build_qnn_fit_job, early_stopping=True), 1000),
    Workload("A fit with `target_shots`", partial(build_qnn_fit_job, target_shots=100), 1000),
    Workload("`partial_fit`", build_partial_fit_job, 1000),
    Workload("`shots_needed`", build_shots_needed_job, 1000),
    Workload("`export`, as a script and as OpenQASM", build_export_job, 4, "layers"),
]


def measure_peak_mib(job):
    tracemalloc.start()
    job()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return round(peak_bytes / 2**20)


def measure_workload(workload):
    typical_job = workload.build_job(workload.size)
    large_job = workload.build_job(10 * workload.size)
    typical_job()  # The first call loads the kernels.
    _, typical_seconds = time_call(typical_job)
    _, large_seconds = time_call(large_job)
    row = {
        "Job": workload.label,
        "Size": f"{workload.size:,} {workload.unit}",
        "Seconds": typical_seconds,
        "At 10x": large_seconds,
    }
    if workload.trace_memory:
        row["MiB at 10x"] = measure_peak_mib(large_job)
    return row


if __name__ == "__main__":
    print(Table(measure_workload(workload) for workload in WORKLOADS))
