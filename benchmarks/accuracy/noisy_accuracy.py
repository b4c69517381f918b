"""Score models under the noise of a fake IBM backend, after routing. No physical device is used.

    python benchmarks/accuracy/noisy_accuracy.py [qnn] [qcnn] [search] [default] [controls]
        [longer] [classical] [fidelity] [twirl] [time]

`score_on_backend` takes any fitted model or search. Each seed sets the model's `random_state`, the
routing, the shots and the draw of test images. The presets were chosen without those images.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from noisy_device import NoisyDevice
from qiskit_ibm_runtime.fake_provider import FakeSherbrooke, FakeTorino
from reporting import format_paired_difference, print_captioned_tables
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import pennylane_symreg as sr
from pennylane_symreg.estimators.calibration import stack_calibrations
from pennylane_symreg.stats import summarize
from pennylane_symreg.training.circuits import BuiltinTrainable
from pennylane_symreg.training.models import Model, SimulatorModel

SHOTS = 1000
SEEDS = range(5)
N_CALIBRATION_SAMPLES = 100
N_TEST_SAMPLES = 2000
TASKS = {
    "Fashion 0 v 1": partial(sr.datasets.load_fashion_mnist, classes=(0, 1)),
    "MNIST 3 v 5": partial(sr.datasets.load_mnist, classes=(3, 5)),
    "MNIST, 10 classes": sr.datasets.load_mnist,
}
BACKENDS = {"Torino": FakeTorino, "Sherbrooke": FakeSherbrooke}
# The backend and the noise scale of each condition.
CONDITIONS = {
    "Torino": ("Torino", 1),
    "Torino, triple noise": ("Torino", 3),
    "Sherbrooke": ("Sherbrooke", 1),
}
TORINO_ONLY = ["Torino"]


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


class NoisyScore(NamedTuple):
    """Accuracies in percent, and the size of the routed circuit."""

    uncalibrated: float
    calibrated: float
    two_wire_gates: int
    fidelity: float


class UnentangledClassifier(sr.QNNClassifier):
    """The QNN without its two-wire gates."""

    def _describe_circuit(self, *args):
        circuit = super()._describe_circuit(*args)
        gates = tuple(gate for gate in circuit.ansatz.gates if len(gate.wires) == 1)
        return replace(circuit, ansatz=replace(circuit.ansatz, gates=gates))


class FrozenModel(Model):
    """The outputs of `model`, with a gradient of 0."""

    def __init__(self, model):
        self.model = model

    def __call__(self, weights, inputs):
        return self.model(weights, inputs)

    def linearize(self, weights, inputs):
        return self.model(weights, inputs), lambda cotangent: np.zeros_like(weights)


class FrozenTrainable(BuiltinTrainable):
    def create_model(self, execution):
        model = super().create_model(execution)
        if isinstance(model, SimulatorModel):
            return FrozenModel(model)
        return model


class FrozenClassifier(sr.QNNClassifier):
    """The QNN with its initial weights, of which only the head is trained."""

    def _create_trainable(self, circuit, features, enforce):
        return FrozenTrainable(circuit, features)


@cache
def load_task(name):
    return Split(*TASKS[name]())


@cache
def load_backend(name):
    return BACKENDS[name]()


def draw_split(task, seed, test_count):
    """Return all training images of `task`, and up to `test_count` of its test images."""
    indices = np.random.default_rng(seed).permutation(len(task.y_test))[:test_count]
    return task._replace(X_test=task.X_test[indices], y_test=task.y_test[indices])


def score_on_backend(model, split, backend, *, noise_scale=1, seed=0):
    """Score a fitted `model` on the test samples of `split`, before and after `calibrate_head`."""
    model = getattr(model, "best_estimator_", model)
    device = NoisyDevice(backend, model.n_wires_, noise_scale=noise_scale, seed=seed)
    cost = sr.plan(model.set_params(device=device.remote, shots=SHOTS).predict, split.X_test[:1])
    model.set_params(device=device)
    decisions = model.decision_function(split.X_test)
    model.calibrate_head(split.X[:N_CALIBRATION_SAMPLES])
    model.set_params(device=None, shots=None)

    # Both scores come from the same shots.
    calibrations = [member.head_calibration_ for member in getattr(model, "estimators_", [model])]
    gain, shift = stack_calibrations(calibrations, model.target_encoder_.n_decisions)
    accuracies = [
        100 * np.mean(model.target_encoder_.predict(values) == split.y_test)
        for values in (decisions, gain * decisions + shift)
    ]
    return NoisyScore(*accuracies, cost.two_wire_gates, cost.estimated_fidelity)


def measure_models(builders, conditions, test_count, task_names):
    """Yield a row for each model in `builders` and each of `conditions`, with a column per task."""
    for model_name, build_model in builders.items():
        accuracies = defaultdict(lambda: defaultdict(list))
        gate_counts = defaultdict(list)
        for task_name in task_names:
            for seed in SEEDS:
                split = draw_split(load_task(task_name), seed, test_count)
                model = build_model(random_state=seed, progress=False).fit(split.X, split.y)
                accuracies["exact"][task_name].append(100 * model.score(split.X_test, split.y_test))
                for condition in conditions:
                    backend_name, noise_scale = CONDITIONS[condition]
                    backend = load_backend(backend_name)
                    score = score_on_backend(
                        model, split, backend, noise_scale=noise_scale, seed=seed
                    )
                    accuracies[condition][task_name].append(score.uncalibrated)
                    accuracies[f"{condition}, calibrated"][task_name].append(score.calibrated)
                    gate_counts[condition].append(score.two_wire_gates)
        for condition, task_scores in accuracies.items():
            row = {"model": model_name, "condition": condition, "two-qubit gates": ""}
            if condition in gate_counts:
                counts = gate_counts[condition]
                row["two-qubit gates"] = f"{min(counts)} to {max(counts)}"
            yield row | {name: f"{summarize(scores):.2f}" for name, scores in task_scores.items()}


def measure_classical_controls():
    """Fit each control once, since it is deterministic, and score it on each seed's test images."""
    rows = defaultdict(dict)
    for task_name in TASKS:
        task = load_task(task_name)
        prepare = sr.QNNClassifier(preset="hardware", steps=0).fit(task.X, task.y).prepare
        controls = {
            "logistic regression, same components": (LogisticRegression(max_iter=2000), prepare),
            "logistic regression, pixels": (LogisticRegression(max_iter=2000), flatten_pixels),
            "RBF SVM, same components": (SVC(), prepare),
        }
        for name, (model, transform) in controls.items():
            model.fit(transform(task.X), task.y)
            splits = [draw_split(task, seed, N_TEST_SAMPLES) for seed in SEEDS]
            scores = [100 * model.score(transform(split.X_test), split.y_test) for split in splits]
            rows[name][task_name] = f"{summarize(scores):.2f}"
    for name, row in rows.items():
        yield {"model": name} | row


def flatten_pixels(images):
    return images.reshape(len(images), -1) / images.max()


def list_fidelity_models():
    """Return models from a few to hundreds of routed gates, by name."""
    qnn = partial(sr.QNNClassifier, preset="hardware", n_wires=6, steps=600)
    qcnn = partial(sr.QCNNClassifier, steps=600)
    builders = {f"line QNN, depth {depth}": partial(qnn, depth) for depth in (2, 8, 24, 48, 96)}
    builders |= {
        f"all-pairs QNN, depth {depth}": partial(qnn, depth, topology="all") for depth in (2, 8)
    }
    for encoding, widths in {"dense_angle": (6, 8), "amplitude": (5, 6, 7, 8)}.items():
        for n_wires in widths:
            name = f"QCNN, {encoding}, {n_wires} wires"
            builders[name] = partial(qcnn, encoding=encoding, n_wires=n_wires)
    return builders


def measure_fidelity_ranking():
    """Yield each circuit's estimate and accuracy, and then their rank correlations."""
    for task_name in ("MNIST 3 v 5", "MNIST, 10 classes"):
        split = draw_split(load_task(task_name), seed=0, test_count=300)
        chance = 100 / len(np.unique(split.y))
        rows = []
        for name, build_model in list_fidelity_models().items():
            model = build_model(random_state=0, progress=False).fit(split.X[:5000], split.y[:5000])
            exact = 100 * model.score(split.X_test, split.y_test)
            for backend_name in BACKENDS:
                score = score_on_backend(model, split, load_backend(backend_name))
                rows.append(
                    {
                        "task": task_name,
                        "circuit": name,
                        "backend": backend_name,
                        "two-qubit gates": score.two_wire_gates,
                        "estimated fidelity (%)": 100 * score.fidelity,
                        "exact": exact,
                        "noisy": score.uncalibrated,
                        "calibrated": score.calibrated,
                        "lead over chance kept (%)": 100
                        * (score.uncalibrated - chance)
                        / (exact - chance),
                    }
                )
        yield from rows
        fidelities = [row["estimated fidelity (%)"] for row in rows]
        correlations = {
            column: f"{spearmanr(fidelities, [row[column] for row in rows]).statistic:.2f}"
            for column in ("exact", "noisy", "calibrated", "lead over chance kept (%)")
        }
        labels = {"task": task_name, "circuit": "Spearman's rho with the estimate"}
        yield dict.fromkeys(rows[0], "") | labels | correlations


def measure_twirl_gain():
    """Compare models with and without a twirl. Its eight circuits share each image's shots."""
    task = sr.datasets.load_mnist(classes=(3, 6))
    X_train, y_train, X_test, y_test = task
    task = Split(
        sr.datasets.rotate_images(X_train[:4000], seed=0),
        y_train[:4000],
        sr.datasets.rotate_images(X_test, seed=1),
        y_test,
    )
    build_model = partial(sr.QNNClassifier, preset="hardware", steps=200, progress=False)
    scores = defaultdict(lambda: defaultdict(list))
    for seed in range(10):
        split = draw_split(task, seed, test_count=250)
        rng = np.random.default_rng(seed)
        labelled = np.concatenate(
            [rng.choice(np.flatnonzero(split.y == label), 20, replace=False) for label in (3, 6)]
        )
        for name, options in {"plain": {}, "twirl": {"symmetry": "rotations+mirror"}}.items():
            model = build_model(random_state=seed, **options)
            model.fit(split.X[labelled], split.y[labelled])
            scores["exact"][name].append(100 * model.score(split.X_test, split.y_test))
            score = score_on_backend(model, split, load_backend("Torino"), seed=seed)
            scores["Torino"][name].append(score.uncalibrated)
            scores["Torino, calibrated"][name].append(score.calibrated)
    for condition, arms in scores.items():
        row = {"condition": condition} | {name: summarize(values) for name, values in arms.items()}
        yield row | {"gain": format_paired_difference(arms["twirl"], arms["plain"])}


def measure_fit_times():
    for estimator_class in (sr.QNNClassifier, sr.QCNNClassifier, sr.QCNNSearch):
        row = {"model": estimator_class.__name__}
        for task_name in TASKS:
            task = load_task(task_name)
            model = estimator_class(preset="hardware", random_state=0, progress=False)
            start = perf_counter()
            model.fit(task.X, task.y)
            row[task_name] = perf_counter() - start
        yield row | {"circuit weights": model.weights_.size, "parameters": model.n_parameters_}


def create_section(builders, conditions, test_count=N_TEST_SAMPLES, task_names=tuple(TASKS)):
    caption = f"Accuracy on up to {test_count:,} test images, over {len(SEEDS)} seeds."
    return partial(measure_models, builders, conditions, test_count, task_names), caption


SECTIONS = {
    "qnn": create_section({"QNN": partial(sr.QNNClassifier, preset="hardware")}, CONDITIONS),
    "qcnn": create_section({"QCNN": partial(sr.QCNNClassifier, preset="hardware")}, TORINO_ONLY),
    "search": create_section(
        {"search": partial(sr.QCNNSearch, preset="hardware")}, CONDITIONS, 1000
    ),
    "default": create_section({"default QCNN": sr.QCNNClassifier}, TORINO_ONLY, 200),
    "controls": create_section(
        {
            "no entangling gates": partial(UnentangledClassifier, preset="hardware"),
            "frozen at random": partial(FrozenClassifier, preset="hardware", init="uniform"),
            "frozen near the identity": partial(FrozenClassifier, preset="hardware"),
        },
        TORINO_ONLY,
    ),
    "longer": create_section(
        {"QNN, 10,000 steps": partial(sr.QNNClassifier, preset="hardware", steps=10_000)},
        TORINO_ONLY,
        task_names=["MNIST, 10 classes"],
    ),
    "classical": (measure_classical_controls, "Accuracy on the test images of the QNN."),
    "fidelity": (measure_fidelity_ranking, "One seed, with 5,000 training and 300 test images."),
    "twirl": (measure_twirl_gain, "Rotated MNIST 3 v 6 from 40 labels, over 10 paired seeds."),
    "time": (measure_fit_times, "Seconds for a fit, and the parameters for ten classes."),
}

if __name__ == "__main__":
    print_captioned_tables(SECTIONS, sys.argv[1:])
