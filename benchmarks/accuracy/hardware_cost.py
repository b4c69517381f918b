"""Measure the cost of a fit on a fake IBM backend, and the gain from training for few shots.

    python benchmarks/accuracy/hardware_cost.py [jobs] [shots]

Jobs are counted at IBM's runtime, and the QPU time is IBM's estimate for them.
"""

import sys
import warnings
from contextlib import nullcontext
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pennylane as qp
from qiskit_ibm_runtime import EstimatorV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from reporting import print_captioned_tables
from sklearn.datasets import load_iris

import pennylane_symreg as sr
from pennylane_symreg.hardware import submission
from pennylane_symreg.stats import summarize

QPU_SECONDS_PER_JOB = 2
QPU_SECONDS_PER_SHOT = 0.00035


def measure_job_counts():
    X, y = load_iris(return_X_y=True)
    X = X[50:]  # The last two of the three classes.
    y = y[50:]
    route_contexts = {
        "the plugin alone": patch.object(submission, "needs_dispatcher", lambda *_: False),
        "this package": nullcontext(),
    }
    for route_name, route_context in route_contexts.items():
        model = sr.QNNClassifier(2, n_wires=2, random_state=0, progress=False).fit(X, y)
        device = qp.device("qiskit.remote", wires=2, backend=FakeManilaV2())
        model.set_params(device=device, shots=1000, warm_start=True, steps=2, batch_size=10)
        with (
            route_context,
            patch.object(EstimatorV2, "run", autospec=True, side_effect=EstimatorV2.run) as run_spy,
            warnings.catch_warnings(action="ignore"),
            sr.budget(circuits=10**6) as usage,
        ):
            start = perf_counter()
            model.fit(X, y)
            wall_seconds = perf_counter() - start
        qpu_seconds = QPU_SECONDS_PER_JOB * run_spy.call_count + QPU_SECONDS_PER_SHOT * usage.shots
        yield {
            "route": route_name,
            "circuits": usage.circuits,
            "jobs": run_spy.call_count,
            "estimated QPU seconds": qpu_seconds,
            "wall seconds": wall_seconds,
            "last loss": f"{model.history_['loss'][-1]:.2f}",
        }


def measure_few_shot_accuracy():
    X_train, y_train, X_test, y_test = sr.datasets.load_fashion_mnist(classes=(0, 1))
    for target_shots in (None, 100):
        exact_scores = []
        sampled_scores = []
        shot_counts = []
        for seed in range(5):
            model = sr.QCNNClassifier(target_shots=target_shots, random_state=seed)
            model.fit(X_train, y_train)
            exact_scores.append(100 * model.score(X_test, y_test))
            shot_counts.append(model.shots_needed(X_train))
            model.set_params(shots=100)
            sampled_scores.append(100 * model.score(X_test, y_test))
        yield {
            "target_shots": str(target_shots),
            "exact": summarize(exact_scores),
            "100 shots": summarize(sampled_scores),
            "shots needed": int(np.median(shot_counts)),
        }


SECTIONS = {
    "jobs": (
        measure_job_counts,
        "Two steps on batches of 10 at 1,000 shots, from the same fitted model.",
    ),
    "shots": (
        measure_few_shot_accuracy,
        "Test accuracy of `QCNNClassifier()` on Fashion-MNIST 0 v 1, over 5 seeds.",
    ),
}

if __name__ == "__main__":
    print_captioned_tables(SECTIONS, sys.argv[1:])
