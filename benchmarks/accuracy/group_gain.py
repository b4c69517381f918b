"""Measure the accuracy that a feature group gains with 40 labels, against control methods.

    python benchmarks/accuracy/group_gain.py [--tuning] [SECTION ...]

The sections are `ways`, `controls`, `discovery`, `qnode`, `qcnn` and `time`. For one seed, all
methods share their samples and initial weights. Hyperparameters are chosen on 12 tuning seeds,
which use no test sample. The tables come from 24 other seeds, or with `--tuning` from those 12.
"""

import runpy
import sys
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pennylane as qp
from group_tasks import (
    ALL_TASKS,
    TEST_SEEDS,
    TRUE_GROUP_TASKS,
    TUNING_SEEDS,
    build_image_task,
    load_task,
)
from reporting import format_paired_difference, select_sections
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table
from pennylane_symreg.errors import SymmetryWarning
from pennylane_symreg.selection import unrelated_group

MAX_SVM_COPIES = 64  # The limit on the augmented copies of one sample.
TIMING_MODULE_PATH = Path(__file__).resolve().parents[1] / "speed" / "timing.py"


def build_qnn(task, seed, **params):
    options = task.model_options | params
    return sr.QNNClassifier(6, random_state=seed, progress=False, **options)


def fit_qnn(task, split, seed, **params):
    model = build_qnn(task, seed, **params)
    with warnings.catch_warnings(action="ignore", category=SymmetryWarning):
        return model.fit(split.X_train, split.y_train, X_unlabeled=split.X_unlabeled)


def fit_with_group(task, split, seed, **params):
    return fit_qnn(task, split, seed, symmetry=task.group, **params)


def fit_with_longer_augmentation(task, split, seed):
    # Train four times as long, and then average over the group at prediction.
    model = fit_with_group(task, split, seed, enforce="augment", steps=1200)
    model.set_params(enforce="twirl", warm_start=True, steps=0)
    return model.fit(split.X_train, split.y_train)


def fit_with_unrelated_group(task, split, seed):
    return fit_qnn(task, split, seed, symmetry=unrelated_group(task.build_action(), seed=seed))


class AugmentedSVM:
    """An RBF support vector machine, fitted on the group's copies of each training sample."""

    def __init__(self, task, split, seed, C):
        action = task.build_action()
        elements = action.sample_elements(
            len(split.X_train), MAX_SVM_COPIES, np.random.default_rng(seed)
        )
        n_copies = elements.shape[1]
        X = action.apply_elements(split.X_train.repeat(n_copies, axis=0), elements.ravel())

        negative_label, positive_label = np.unique(split.y_train)
        is_positive = split.y_train == positive_label
        preserves_label = action.characters[elements] > 0
        is_copy_positive = is_positive[:, None] == preserves_label
        y = np.where(is_copy_positive, positive_label, negative_label).ravel()
        self._svm = SVC(C=C).fit(X.reshape(len(X), -1), y)

    def predict(self, X):
        return self._svm.predict(X.reshape(len(X), -1))


# Each method maps `(task, split, seed)` to a fitted model.
CONTROL_METHODS = {
    "longer augmentation": fit_with_longer_augmentation,
    "Eq. 13, true S": partial(fit_with_group, enforce="unitary"),
    "spectral default": fit_qnn,
    "weight decay": partial(fit_qnn, strength=0),
    "unrelated twirl": fit_with_unrelated_group,
    "augmented SVM": AugmentedSVM,
}
METHODS = {
    "none": partial(fit_qnn, strength=0),
    "twirl": fit_with_group,
    "outputs": partial(fit_with_group, enforce="outputs"),
    "augment": partial(fit_with_group, enforce="augment"),
    "discover": partial(fit_qnn, symmetry="discover"),
    **CONTROL_METHODS,
}
# The hyperparameters that are compared on the tuning seeds.
TUNING_GRIDS = {
    "Eq. 13, true S": [{"strength": value} for value in (0.02, 0.1, 0.5)],
    "weight decay": [{"weight_decay": value} for value in (0.0003, 0.002, 0.01)],
    "augmented SVM": [{"C": value} for value in (1, 10, 100)],
}


def compute_accuracy(split, predictions):
    return 100 * balanced_accuracy_score(split.y_eval, predictions)


def score_over_seeds(task, fit_model, seeds, **params):
    scores = []
    for seed in seeds:
        split = task.draw_split(seed)
        model = fit_model(task, split, seed, **params)
        scores.append(compute_accuracy(split, model.predict(split.X_eval)))
    return np.array(scores)


@cache
def score_method(task_name, method_name, seeds):
    """Tune a method if it has a grid, and return its balanced accuracy in percent for each seed.

    Args:
        task_name: A key of `ALL_TASKS`.
        method_name: A key of `METHODS`.
        seeds: The seeds to score. Tuning always uses `TUNING_SEEDS`.
    """
    score = partial(score_over_seeds, load_task(task_name), METHODS[method_name])
    if method_name not in TUNING_GRIDS:
        return score(seeds)
    grid = TUNING_GRIDS[method_name]
    best_params = max(grid, key=lambda params: score(TUNING_SEEDS, **params).mean())
    return score(seeds, **best_params)


def format_gains(task_name, method_names, seeds):
    baseline_scores = score_method(task_name, "none", seeds)
    return {
        name: format_paired_difference(score_method(task_name, name, seeds), baseline_scores)
        for name in method_names
    }


def format_summary(scores):
    return f"{sr.stats.summarize(scores):.1f}"


def compare_enforcement_modes(seeds):
    for task_name in TRUE_GROUP_TASKS:
        task = load_task(task_name)
        untrained_model = fit_with_group(task, task.draw_split(seeds[0]), seed=0, steps=0)
        yield {
            "task": task_name,
            "movement": f"{untrained_model.movement_:.2f}",
            "none": format_summary(score_method(task_name, "none", seeds)),
            **format_gains(task_name, ["twirl", "outputs", "augment"], seeds),
            "twirl over augment": format_paired_difference(
                score_method(task_name, "twirl", seeds), score_method(task_name, "augment", seeds)
            ),
        }


def compare_controls(seeds):
    for task_name in TRUE_GROUP_TASKS:
        method_names = list(CONTROL_METHODS)
        if task_name == "tic-tac-toe as images":
            # The boards' nine angles are reduced to six wires, on which no S represents a rotation.
            method_names.remove("Eq. 13, true S")
        yield {"task": task_name, **format_gains(task_name, method_names, seeds)}


def compare_discovered_groups(seeds):
    for task_name in ALL_TASKS:
        row = {"task": task_name, **format_gains(task_name, ["twirl", "discover"], seeds)}
        if task_name in TRUE_GROUP_TASKS:
            baseline_accuracy = score_method(task_name, "none", seeds).mean()
            twirl_gain = score_method(task_name, "twirl", seeds).mean() - baseline_accuracy
            discovery_gain = score_method(task_name, "discover", seeds).mean() - baseline_accuracy
            row["share of the gain"] = f"{discovery_gain / twirl_gain:.0%}"
        yield row


@qp.qnode(qp.device("symreg.qubit", wires=6))
def circuit(x, weights):
    qp.AmplitudeEmbedding(x.reshape(*x.shape[:-2], 64), range(6), normalize=True)
    qp.StronglyEntanglingLayers(weights, range(6))
    return qp.expval(qp.Z(0))


def score_qnode(task, seed, *, use_penalty):
    """Train `circuit` as PennyLane's tutorials do, and return its accuracy.

    Training is 150 steps of Adam on the mean squared error.

    Args:
        task: A task on 8 by 8 images.
        seed: The seed of the split and of the initial weights.
        use_penalty: Whether to add the output penalty of the rotations and the mirror.
    """
    split = task.draw_split(seed)
    negative_label, positive_label = np.unique(split.y_train)
    signs = np.where(split.y_train == positive_label, 1, -1)
    weights = qp.numpy.array(np.random.default_rng(seed).normal(0, 0.5, (4, 6, 3)))

    def compute_squared_error(weights):
        return qp.math.mean((circuit(split.X_train, weights) - signs) ** 2)

    cost = compute_squared_error
    if use_penalty:
        data = {"x": np.concatenate([split.X_train, split.X_unlabeled])}
        penalty = sr.symmetry_penalty(
            circuit, data, {"weights": weights}, symmetry="rotations+mirror"
        )
        cost = sr.regularize(cost, penalty)
    optimizer = qp.AdamOptimizer(0.05)
    for _ in range(150):
        weights = optimizer.step(cost, weights)
    predictions = np.where(circuit(split.X_eval, weights) > 0, positive_label, negative_label)
    return compute_accuracy(split, predictions)


def compare_qnode_training(seeds):
    for classes in [(3, 6), (0, 1), (4, 7)]:
        task = build_image_task(sr.datasets.load_mnist, classes)
        baseline_scores = [score_qnode(task, seed, use_penalty=False) for seed in seeds]
        penalty_scores = [score_qnode(task, seed, use_penalty=True) for seed in seeds]
        yield {
            "rotated MNIST": classes,
            "none": format_summary(baseline_scores),
            "outputs": format_paired_difference(penalty_scores, baseline_scores),
        }


def score_qcnn(task, seed, **params):
    split = task.draw_split(seed, n_labeled=1000)
    model = sr.QCNNClassifier("hkp8", progress=False, random_state=seed, **params)
    model.fit(split.X_train, split.y_train)
    return compute_accuracy(split, model.predict(split.X_eval))


def compare_qcnn_training(seeds):
    for classes in [(3, 6), (2, 5), (4, 9)]:
        task = build_image_task(sr.datasets.load_mnist, classes, size=16)
        baseline_scores = [score_qcnn(task, seed) for seed in seeds]
        row = {"rotated MNIST": classes, "none": format_summary(baseline_scores)}
        for enforce in ("twirl", "augment"):
            scores = [
                score_qcnn(task, seed, symmetry=task.group, enforce=enforce) for seed in seeds
            ]
            row[enforce] = format_paired_difference(scores, baseline_scores)
        yield row


def compare_fit_times(seeds):
    # A script can import only from its own directory, so the timing module is loaded by its path.
    time_functions = runpy.run_path(TIMING_MODULE_PATH)["time_functions"]
    for task_name in TRUE_GROUP_TASKS:
        task = load_task(task_name)
        split = task.draw_split(seeds[0])
        models = {
            "baseline": build_qnn(task, seed=0, strength=0),
            "default": build_qnn(task, seed=0),
            "twirl": build_qnn(task, seed=0, symmetry=task.group),
        }
        jobs = {
            name: partial(model.fit, split.X_train, split.y_train) for name, model in models.items()
        }
        baseline, default, twirl = time_functions(jobs, atol=None).values()
        yield {
            "task": task_name,
            "wires": models["twirl"].n_wires_,
            "order": models["twirl"].group_.order,
            "no symmetry, ms": 1000 * baseline.median_seconds,
            "twirl over it": f"{twirl.median_seconds / baseline.median_seconds:.2f}",
            "twirl over the default fit": f"{twirl.median_seconds / default.median_seconds:.2f}",
        }


SECTIONS = {
    "ways": compare_enforcement_modes,
    "controls": compare_controls,
    "discovery": compare_discovered_groups,
    "qnode": compare_qnode_training,
    "qcnn": compare_qcnn_training,
    "time": compare_fit_times,
}


def main(arguments):
    seeds = TEST_SEEDS
    if "--tuning" in arguments:
        seeds = TUNING_SEEDS
    section_names = [argument for argument in arguments if argument != "--tuning"]
    for name, compute_rows in select_sections(SECTIONS, section_names).items():
        print(f"\n{name}\n\n{Table(compute_rows(seeds), digits=1)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
