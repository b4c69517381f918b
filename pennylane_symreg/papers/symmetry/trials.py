"""The seeded training runs from which the tables and figures are computed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

from ...circuits import Encoding
from ...datasets import make_xy_chain
from ...density import input_density
from ...estimators import QNNClassifier
from ...hardware import Execution
from ...selection import unrelated_symmetry
from ...symmetry import Symmetry, spectral_symmetry
from ..runner import Reproduction

type Setting = tuple[int, str, float]
"""A circuit depth, a regulariser and its strength."""

DEPTHS = (2, 4)
STRENGTHS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
SYMMETRY_SOURCES = ("empirical", "theoretical", "unrelated")
SETTINGS_GRID = [
    (depth, source, strength)
    for depth in DEPTHS
    for source in SYMMETRY_SOURCES
    for strength in STRENGTHS
]

_N_WIRES = 5
_N_TRAIN = 100
_N_TEST = 200
_LEARNING_RATES = {"adam": 0.05, "gd": 0.1}
_RECORDED_EPOCHS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000)
_METRICS = ("train loss", "test loss", "train accuracy", "test accuracy", "penalty", "lowest loss")


@dataclass(frozen=True, eq=False)
class LearningCurves:
    """The results of one experiment.

    A draw is one random data set, and a start is one initialisation of the weights.

    Attributes:
        epochs: The recorded epochs.
        values: For each setting, an array of shape `(n_draws, n_starts, n_metrics, n_epochs)`.
    """

    epochs: list[int]
    values: dict[Setting, np.ndarray]

    def compute_draw_curves(self, metric: str, setting: Setting) -> np.ndarray:
        """Average `metric` under `setting` over the starts, to shape `(n_draws, n_epochs)`."""
        return self.values[setting][:, :, _METRICS.index(metric)].mean(axis=1)

    def get_start_values(
        self, metric: str, setting: Setting, epoch: int | None = None
    ) -> np.ndarray:
        """Return a metric at one epoch, in the shape `(n_draws, n_starts)`.

        Args:
            metric: The name of the metric.
            setting: One of the keys of `values`.
            epoch: A recorded epoch. None, or an epoch past the last one, selects the last one.
        """
        last_epoch = self.epochs[-1]
        if epoch is None or epoch > last_epoch:
            epoch = last_epoch
        return self.values[setting][:, :, _METRICS.index(metric), self.epochs.index(epoch)]

    def compute_draw_means(
        self, metric: str, setting: Setting, epoch: int | None = None
    ) -> np.ndarray:
        """Average `get_start_values` for `metric`, `setting` and `epoch` over the starts."""
        return self.get_start_values(metric, setting, epoch).mean(axis=1)


def run_experiment(
    run: Reproduction,
    name: str,
    settings: Iterable[Setting],
    *,
    n_draws: int,
    epochs: int,
    n_starts: int = 1,
    n_samples: int = _N_TRAIN,
    optimizer: str = "adam",
) -> LearningCurves:
    """Train every setting from the same initial weights, on each draw of the data set.

    Args:
        run: Runs and stores the tasks, one per draw. Quick mode reduces the counts below.
        name: The name under which the tasks are stored.
        settings: The settings to train.
        n_draws: The number of random data sets.
        epochs: The number of training epochs.
        n_starts: The number of initialisations for each draw.
        n_samples: The number of training samples.
        optimizer: `"adam"` or `"gd"`.
    """
    if run.quick:
        n_draws = 3
        n_starts = min(n_starts, 3)
        epochs = 2
    settings = list(settings)
    tasks = [
        {
            "draw": draw,
            "seeds": [1000 * draw + start for start in range(n_starts)],
            "settings": settings,
            "n_rows": n_samples,
            "epochs": epochs,
            "optimizer": optimizer,
        }
        for draw in range(n_draws)
    ]
    values = np.array([result["values"] for result in run.run_tasks(name, train, tasks)])
    values_by_setting = dict(zip(settings, np.moveaxis(values, 2, 0), strict=True))
    recorded_epochs = [epoch for epoch in _RECORDED_EPOCHS if epoch <= epochs]
    return LearningCurves(recorded_epochs, values_by_setting)


def train(
    draw: int,
    seeds: Sequence[int],
    settings: Sequence[Setting],
    n_rows: int,
    epochs: int,
    optimizer: str,
) -> dict[str, np.ndarray]:
    """Train every setting from every seed, on one draw of the data set.

    Args:
        draw: The seed of the data set.
        seeds: One seed per start. It fixes the initial weights and the symmetries.
        settings: The settings to train.
        n_rows: The number of training samples.
        epochs: The number of training epochs.
        optimizer: `"adam"` or `"gd"`.

    Returns:
        Under `"values"`, an array of shape `(n_starts, n_settings, n_metrics, n_epochs)`.
    """
    X, y = _draw_dataset(draw, n_rows)
    encoding = Encoding("angle", _N_WIRES)
    empirical_density = input_density(encoding, X[:-_N_TEST])
    theoretical_density = input_density(encoding, scipy.stats.uniform(0, 2 * np.pi))
    values = []
    for seed in seeds:
        symmetries = {
            "empirical": spectral_symmetry(empirical_density, seed=seed),
            "theoretical": spectral_symmetry(theoretical_density, seed=seed),
        }
        symmetries["unrelated"] = unrelated_symmetry(symmetries["empirical"], seed=[seed, 1])
        models = [_build_model(setting, symmetries, optimizer, seed) for setting in settings]
        values.append([_fit_and_evaluate(model, X, y, epochs) for model in models])
    return {"values": np.array(values)}


def compute_identity_accuracy(draws: Sequence[int]) -> dict[str, list[float]]:
    """Return each draw's test accuracy with W = I: zero weights, and CZ layers that cancel."""
    model = QNNClassifier(2, preset="paper", strength=0.0, steps=0, init=np.zeros(4 * _N_WIRES))
    accuracies = []
    for draw in draws:
        X, y = _draw_dataset(draw, _N_TRAIN)
        model.fit(X[:_N_TRAIN], y[:_N_TRAIN])
        accuracies.append(model.score(X[_N_TRAIN:], y[_N_TRAIN:]))
    return {"accuracy": accuracies}


def record_trajectory(diff_method: str | None, epochs: int, seed: int) -> dict[str, np.ndarray]:
    """Return the `"loss"` and the `"weights"` at each epoch of one run at C = 0.2.

    Args:
        diff_method: The differentiation method, or None for the adjoint method.
        epochs: The number of training epochs.
        seed: The seed of the data set and of the model.
    """
    X, y = _draw_dataset(seed, _N_TRAIN)
    weights = []

    def record_weights(fitted_model: QNNClassifier, _epoch: int) -> None:
        weights.append(fitted_model.weights_)

    model = QNNClassifier(2, preset="paper", steps=epochs, progress=False, random_state=seed)
    model.set_params(diff_method=diff_method, callbacks=record_weights)
    model.fit(X[:_N_TRAIN], y[:_N_TRAIN])
    return {"loss": model.history_["loss"], "weights": np.array(weights)}


def _draw_dataset(seed: int, n_train: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `n_train` training samples followed by the test samples, and their labels.

    A training set of fewer than `_N_TRAIN` samples consists of the first samples of each class.
    """
    X, y = make_xy_chain(_N_TRAIN + _N_TEST, seed=seed)
    train_indices = np.arange(_N_TRAIN)
    if n_train < _N_TRAIN:
        indices_by_class = [np.flatnonzero(y[:_N_TRAIN] == label) for label in (-1, 1)]
        train_indices = np.concatenate([indices[: n_train // 2] for indices in indices_by_class])
    test_indices = np.arange(_N_TRAIN, _N_TRAIN + _N_TEST)
    indices = np.concatenate([train_indices, test_indices])
    return X[indices], y[indices]


def _build_model(
    setting: Setting, symmetries: dict[str, Symmetry], optimizer: str, seed: int
) -> QNNClassifier:
    depth, regularizer, strength = setting
    options: dict[str, Any]
    if regularizer == "weight decay":
        options = {"strength": 0.0, "weight_decay": strength}
    elif regularizer == "pull to identity":  # Unnormalised, like Eq. 13.
        options = {"strength": 0.0, "identity_pull": strength * 2 ** (_N_WIRES / 2)}
    else:
        options = {"strength": strength, "symmetry": symmetries[regularizer], "track_penalty": True}
    return QNNClassifier(
        depth,
        preset="paper",
        preprocess=None,
        optimizer=optimizer,
        learning_rate=_LEARNING_RATES[optimizer],
        progress=False,
        random_state=seed,
        **options,
    )


def _fit_and_evaluate(
    model: QNNClassifier, X: np.ndarray, y: np.ndarray, epochs: int
) -> np.ndarray:
    """Fit a model, and return `_METRICS` at the recorded epochs, as `(n_metrics, n_epochs)`.

    Args:
        model: The model to fit.
        X: The training samples, followed by `_N_TEST` test samples that are only ever scored.
        y: Their labels, -1 or 1.
        epochs: The number of training epochs.
    """
    weights_by_epoch = {}

    def record_weights(fitted_model: QNNClassifier, epoch: int) -> None:
        weights_by_epoch[epoch] = fitted_model.run_.state.weights

    # The history holds the values before each step, so the last epoch needs one extra step.
    model.set_params(callbacks=record_weights, steps=epochs + 1)
    history = model.fit(X[:-_N_TEST], y[:-_N_TEST]).history_
    recorded_epochs = [epoch for epoch in _RECORDED_EPOCHS if epoch < len(history["loss"])]

    trainable = model._create_fitted_trainable()
    evaluate_circuit = trainable.create_model(Execution())
    states = trainable.encode_inputs(X, Execution())
    outputs = [evaluate_circuit(weights_by_epoch[epoch], states)[:, 0] for epoch in recorded_epochs]
    margins = y * np.array(outputs)
    train_margins, test_margins = np.split(margins, [-_N_TEST], axis=1)
    penalties = history.get("penalty", np.full_like(history["loss"], np.nan))
    metrics = {
        "train loss": 1 - train_margins.mean(axis=1),
        "test loss": 1 - test_margins.mean(axis=1),
        "train accuracy": (train_margins > 0).mean(axis=1),
        "test accuracy": (test_margins > 0).mean(axis=1),
        "penalty": penalties[recorded_epochs],
        "lowest loss": np.minimum.accumulate(history["loss"])[recorded_epochs],
    }
    return np.array([metrics[name] for name in _METRICS])
