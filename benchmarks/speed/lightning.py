"""Time a training step with `device="lightning.qubit"`, against a hand-written QNode there.

taskset -c 0 python benchmarks/speed/lightning.py
"""

import numpy as np
import pennylane as qp
from queuing import queue_gates
from timing import time_functions

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table
from pennylane_symreg.circuits import build_qcnn_circuit

N_STEPS = 3
LEARNING_RATE = 0.2
# (block, n_wires, n_samples)
CASES = (("hkp8", 8, 25), ("hkp1", 4, 2), ("hkp1", 4, 250), ("hkp8", 12, 25))


def build_training_jobs(block, n_wires, n_samples):
    """Return two functions that take the same steps of gradient descent on the cross-entropy.

    Args:
        block: The name of the QCNN's convolution block.
        n_wires: The width of the QCNN.
        n_samples: The number of samples, which form one batch.
    """
    circuit = build_qcnn_circuit(block, n_wires=n_wires)
    ansatz = circuit.ansatz
    rng = np.random.default_rng(0)
    initial_weights = rng.normal(size=ansatz.n_weights)
    X = rng.random((n_samples, 2**n_wires))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    y = np.arange(n_samples) % 2

    @qp.qnode(qp.device("lightning.qubit", wires=n_wires))
    def qnode(x, weights):
        qp.StatePrep(x, range(n_wires))
        queue_gates(ansatz, weights)
        return qp.expval(qp.Z(circuit.readout[0]))

    def compute_cross_entropy(weights):
        label_probabilities = (1 + (2 * y - 1) * qnode(X, weights)) / 2
        return -qp.math.mean(qp.math.log(label_probabilities))

    compute_gradient = qp.grad(compute_cross_entropy)

    def train_qnode():
        weights = qp.numpy.array(initial_weights)
        for _ in range(N_STEPS):
            weights = weights - LEARNING_RATE * compute_gradient(weights)
        return weights

    model = sr.QCNNClassifier(
        block,
        n_wires=n_wires,
        preprocess=None,
        optimizer="gd",
        learning_rate=LEARNING_RATE,
        train_readout=False,
        init=initial_weights,
        steps=N_STEPS,
        batch_size=n_samples,
        device="lightning.qubit",
        progress=False,
    )
    return {"By hand": train_qnode, "Ours": lambda: model.fit(X, y).weights_}


def main():
    table = Table(digits=1)
    for block, n_wires, n_samples in CASES:
        timings = time_functions(build_training_jobs(block, n_wires, n_samples), n_rounds=3)
        row = {"Block, wires, rows": f"{block}, {n_wires}, {n_samples}"}
        for name, timing in timings.items():
            row[f"{name}, first call (ms/step)"] = 1e3 * timing.first_seconds / N_STEPS
            row[f"{name} (ms/step)"] = 1e3 * timing.median_seconds / N_STEPS
        row["Speed-up"] = timings["By hand"].median_seconds / timings["Ours"].median_seconds
        table.append(row)
    print(table)


if __name__ == "__main__":
    main()
