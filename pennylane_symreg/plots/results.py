"""Figures of a fit, of rho_in and of a strength study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._core.validation import validate_choice
from ..density import convert_to_density
from ..density.density import DensityLike
from ..estimators.iterative import IterativeEstimator
from ..penalty.penalty import Penalty
from .style import COLORS, MARKERS, curve, get_line_style, style_axes

Models = IterativeEstimator | Sequence[IterativeEstimator]

_METRIC_LABELS = {
    "loss": "task loss",
    "penalty": "penalty",
    "discriminator_loss": "discriminator loss",
}


def plot_history(
    models: Models, *, metric: str = "loss", label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the task loss or the penalty against the training step.

    Args:
        models: A fitted model, or a list of them, which gives the mean and one standard
            deviation. The one-vs-rest models of a multiclass fit count as such a list.
        metric: `"loss"`, `"penalty"` (without its strength) or a QGAN's `"discriminator_loss"`.
        label: The line's entry in the legend.
        ax: The axes to draw on. Each call on the same axes takes the next colour.
    """
    validate_choice(metric, "metric", _METRIC_LABELS)
    histories = _collect_histories(models, metric)
    n_steps = min(map(len, histories))
    values = np.array([history[:n_steps] for history in histories])
    # If a warm start added the penalty, its earlier steps hold NaN.
    recorded_steps = np.flatnonzero(~np.isnan(values).any(axis=0))
    ax = style_axes(ax, xlabel="training step", ylabel=_METRIC_LABELS[metric])
    return curve(
        values[:, recorded_steps], x=recorded_steps, label=label, index=len(ax.lines), ax=ax
    )


def _collect_histories(models: Models, metric: str) -> list[np.ndarray]:
    """Return the history of `metric` for each of `models`, or for its one-vs-rest estimators."""
    if not isinstance(models, Sequence):
        models = [models]
    estimators: list[Any] = []
    for model in models:
        estimators.extend(getattr(model, "estimators_", [model]))
    has_history = [hasattr(model, "run_") and bool(model.run_.records) for model in estimators]
    if not estimators or not all(has_history):
        raise ValueError(
            "`models` has no training history. Pass classifiers or QGANs after `fit`. A search and "
            "its best estimator record none: pass the search to `plot_convergence`."
        )
    if any(metric not in estimator.history_ for estimator in estimators):
        remedy = "Pass a `PatchQGAN`."
        if metric == "penalty":
            remedy = "Fit with `track_penalty=True`."
        raise ValueError(f"The {_METRIC_LABELS[metric]} was not recorded. {remedy}")
    return [estimator.history_[metric] for estimator in estimators]


def plot_spectrum(
    density: DensityLike | Penalty, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the eigenvalues of rho_in, largest first, beside the flat spectrum of I / 2^n.

    A flat spectrum commutes with every S, so S then carries no information about the data.

    Args:
        density: The result of `input_density`, a density matrix, or a `Penalty`.
        label: The line's entry in the legend.
        ax: The axes to draw on. Each call on the same axes takes the next colour.
    """
    rho: Any = density
    if isinstance(density, Penalty):
        rho = getattr(density, "density", None)
    if rho is None:
        raise ValueError("`density` has no rho_in. Build the penalty with `data=`.")
    eigenvalues = convert_to_density(rho).spectrum()
    if not label:
        label = "data"
    ax = style_axes(ax, xlabel="rank", ylabel=r"eigenvalue of $\rho_\mathrm{in}$")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if not ax.lines:
        ax.axhline(1 / len(eigenvalues), color=COLORS[-1], linewidth=1, label="no structure")
    style_index = len(ax.lines) - 1  # The flat spectrum uses no style.
    ranks = np.arange(1, len(eigenvalues) + 1)
    marker = MARKERS[style_index % len(MARKERS)]
    ax.plot(
        ranks, eigenvalues, label=label, marker=marker, markersize=3, **get_line_style(style_index)
    )
    ax.legend(frameon=False, fontsize="small")
    return ax


def plot_strength_study(study: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the gain over no symmetry, with its interval, for each method and each control.

    Args:
        study: The result of `choose_strength`.
        ax: The axes to draw on.
    """
    ylabel = f"gain in {study.metric}\n({study.confidence:.1%} interval)"
    ax = style_axes(ax, xlabel="strength", ylabel=ylabel)
    ax.axhline(0, color="black", linewidth=0.8)
    rows = study.table()[1:]  # The first row is the baseline.
    strengths = list(dict.fromkeys(row["strength"] for row in rows))
    strengths.sort(key=_get_sort_key)
    for method_index, method in enumerate(study.scores):
        method_rows = [row for row in rows if row["method"] == method]
        tick_indices = np.array([strengths.index(row["strength"]) for row in method_rows])
        gains = np.array([row["gain"] for row in method_rows])
        upper_bounds = np.array([row["high"] for row in method_rows])
        offset = 0.1 * (method_index - (len(study.scores) - 1) / 2)  # Separates the error bars.
        ax.errorbar(
            tick_indices + offset,
            gains,
            upper_bounds - gains,
            fmt=MARKERS[method_index],
            c=COLORS[method_index],
            label=method,
            capsize=2,
        )
    ax.set_xticks(range(len(strengths)), [_format_strength(strength) for strength in strengths])
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _get_sort_key(strength: float | None) -> float:
    if strength is None:  # The method has no strength parameter.
        return 0
    return strength


def _format_strength(strength: float | None) -> str:
    if not strength:
        return "has none"
    return f"{strength:g}"
