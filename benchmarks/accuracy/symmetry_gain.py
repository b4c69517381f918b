"""Measure the accuracy that the unitary penalty gains with 20 labels, against four controls.

    python benchmarks/accuracy/symmetry_gain.py [TASK ...]

Each method's strength is chosen on 8 tuning seeds, which are scored on validation samples. The
table then comes from 40 other seeds, which are scored on test samples. For one seed, all methods
share their samples and initial weights. The image tasks read the directory in SYMREG_DATA, or
download the images.
"""

import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from group_tasks import Split, select_balanced_indices
from sklearn.datasets import load_breast_cancer

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table
from pennylane_symreg.circuits import Ansatz, Circuit, Encoding, Gate
from pennylane_symreg.datasets import load_fashion_mnist, load_mnist
from pennylane_symreg.errors import SymmetryWarning
from pennylane_symreg.selection.controls import unrelated_symmetry
from pennylane_symreg.symmetry import pauli_symmetry, permutation_symmetry

N_LABELED = 20
MAX_UNLABELED = 2000
TUNING_SEEDS = range(1000, 1008)
TEST_SEEDS = range(40)
METHODS = ("discovered", "stated", "weight decay", "pull to identity", "unrelated S")


class Task(NamedTuple):
    """A data set, with the models, the symmetries and the strengths to try on it."""

    draw_split: Callable[[int], Split]
    model_builders: dict[str, Callable]
    stated_symmetries: list  # What a user would state, whether or not discovery accepts it.
    strengths: tuple[float, ...] = (0.02, 0.1, 0.5)


def build_image_circuit(ansatz):
    """Encode an 8 by 8 image as amplitudes, apply `ansatz`, and read out the three row wires.

    The mirror IIIXXX acts on the other three wires.
    """
    return Circuit(Encoding("amplitude", 6), ansatz, (0, 1, 2))


class ImageClassifier(sr.QNNClassifier):
    """The default ansatz, with the readout of `build_image_circuit`."""

    def _describe_circuit(self, X, target_encoder, takes_states):
        default_circuit = super()._describe_circuit(X, target_encoder, takes_states)
        return build_image_circuit(default_circuit.ansatz)


class MirrorClassifier(sr.QNNClassifier):
    """An ansatz whose entanglers are trainable, and commute with the mirror.

    RY on wires 3 to 5 does not commute with it.
    """

    def _describe_circuit(self, X, target_encoder, takes_states):
        neighbor_pairs = [*pairwise((0, 1, 2)), *pairwise((3, 4, 5))]
        layer = [(name, (wire,)) for name in ("RX", "RY") for wire in range(6)]
        layer += [("IsingZZ", wires) for wires in neighbor_pairs]
        layer += [("IsingXX", (wire, wire + 3)) for wire in range(3)]
        gates = [Gate(name, wires, index) for index, (name, wires) in enumerate(layer * self.depth)]
        return build_image_circuit(Ansatz(tuple(gates), 6))


def draw_majority_split(seed):
    X, y = sr.datasets.make_shifted_majority(3020, seed=seed)
    eval_start = N_LABELED + 1000
    return Split(
        X_train=X[:N_LABELED],
        y_train=y[:N_LABELED],
        X_unlabeled=X[N_LABELED:eval_start],
        X_eval=X[eval_start:],
        y_eval=y[eval_start:],
    )


def draw_split_from_pool(dataset, seed, n_validation):
    """Draw 10 labelled samples per class, and unlabelled ones, from a training pool.

    Args:
        dataset: The pool's samples and labels, and then the test set's.
        seed: The seed of the shuffle.
        n_validation: How many samples of the pool replace the test set for a tuning seed.
    """
    X, y, X_eval, y_eval = dataset
    shuffled_indices = np.random.default_rng(seed).permutation(len(X))
    train_indices, remaining_indices = select_balanced_indices(shuffled_indices, y, N_LABELED)
    if seed in TUNING_SEEDS:
        validation_indices = remaining_indices[-n_validation:]
        X_eval = X[validation_indices]
        y_eval = y[validation_indices]
    X_unlabeled = X[remaining_indices[:MAX_UNLABELED]]
    return Split(X[train_indices], y[train_indices], X_unlabeled, X_eval, y_eval)


def downsample_images(images):
    """Pad 28 by 28 images to 32 by 32, average blocks of 4 by 4, and flatten the result."""
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2)])
    return padded.reshape(-1, 8, 4, 8, 4).mean(axis=(2, 4)).reshape(-1, 64)


@cache
def load_downsampled_images(load_dataset, classes):
    X_train, y_train, X_test, y_test = load_dataset(classes=classes)
    return downsample_images(X_train), y_train, downsample_images(X_test), y_test


def draw_image_split(load_dataset, classes, seed):
    dataset = load_downsampled_images(load_dataset, classes)
    return draw_split_from_pool(dataset, seed, n_validation=2000)


def draw_breast_cancer_split(seed):
    """Draw the mean and worst radius, perimeter and area, as quantiles of the pool in [0, pi]."""
    features, y = load_breast_cancer(return_X_y=True)
    sizes = features[:, [0, 2, 3, 20, 22, 23]]
    is_test = np.arange(len(sizes)) % 3 == 0
    quantiles = (sizes[:, None] > sizes[~is_test]).mean(axis=1)
    X = np.pi * quantiles
    dataset = (X[~is_test], y[~is_test], X[is_test], y[is_test])
    return draw_split_from_pool(dataset, seed, n_validation=200)


def build_permutation_generators(n_wires):
    """Return a swap and a cyclic shift, which generate all permutations of the wires."""
    swap = [1, 0, *range(2, n_wires)]
    cyclic_shift = [*range(1, n_wires), 0]
    return [permutation_symmetry(swap), permutation_symmetry(cyclic_shift)]


def build_image_task(load_dataset, classes):
    return Task(
        draw_split=partial(draw_image_split, load_dataset, classes),
        model_builders={
            "CZ chain": partial(ImageClassifier, 4, n_wires=6, encoding="amplitude"),
            "mirror ansatz": partial(MirrorClassifier, 3),
        },
        stated_symmetries=[pauli_symmetry("IIIXXX")],
    )


SIGN_READOUT = {"preset": "paper", "readout": "mean", "loss": "squared_error", "normalize": True}
TASKS = {
    "majority": Task(
        draw_split=draw_majority_split,
        model_builders={
            "default preset": partial(sr.QNNClassifier, 6),
            "sign read-out": partial(sr.QNNClassifier, 6, **SIGN_READOUT),
        },
        stated_symmetries=build_permutation_generators(5),
        strengths=(0.02, 0.1, 0.5, 2.5),
    ),
    "fashion-0-1": build_image_task(load_fashion_mnist, (0, 1)),
    "fashion-2-4": build_image_task(load_fashion_mnist, (2, 4)),
    "mnist-0-8": build_image_task(load_mnist, (0, 8)),
    "breast-cancer": Task(
        draw_split=draw_breast_cancer_split,
        model_builders={"CZ on all pairs": partial(sr.QNNClassifier, 4, topology="all")},
        stated_symmetries=build_permutation_generators(6),
    ),
}


def build_method_params(task, method, strength, seed):
    """Return the estimator parameters that select a regularisation method.

    Args:
        task: The task, which has the stated symmetries.
        method: One of `METHODS`, or `"no penalty"`.
        strength: The method's strength.
        seed: The seed of the unrelated symmetries.
    """
    match method:
        case "no penalty":
            return {"strength": 0}
        case "discovered":
            return {"strength": strength, "symmetry": "discover"}
        case "stated":
            return {"strength": strength, "symmetry": task.stated_symmetries}
        case "weight decay":  # The models have 48 to 60 weights.
            return {"strength": 0, "weight_decay": strength / 50}
        case "pull to identity":
            return {"strength": 0, "identity_pull": strength}
        case "unrelated S":
            symmetries = [
                unrelated_symmetry(symmetry, seed=[seed, index])
                for index, symmetry in enumerate(task.stated_symmetries)
            ]
            return {"strength": strength, "symmetry": symmetries}


def score_method(task, build_model, seeds, method, strength):
    """Return the accuracy in percent for each seed, and the number of fits that had a symmetry.

    Args:
        task: The task to draw splits from.
        build_model: One of the task's model builders.
        seeds: The seeds of the splits and the models.
        method: One of `METHODS`, or `"no penalty"`.
        strength: The method's strength.
    """
    scores = []
    n_symmetric_fits = 0
    for seed in seeds:
        split = task.draw_split(seed)
        params = build_method_params(task, method, strength, seed)
        model = build_model(preprocess=None, progress=False, random_state=seed, **params)
        with warnings.catch_warnings(action="ignore", category=SymmetryWarning):
            model.fit(split.X_train, split.y_train, X_unlabeled=split.X_unlabeled)
        scores.append(100 * model.score(split.X_eval, split.y_eval))
        if model.symmetry_:
            n_symmetric_fits += 1
    return np.array(scores), n_symmetric_fits


def tune_strength(task, build_model, method):
    def compute_validation_accuracy(strength):
        scores, _ = score_method(task, build_model, TUNING_SEEDS, method, strength)
        return scores.mean()

    return max(task.strengths, key=compute_validation_accuracy)


def compare_scores(scores, baseline_scores):
    """Return the paired difference, or `None` if `scores` equals `baseline_scores`."""
    if np.array_equal(scores, baseline_scores):
        return None
    return sr.stats.compare_paired(scores, baseline_scores)


def compare_methods(task, build_model):
    baseline_scores, _ = score_method(task, build_model, TEST_SEEDS, "no penalty", strength=0)
    scores_by_method = {"no penalty": baseline_scores}
    rows = {"no penalty": {"method": "no penalty"}}
    for method in METHODS:
        strength = tune_strength(task, build_model, method)
        scores, n_symmetric_fits = score_method(task, build_model, TEST_SEEDS, method, strength)
        label = method
        if method == "discovered":
            label += f" (in {n_symmetric_fits} draws)"
        scores_by_method[method] = scores
        rows[method] = {"method": label, "strength": str(strength)}

    for method, scores in scores_by_method.items():
        rows[method] |= {
            "accuracy, %": sr.stats.summarize(scores),
            "over no penalty": compare_scores(scores, baseline_scores),
            "discovered over it": compare_scores(scores_by_method["discovered"], scores),
        }
    return Table(rows.values(), digits=1)


def main(task_names):
    if not task_names:
        task_names = list(TASKS)
    for task_name in task_names:
        task = TASKS[task_name]
        for model_name, build_model in task.model_builders.items():
            table = compare_methods(task, build_model)
            print(f"\n{task_name}, {model_name}\n\n{table}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
