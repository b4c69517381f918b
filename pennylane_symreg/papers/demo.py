"""`symreg demo`: symmetry discovery and a QCNN search, on data that needs no download."""

from collections import Counter, defaultdict
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from .._core.progress import create_progress_bar
from .._core.table import Table
from ..datasets import rotate_images
from ..estimators import QCNNSearch, QNNClassifier
from ..plots import plot_convergence
from ..plots.style import COLORS, create_panels, style_axes
from ..stats import compare_paired, summarize

_N_SYMMETRY_SEEDS = 10
_N_SEARCH_SEEDS = 5
_N_LABELS = 20
_N_ROUNDS = 4

type Accuracies = dict[str, list[float]]
"""The test accuracy in percent for each seed, by model name."""


def run_demo(figure_path: Path, *, progress: bool = True) -> str:
    """Run the demo, save its figure, and return the text to print.

    Args:
        figure_path: The output file. Without a suffix it gets `.png`.
        progress: Whether to show progress bars.
    """
    if not figure_path.suffix:
        figure_path = figure_path.with_suffix(".png")
    # An unusable directory or file format fails here, before any training.
    figure_path.parent.mkdir(parents=True, exist_ok=True)
    Figure().savefig(BytesIO(), format=figure_path.suffix.removeprefix("."))

    figure, grid = create_panels(1, 2, size=(5, 3.8))
    symmetry_section = _run_symmetry_demo(grid[0, 0], progress=progress)
    search_section = _run_search_demo(grid[0, 1], progress=progress)
    figure.savefig(figure_path, dpi=120)
    footer = (
        "Accuracies are mean ± standard deviation. Brackets are 95% intervals of differences.\n"
        f"The figure is in {figure_path}."
    )
    return "\n\n".join([symmetry_section, search_section, footer])


def _run_symmetry_demo(ax: Axes, *, progress: bool) -> str:
    """Classify rotated digits from a few labels, with and without a discovered symmetry.

    The results are drawn on `ax`, and returned as text.
    """
    digits = load_digits()
    is_selected = np.isin(digits.target, (3, 6))
    labels = digits.target[is_selected]
    accuracies: Accuracies = defaultdict(list)
    group_counts = Counter[str]()
    with create_progress_bar(progress, total=_N_SYMMETRY_SEEDS, label="symmetry") as progress_bar:
        for seed in range(_N_SYMMETRY_SEEDS):
            images = rotate_images(digits.images[is_selected], seed=seed)
            X_train, X_test, y_train, y_test = train_test_split(
                images, labels, test_size=100, stratify=labels, random_state=seed
            )
            X, X_unlabeled, y, _ = train_test_split(
                X_train, y_train, train_size=_N_LABELS, stratify=y_train, random_state=seed
            )
            template = QNNClassifier(6, encoding="amplitude", progress=False, random_state=seed)
            models = {
                "no symmetry": clone(template).set_params(strength=0),
                "discovered symmetry": clone(template).set_params(symmetry="discover"),
            }
            for name, model in models.items():
                model.fit(X, y, X_unlabeled=X_unlabeled)
                accuracies[name].append(100 * model.score(X_test, y_test))
            group = models["discovered symmetry"].group_
            if group:
                group_counts[group.name] += 1
            else:
                group_counts["nothing"] += 1
            svm_accuracy = _fit_augmented_svm(X, y).score(_flatten_images(X_test), y_test)
            accuracies["classical SVM, augmented"].append(100 * float(svm_accuracy))
            progress_bar.update()

    _plot_seed_accuracies(ax, accuracies)
    group_name, n_runs = group_counts.most_common(1)[0]
    effect = _describe_effect(accuracies["discovered symmetry"], accuracies["no symmetry"])
    return (
        f"1. Rotated digits 3 and 6, with {_N_LABELS} labels and {len(X_unlabeled)} unlabelled "
        f"images, over {_N_SYMMETRY_SEEDS} seeds\n\n"
        f"{_build_accuracy_table(accuracies)}\n\n"
        f"Discovery chose {group_name} in {n_runs} runs, and averaging over that group {effect}."
    )


def _fit_augmented_svm(X: np.ndarray, y: np.ndarray) -> SVC:
    """Fit an SVM to all eight rotations and reflections of the images `X`, with labels `y`."""
    X_mirrored = X[..., ::-1]
    copies = [np.rot90(images, k, axes=(1, 2)) for images in (X, X_mirrored) for k in range(4)]
    X_augmented = np.concatenate(copies)
    return SVC().fit(_flatten_images(X_augmented), np.tile(y, len(copies)))


def _plot_seed_accuracies(ax: Axes, accuracies: Accuracies) -> None:
    style_axes(ax, ylabel="test accuracy (%)", title=f"Rotated digits 3 and 6, {_N_LABELS} labels")
    values = np.array(list(accuracies.values()))
    tick_labels = [name.replace(" ", "\n", 1) for name in accuracies]
    seed_lines = ax.plot(tick_labels, values, "o-", color=COLORS[-1], markersize=3, linewidth=0.8)
    (mean_line,) = ax.plot(tick_labels, values.mean(axis=1), "D", color=COLORS[0], markersize=9)
    ax.legend([seed_lines[0], mean_line], ["one seed", "mean"], frameon=False, loc="lower right")


def _run_search_demo(ax: Axes, *, progress: bool) -> str:
    """Search for a QCNN that separates the digits 0 to 4 from 5 to 9.

    The results are drawn on `ax`, and returned as text.
    """
    digits = load_digits()
    accuracies: Accuracies = defaultdict(list)
    searches_by_method = defaultdict(list)
    template = QCNNSearch(
        8, n_particles=12, n_readout_wires=3, share_weights=False, refit_steps=0, progress=False
    )
    with create_progress_bar(progress, total=_N_SEARCH_SEEDS, label="search") as progress_bar:
        for seed in range(_N_SEARCH_SEEDS):
            X, X_test, y, y_test = train_test_split(
                digits.images / 16, digits.target < 5, test_size=500, random_state=seed
            )
            initial_search = clone(template).set_params(n_iterations=0, random_state=seed)
            swarm_search = clone(initial_search).set_params(n_iterations=_N_ROUNDS)
            random_search = clone(swarm_search).set_params(method="random")

            initial_search.fit(X, y)
            accuracies["best circuit of round 0"].append(100 * initial_search.score(X_test, y_test))
            for method, search in [("swarm", swarm_search), ("random search", random_search)]:
                search.fit(X, y)
                searches_by_method[method].append(search)
                search_accuracy = search.score(X_test, y_test)
                accuracies[f"{method}, {_N_ROUNDS} more rounds"].append(100 * search_accuracy)
            linear_model = LogisticRegression(max_iter=500).fit(_flatten_images(X), y)
            linear_accuracy = linear_model.score(_flatten_images(X_test), y_test)
            accuracies["logistic regression"].append(100 * linear_accuracy)
            progress_bar.update()

    for method, searches in searches_by_method.items():
        plot_convergence(searches, metric="accuracy", label=method, ax=ax)
    ax.set_title(f"QCNN search, {_N_SEARCH_SEEDS} seeds")
    initial_accuracies, swarm_accuracies, random_accuracies, _ = accuracies.values()
    effect_of_search = _describe_effect(swarm_accuracies, initial_accuracies)
    effect_of_swarm = _describe_effect(swarm_accuracies, random_accuracies)
    return (
        f"2. A QCNN search for the digits 0-4 against 5-9, over {_N_SEARCH_SEEDS} seeds\n\n"
        f"{_build_accuracy_table(accuracies)}\n\n"
        f"Searching for {_N_ROUNDS} rounds {effect_of_search}.\n"
        f"Compared with random search, the swarm {effect_of_swarm}."
    )


def _flatten_images(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1)


def _build_accuracy_table(accuracies: Accuracies) -> Table:
    rows = [
        {"model": name, "test accuracy (%)": summarize(values)}
        for name, values in accuracies.items()
    ]
    return Table(rows, digits=1)


def _describe_effect(accuracies: list[float], baseline: list[float]) -> str:
    """Describe the paired difference between `accuracies` and `baseline` as a verb phrase."""
    comparison = compare_paired(accuracies, baseline)
    if comparison.low > 0:
        verb = "raises"
    elif comparison.high < 0:
        verb = "lowers"
    else:
        verb = "does not clearly change"
    interval = f"[{comparison.low:+.1f}, {comparison.high:+.1f}]"
    return f"{verb} accuracy: {comparison.difference:+.1f} points {interval}"
