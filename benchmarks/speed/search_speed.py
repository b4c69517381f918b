"""Time the default search at k = 10 on one and two workers, against lightning.qubit.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/speed/search_speed.py

The data are classes 0 and 1 of Fashion-MNIST. Lightning trains the best circuit, written gate by
gate, on batches of 25. The time of its 200 steps is extrapolated from 20.
"""

from functools import partial

import numpy as np
import pennylane as qp
from timing import time_call, time_functions

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

BATCH_SIZE = 25
N_TIMED_STEPS = 20
N_REPORTED_STEPS = 200


def time_lightning_training(search, X_batch, y_batch):
    """Return the seconds for `N_REPORTED_STEPS` steps of Adam on lightning.qubit.

    Args:
        search: A fitted search, whose exported script defines the QNode.
        X_batch: The images of the one training batch.
        y_batch: Their labels, 0 or 1.
    """
    script = {}
    exec(search.export(), script)
    inputs = script["prepare"](X_batch)
    signs = 2 * y_batch - 1
    expected = search.decision_function(X_batch)
    np.testing.assert_allclose(script["decision_function"](X_batch), expected, atol=1e-9)

    def compute_cross_entropy(weights):
        label_probabilities = (1 + signs * script["circuit"](inputs, weights)) / 2
        return -qp.math.mean(qp.math.log(label_probabilities))

    def train_qnode(n_steps):
        weights = qp.numpy.array(script["weights"])
        optimizer = qp.AdamOptimizer(0.05)
        for _ in range(n_steps):
            weights = optimizer.step(compute_cross_entropy, weights)

    train_qnode(n_steps=1)  # Warm-up.
    _, seconds = time_call(partial(train_qnode, N_TIMED_STEPS))
    return seconds * N_REPORTED_STEPS / N_TIMED_STEPS


def main():
    X, y, _, _ = sr.datasets.load_fashion_mnist(classes=(0, 1))
    serial_search = sr.QCNNSearch(10, n_jobs=1, progress=False, random_state=0)
    parallel_search = sr.QCNNSearch(10, n_jobs=2, progress=False, random_state=0)
    jobs = {
        "search, n_jobs=1": lambda: serial_search.fit(X, y).best_estimator_.weights_,
        "search, n_jobs=2": lambda: parallel_search.fit(X, y).best_estimator_.weights_,
    }
    timings = time_functions(jobs, atol=0, n_rounds=2)
    assert serial_search.history_ == parallel_search.history_
    lightning_seconds = time_lightning_training(serial_search, X[:BATCH_SIZE], y[:BATCH_SIZE])

    rows = [
        {"job": name, "first call (s)": timing.first_seconds, "later (s)": timing.median_seconds}
        for name, timing in timings.items()
    ]
    rows.append(
        {"job": f"{N_REPORTED_STEPS} lightning.qubit steps", "later (s)": lightning_seconds}
    )
    print(Table(rows, digits=2))

    serial, parallel = timings.values()
    speed_up = serial.median_seconds / parallel.median_seconds
    time_ratio = parallel.median_seconds / lightning_seconds
    print(f"\nTwo workers are {speed_up:.2f}x as fast as one (target 1.7x).")
    print(f"They take {time_ratio:.2f} of lightning's time (target: below 1).")


if __name__ == "__main__":
    main()
