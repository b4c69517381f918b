"""The style that all figures share. Nothing here changes Matplotlib's global settings."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from .._core.validation import validate_array, validate_choice
from ..stats import summarize

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's palette for colour-blind readers, with grey instead of its faint yellow."""

MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")

_DASH_PATTERNS = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))


def get_line_style(index: int) -> dict[str, Any]:
    """Return the colour of line `index`, and a dash pattern that identifies it in grey scale."""
    return {
        "color": COLORS[index % len(COLORS)],
        "linestyle": _DASH_PATTERNS[index % len(_DASH_PATTERNS)],
    }


def style_axes(ax: Axes | None = None, **properties: object) -> Axes:
    """Style `ax`, or new pyplot axes, and pass `properties` such as `xlabel=` to `Axes.set`."""
    if ax is None:
        _, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.set_axisbelow(True)
    ax.set(**properties)
    return ax


def create_panels(
    n_rows: int = 1, n_columns: int = 1, *, size: tuple[float, float] = (4.2, 3.2), **options: Any
) -> tuple[Figure, Any]:
    """Create a figure with a grid of panels, to be saved to a file.

    The figure is not registered with pyplot, so it opens no window and needs no closing.

    Args:
        n_rows: The number of rows in the grid.
        n_columns: The number of columns in the grid.
        size: The width and height of one panel, in inches.
        **options: Passed to `Figure.subplots`.

    Returns:
        The figure, and its axes as an array of shape `(n_rows, n_columns)`.
    """
    width, height = size
    figure = Figure(figsize=(width * n_columns, height * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **options)


def curve(
    runs: ArrayLike,
    *,
    x: ArrayLike | None = None,
    label: str | None = None,
    index: int = 0,
    band: str = "std",
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean of several runs, with an error band.

    Args:
        runs: Shape `(n_runs, n_points)`, or `(n_points,)` for one run, which gets no band.
        x: The position of each point; 0, 1, 2 and so on by default.
        label: The line's entry in the legend.
        index: Which of the shared colours and dash patterns to use.
        band: `"std"` for one standard deviation, or `"interval"` for the mean's 95% interval.
        ax: The axes to draw on; new ones by default.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> curve([[1, 2], [3, 6]], ax=Figure().subplots()).lines[0].get_ydata()
        array([2., 4.])
    """
    validate_choice(band, "band", ("std", "interval"))
    values = np.atleast_2d(validate_array(runs, "runs"))
    values = validate_array(values, "runs", ndim=2)
    n_runs, n_points = values.shape
    if x is None:
        x = np.arange(n_points)
    mean = values.mean(axis=0)
    style = get_line_style(index)
    ax = style_axes(ax)
    ax.plot(x, mean, label=label, **style)
    if n_runs > 1:
        if band == "interval":
            margin = np.array([summarize(column).high for column in values.T]) - mean
        else:
            margin = values.std(axis=0, ddof=1)
        ax.fill_between(
            x, mean - margin, mean + margin, color=style["color"], alpha=0.15, linewidth=0
        )
    if label is not None:
        ax.legend(frameon=False, fontsize="small")
    return ax
