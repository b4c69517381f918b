"""Rerank a search's finalists on a fake IBM backend, and test the best model before and after.

    python benchmarks/accuracy/search_for_device.py [SEED ...]

It needs the `qiskit` extra. The backend is a local simulation with the noise and the coupling map
of a retired five-qubit device.
"""

import sys
import warnings

import pennylane as qp
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

DEFAULT_SEEDS = range(5)
SHOTS = 1000
N_VALIDATION = 40
N_TEST = 100


def evaluate_model(model, device, X_test, y_test):
    exact_accuracy = model.set_params(device=None, shots=None).score(X_test, y_test)
    device_accuracy = model.set_params(device=device, shots=SHOTS).score(X_test, y_test)
    return {
        "exact %": 100 * exact_accuracy,
        "device %": 100 * device_accuracy,
        "gates": sr.plan(model.predict, X_test).two_wire_gates,
    }


def run_trial(seed):
    """Return the best model's test accuracy and two-wire gate count, without and with reranking."""
    X, y = load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=N_TEST, stratify=y, random_state=seed)
    X_train, X_val, y_train, y_val = train_test_split(
        X, y, test_size=N_VALIDATION, stratify=y, random_state=seed
    )
    device = qp.device(
        "qiskit.remote",
        wires=4,
        backend=FakeManilaV2(),
        simulator={"seed_simulator": seed},
        seed_transpiler=seed,
    )
    search = sr.QCNNSearch(10, n_wires=4, encoding="angle", progress=False, random_state=seed)
    search.fit(X_train, y_train)
    original_block = search.best_block_
    original_metrics = evaluate_model(search.best_estimator_, device, X_test, y_test)

    search.rerank(X_val, y_val, device=device, shots=SHOTS, n_finalists=2)
    if search.best_block_ == original_block:
        reranked_metrics = original_metrics
    else:
        reranked_metrics = evaluate_model(search.best_estimator_, device, X_test, y_test)

    row = {"Seed": seed}
    row |= {f"Without: {name}": value for name, value in original_metrics.items()}
    row |= {f"With: {name}": value for name, value in reranked_metrics.items()}
    return row


def main(arguments):
    warnings.filterwarnings("ignore", ".*IBMFractionalTranslationPlugin")
    seeds = DEFAULT_SEEDS
    if arguments:
        seeds = [int(argument) for argument in arguments]
    print(Table([run_trial(seed) for seed in seeds], digits=0))


if __name__ == "__main__":
    main(sys.argv[1:])
