"""Figures of a QCNN search: its convergence, its particles and its Pareto front."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from .._core.validation import validate_choice
from ..circuits.blocks import GATE_NAMES
from ..estimators.search import QCNNSearch
from .style import COLORS, curve, style_axes

Searches = QCNNSearch | Sequence[QCNNSearch]

type _CostAndScore = tuple[int, float]

_METRIC_LABELS = {
    "fitness": "best fitness (lower is better)",
    "score": "validation score of the best",
    "accuracy": "validation accuracy of the best",
    "loss": "validation loss of the best",
}
_COST_LABELS = {
    "two_wire_gates": "two-wire gates in the circuit",
    "n_parameters": "trained parameters, with the head",
}


def plot_convergence(
    searches: Searches, *, metric: str = "fitness", label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the best score so far against the round, before any refit.

    Args:
        searches: A fitted `QCNNSearch`, or several, which give their mean and standard deviation
            over the rounds that they share.
        metric: `"fitness"`, `"score"`, `"accuracy"` or `"loss"`.
        label: The line's entry in the legend.
        ax: The axes to draw on. Each further line on them gets the next style.
    """
    validate_choice(metric, "metric", _METRIC_LABELS)
    if not isinstance(searches, Sequence):
        searches = [searches]
    runs = [_get_best_by_round(search, metric) for search in searches]
    shared_rounds = [
        round_index
        for round_index in runs[0]
        if all(run.get(round_index) is not None for run in runs)
    ]
    if not shared_rounds:
        raise ValueError(f"No round has a best {metric}. For regression, pass `metric='score'`.")
    ax = style_axes(ax, xlabel="round", ylabel=_METRIC_LABELS[metric])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    values = [[run[round_index] for round_index in shared_rounds] for run in runs]
    curve(values, x=shared_rounds, label=label, index=len(ax.lines), ax=ax)
    ax.lines[-1].set(marker=".")
    return ax


def plot_particles(search: QCNNSearch, *, ax: Axes | None = None) -> Axes:
    """Draw every particle's gate at each position in the block, from the first round to the last.

    Each position has a column, in which rounds run from left to right. A converging swarm narrows
    to the gates of the best block, which are marked by bars.

    Args:
        search: A fitted `QCNNSearch`.
        ax: The axes to draw on; new ones by default.
    """
    history = validate_search(search).history_
    space = search.space_.block_space
    # On both axes, coordinates start at 1. The y coordinate indexes the space's gate table.
    best_slots = chain.from_iterable(_find_best_candidate(search).blocks)
    best_gates = [space.table.index(gate_index) + 1 for gate_index, _ in best_slots]
    particle_positions = np.array([row["position"][: len(best_gates)] for row in history])
    gates = (particle_positions - 1) % len(space.table) + 1
    columns = np.arange(gates.shape[1]) + 1

    rounds = np.array([row["round"] for row in history])
    x = columns + 0.8 * (rounds[:, None] / max(rounds[-1], 1) - 0.5)
    # Particles at the same gate would overlap, so each has a small vertical offset.
    particles = np.array([row["particle"] for row in history])
    y = gates + 0.5 * ((particles[:, None] + 0.5) / (particles.max() + 1) - 0.5)

    tick_stride = 1 + len(columns) // 20
    ax = style_axes(
        ax, xlabel="position in the block", ylabel="gate", xticks=columns[::tick_stride]
    )
    gate_names = [GATE_NAMES[gate_index].removeprefix("Pauli") for gate_index in space.table]
    ax.set_yticks(np.arange(len(gate_names)) + 1, gate_names)
    points = ax.scatter(x, y, c=np.broadcast_to(rounds[:, None], y.shape), s=6, linewidths=0)
    ax.hlines(
        best_gates, columns - 0.45, columns + 0.45, color=COLORS[1], label="winner", zorder=0.9
    )
    ax.figure.colorbar(points, ax=ax, label="round", ticks=MaxNLocator(integer=True))
    _add_legend_above(ax)
    return ax


def plot_front(search: QCNNSearch, *, cost: str = "two_wire_gates", ax: Axes | None = None) -> Axes:
    """Draw the validation score of each fully trained circuit against a cost.

    A line joins the Pareto front: the circuits that score higher than every cheaper one.

    Args:
        search: A fitted `QCNNSearch`.
        cost: `"two_wire_gates"` or `"n_parameters"`.
        ax: The axes to draw on; new ones by default.
    """
    validate_search(search)
    validate_choice(cost, "cost", _COST_LABELS)
    trained_rows = [row for row in search.leaderboard_ if row["status"] != "dropped"]
    if cost not in trained_rows[0]:
        raise ValueError(f"`search` was saved without `{cost}`. Fit it again with a warm start.")
    points = [(row[cost], row.get("score", row["accuracy"])) for row in trained_rows]
    costs, scores = np.transpose(points)
    front_costs, front_scores = np.transpose(_find_pareto_front(points))

    metric_name = search.metric_.replace("_", " ")
    ax = style_axes(ax, xlabel=_COST_LABELS[cost], ylabel=f"validation {metric_name}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.plot(costs, scores, "o", label="trained circuit", color=COLORS[0], alpha=0.4, markersize=4)
    ax.plot(
        front_costs,
        front_scores,
        color=COLORS[1],
        marker="D",
        drawstyle="steps-post",
        label="front",
    )
    _add_legend_above(ax)
    return ax


def validate_search(search: object) -> QCNNSearch:
    """Return `search` if it is a fitted `QCNNSearch`."""
    if not isinstance(search, QCNNSearch):
        raise TypeError(f"This plot needs a fitted `QCNNSearch`, got a {type(search).__name__}.")
    check_is_fitted(search)
    return search


def _get_best_by_round(search: QCNNSearch, metric: str) -> dict[int, Any]:
    history = validate_search(search).history_
    return {row["round"]: row.get(f"best_{metric}", row["best_accuracy"]) for row in history}


def _find_best_candidate(search: QCNNSearch) -> Any:
    """Return the candidate behind `best_block_`. After `rerank` it need not be the first trial."""
    for trial in search.trials_:
        if search.space_.get_qcnn_arguments(trial.candidate)["block"] == search.best_block_:
            return trial.candidate
    raise ValueError("`best_block_` is not among the search's trials. Fit the search again.")


def _find_pareto_front(points: list[_CostAndScore]) -> list[_CostAndScore]:
    """Return the points that score higher than every cheaper one, in order of cost."""
    front: list[_CostAndScore] = []
    for cost, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or score > front[-1][1]:
            front.append((cost, score))
    return front


def _add_legend_above(ax: Axes) -> None:
    """Add the legend above the axes, since inside them its markers could be mistaken for data."""
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))
