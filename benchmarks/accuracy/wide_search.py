"""Measure the test accuracy of `preset="accurate"` on 8 wires and 16x16 images, against controls.

    python benchmarks/accuracy/wide_search.py [main] [controls] [pairs] [narrow] [time]

The settings were tuned on training images, with seeds from 100 up. This script uses the seeds 0 to
4, and the test images score each model once. A control trains on as many samples as a whole search.
"""

import sys
from functools import cache, partial
from time import perf_counter

import numpy as np
import pennylane as qp
import torch
from joblib import Parallel, delayed
from reporting import format_paired_difference, select_sections
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pennylane_symreg as sr
from pennylane_symreg._core.images import resize_images
from pennylane_symreg._core.table import Table
from pennylane_symreg.datasets import load_fashion_mnist, load_mnist

SEEDS = range(5)
CONTROL_BATCH_SIZE = 128
CONTROL_STEPS = 17_000
MAIN_TASKS = {
    "MNIST 0 v 1": partial(load_mnist, classes=(0, 1)),
    "Fashion 0 v 1": partial(load_fashion_mnist, classes=(0, 1)),
    "MNIST 3 v 5": partial(load_mnist, classes=(3, 5)),
    "MNIST, 10 classes": partial(load_mnist, classes=None),
    "Fashion, 10 classes": partial(load_fashion_mnist, classes=None),
}
# These pairs of classes were not used to tune the settings.
HOLDOUT_TASKS = {
    "MNIST 4 v 9": partial(load_mnist, classes=(4, 9)),
    "Fashion 0 v 6": partial(load_fashion_mnist, classes=(0, 6)),
}
ALL_TASKS = MAIN_TASKS | HOLDOUT_TASKS
WIDE_CIRCUIT_OPTIONS = {"share_weights": False, "n_readout_wires": 4}
SEARCH_CONSTRAINTS = {
    "RZ, SX and CZ": {"gates": [qp.RZ, qp.SX, qp.CZ]},
    "at most 24 two-wire gates": {"max_two_wire_gates": 24},
}


def run_estimator(estimator_class, X_train, y_train, X_test, seed, **params):
    model = estimator_class(random_state=seed, progress=False, **params).fit(X_train, y_train)
    return model.predict(X_test), model.n_parameters_


def run_frozen_circuit(X_train, y_train, X_test, seed):
    # The wide circuit keeps its random weights. Only its head is fitted, to convergence.
    model = sr.QCNNClassifier(steps=0, init="normal", random_state=seed, **WIDE_CIRCUIT_OPTIONS)
    model.fit(X_train, y_train)
    qnode = model.to_qnode("symreg.qubit")
    train_outputs = qnode(model.prepare(X_train), model.weights_)
    test_outputs = qnode(model.prepare(X_test), model.weights_)
    head = make_pipeline(StandardScaler(), LogisticRegression(C=100, max_iter=1000))
    head.fit(train_outputs, y_train)
    return head.predict(test_outputs), model.scale_.size


def build_cnn(n_classes):
    """Build two convolutions and a linear layer, about as large as a searched QCNN."""
    if n_classes > 2:
        n_channels = 3
        n_outputs = n_classes
    else:
        n_channels = 4
        n_outputs = 1
    return torch.nn.Sequential(
        torch.nn.Conv2d(1, n_channels, 3, stride=2),
        torch.nn.LeakyReLU(0.1),
        torch.nn.Conv2d(n_channels, 4, 3, stride=2),
        torch.nn.LeakyReLU(0.1),
        torch.nn.AvgPool2d(2, stride=1),
        torch.nn.Flatten(),
        torch.nn.Linear(16, n_outputs),
    )


def run_cnn(X_train, y_train, X_test, seed):
    classes, class_indices = np.unique(y_train, return_inverse=True)
    torch.manual_seed(seed)
    network = build_cnn(len(classes))

    def compute_logits(images):
        outputs = network(torch.tensor(images[:, None], dtype=torch.float32))
        if len(classes) > 2:
            return outputs
        return torch.cat([0 * outputs, outputs], dim=1)  # The first class has a logit of 0.

    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.LinearLR(
        optimizer, start_factor=1, end_factor=0, total_iters=CONTROL_STEPS
    )
    rng = np.random.default_rng(seed)
    for batch_indices in rng.integers(len(X_train), size=(CONTROL_STEPS, CONTROL_BATCH_SIZE)):
        optimizer.zero_grad()
        logits = compute_logits(X_train[batch_indices])
        targets = torch.tensor(class_indices[batch_indices])
        torch.nn.functional.cross_entropy(logits, targets).backward()
        optimizer.step()
        scheduler.step()
    predictions = classes[compute_logits(X_test).argmax(dim=1)]
    return predictions, sum(parameter.numel() for parameter in network.parameters())


def run_logistic_regression(X_train, y_train, X_test, seed):
    model = LogisticRegression(max_iter=1000).fit(X_train.reshape(-1, 256), y_train)
    return model.predict(X_test.reshape(-1, 256)), model.coef_.size + model.intercept_.size


# Each method maps `(X_train, y_train, X_test, seed)` to its predictions and its parameter count.
CONTROL_METHODS = {
    "random search": partial(run_estimator, sr.QCNNSearch, preset="accurate", method="random"),
    "wide hkp8": partial(
        run_estimator,
        sr.QCNNClassifier,
        steps=CONTROL_STEPS,
        batch_size=CONTROL_BATCH_SIZE,
        learning_rate=0.1,
        **WIDE_CIRCUIT_OPTIONS,
    ),
    "frozen circuit": run_frozen_circuit,
    "classical network": run_cnn,
}
METHODS = {
    "swarm": partial(run_estimator, sr.QCNNSearch, preset="accurate"),
    "QCNNClassifier()": partial(run_estimator, sr.QCNNClassifier),
    "logistic regression": run_logistic_regression,
    **CONTROL_METHODS,
}


def run_trial(task_name, method_name, seed, params):
    X_train, y_train, X_test, y_test = ALL_TASKS[task_name]()
    X_train = resize_images(X_train, (16, 16)) / 255
    X_test = resize_images(X_test, (16, 16)) / 255
    predictions, n_parameters = METHODS[method_name](X_train, y_train, X_test, seed, **params)
    return 100 * np.mean(predictions == y_test), n_parameters


@cache
def score_method(task_name, method_name, constraint_name):
    """Return the test accuracies in percent and the parameter counts, shape `(2, n_seeds)`.

    Args:
        task_name: A key of `ALL_TASKS`.
        method_name: A key of `METHODS`.
        constraint_name: A key of `SEARCH_CONSTRAINTS`, or `None`.
    """
    seeds = SEEDS
    if method_name == "logistic regression":
        seeds = [0]  # It is deterministic.
    params = SEARCH_CONSTRAINTS.get(constraint_name, {})
    trials = (delayed(run_trial)(task_name, method_name, seed, params) for seed in seeds)
    return np.array(Parallel(n_jobs=-1)(trials)).T


def build_row(task_name, method_name, constraint_name=None):
    scores, parameter_counts = score_method(task_name, method_name, constraint_name)
    row = {"task": task_name, "model": method_name, "most parameters": int(parameter_counts.max())}
    if constraint_name is not None:
        row["task"] = constraint_name
    if len(scores) == 1:
        row["%"] = scores[0]
        return row
    row["%"] = f"{sr.stats.summarize(scores):.2f}"
    row["worst"] = scores.min()
    if method_name != "swarm":
        swarm_scores, _ = score_method(task_name, "swarm", constraint_name)
        row["swarm over it"] = format_paired_difference(swarm_scores, scores, digits=2)
    return row


def compare_methods(task_names, method_names):
    for task_name in task_names:
        yield [build_row(task_name, method_name) for method_name in method_names]


def compare_constrained_searches():
    for constraint_name in SEARCH_CONSTRAINTS:
        yield [
            build_row("MNIST 3 v 5", method_name, constraint_name)
            for method_name in ("swarm", "random search")
        ]


def time_searches():
    for task_name in ("MNIST 3 v 5", "MNIST, 10 classes"):
        X, y, _, _ = ALL_TASKS[task_name]()
        for n_jobs in (1, 2):
            start = perf_counter()
            sr.QCNNSearch(preset="accurate", n_jobs=n_jobs, progress=False).fit(X, y)
            yield [{"task": task_name, "n_jobs": n_jobs, "seconds": perf_counter() - start}]


# Each section yields one list of rows per table.
SECTIONS = {
    "main": partial(
        compare_methods, MAIN_TASKS, ("swarm", "QCNNClassifier()", "logistic regression")
    ),
    "controls": partial(compare_methods, MAIN_TASKS, CONTROL_METHODS),
    "pairs": partial(compare_methods, HOLDOUT_TASKS, ("swarm", "logistic regression")),
    "narrow": compare_constrained_searches,
    "time": time_searches,
}


def main(section_names):
    for compute_tables in select_sections(SECTIONS, section_names).values():
        for rows in compute_tables():
            print(Table(rows, digits=2), end="\n\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
