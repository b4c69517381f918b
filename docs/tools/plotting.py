"""The chart types of the evidence pages.

Each `plot_*` function takes a `table` from `parse_table`, and returns a Matplotlib figure with one
horizontal band per table row. The table's first column labels the bands.
"""

import re

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from pennylane_symreg.plots.style import COLORS, MARKERS, create_panels, style_axes

from .tables import parse_estimates

FIGURE_WIDTH = 7.5  # Inches.
OUR_COLOR = COLORS[0]
BASELINE_COLOR = COLORS[-1]
OUR_LABEL = re.compile(r"symreg|sr\.jit|\.fit|penalty\)|This package")
SPEED_UP_FACTOR = re.compile(r"\((.*)x\)")


def plot_points(table, *, xlabel, columns=slice(1, None), reference=None, log=False, title=None):
    """Plot several columns on one axis, as points with error bars.

    Args:
        table: The cells of each column, by header.
        xlabel: The label of the value axis.
        columns: The columns to plot: a slice, a list of headers, or legend labels by header.
        reference: The value at which to draw a vertical line, if any.
        log: Whether the value axis is logarithmic.
        title: The title of the axes, if any.
    """
    row_labels = _join_row_labels(table)
    legend_labels = _select_columns(table, columns)
    n_series = len(legend_labels)
    height = 1.2 + len(row_labels) * (0.2 + 0.06 * n_series)
    figure, grid = create_panels(size=(FIGURE_WIDTH, height))
    ax = style_axes(grid[0, 0], xlabel=xlabel, title=title)
    for index, (header, legend_label) in enumerate(legend_labels.items()):
        values, errors = parse_estimates(table[header])
        offset = 0.7 * (index - (n_series - 1) / 2) / n_series
        ax.errorbar(
            values,
            np.arange(len(row_labels)) + offset,
            xerr=errors,
            label=legend_label,
            color=COLORS[index],
            fmt=MARKERS[index],
            markersize=5,
            linewidth=1.2,
        )
    if reference is not None:
        _draw_reference_line(ax, reference)
    if log:
        _set_log_scale(ax)
    if n_series > 1:
        figure.legend(loc="outside lower center", ncols=min(3, n_series), frameon=False)
    _draw_row_bands(ax, row_labels)
    return figure


def plot_panels(table, *, xlabel, columns=slice(1, None), reference=None, lower_limits=None):
    """Plot each of several columns in a separate panel, as points with error bars.

    Args:
        table: The cells of each column, by header.
        xlabel: The label that the value axes share.
        columns: The columns to plot: a slice, or a list of headers.
        reference: The value at which to draw a vertical line, if any.
        lower_limits: One value per panel. A smaller value is written at the panel's left edge
            instead of being plotted, so that an outlier does not compress the axis.
    """
    row_labels = _join_row_labels(table)
    headers = list(_select_columns(table, columns))
    n_panels = len(headers)
    if lower_limits is None:
        lower_limits = [-np.inf] * n_panels
    panel_width = max(FIGURE_WIDTH, 2.8 + 1.5 * n_panels) / n_panels
    height = 1.3 + 0.28 * len(row_labels)
    figure, grid = create_panels(1, n_panels, size=(panel_width, height), sharey=True)
    for ax, header, lower_limit in zip(grid[0], headers, lower_limits, strict=True):
        values, errors = parse_estimates(table[header])
        style_axes(ax).set_title(_wrap_header(header), fontsize="medium")
        is_outlier = values < lower_limit
        plotted_values = np.where(is_outlier, np.nan, values)
        positions = range(len(row_labels))
        ax.errorbar(plotted_values, positions, xerr=errors, fmt="o", color=COLORS[0], markersize=5)
        for row in np.flatnonzero(is_outlier):
            text = f"← {values[row]:.1f}"
            ax.text(0.02, row, text, transform=ax.get_yaxis_transform(), va="center")
        if reference is not None:
            _draw_reference_line(ax, reference)
        ax.xaxis.set_major_locator(MaxNLocator(3))
        _draw_row_bands(ax, row_labels)
    figure.supxlabel(xlabel, fontsize="medium")
    return figure


def plot_bars(table, *, column, xlabel, n_label_columns=1, reference=None, log=False):
    """Plot one column as bars, each annotated with its cell.

    Args:
        table: The cells of each column, by header.
        column: The header of the column to plot.
        xlabel: The label of the value axis.
        n_label_columns: How many leading columns form a bar's label. With more than one, the label
            names an implementation, and the bars of baselines are grey.
        reference: The value at which to draw a vertical line, if any.
        log: Whether the value axis is logarithmic.
    """
    row_labels = _join_row_labels(table, n_label_columns, separator=": ")
    values, _ = parse_estimates(table[column])
    colors = []
    for label in row_labels:
        if n_label_columns == 1 or OUR_LABEL.search(label):
            colors.append(OUR_COLOR)
        else:
            colors.append(BASELINE_COLOR)

    figure, grid = create_panels(size=(FIGURE_WIDTH, 0.9 + 0.27 * len(row_labels)))
    ax = style_axes(grid[0, 0], xlabel=xlabel)
    bars = ax.barh(range(len(row_labels)), values, height=0.7, color=colors)
    ax.bar_label(bars, table[column], padding=3)
    # The right margin is for the annotations.
    if log:
        _set_log_scale(ax)
        ax.set_xlim(right=4 * values.max())
    else:
        ax.set_xlim(right=1.15 * values.max())
    if reference is not None:
        _draw_reference_line(ax, reference)
        if log:
            ax.set_xlim(left=0.8 * reference)
        else:
            ax.set_xlim(left=0)
    _draw_row_bands(ax, row_labels)
    return figure


def plot_speed_up_heatmap(table, *, n_label_columns=1):
    """Plot the factors in cells such as `1.2 ms (3.4x)` as a heat map.

    The first `n_label_columns` columns of `table` label the rows.
    """
    label_headers = list(table)[:n_label_columns]
    value_headers = list(table)[n_label_columns:]
    row_labels = _join_row_labels(table, n_label_columns)
    factors = np.transpose(
        [[_parse_speed_up(cell) for cell in table[header]] for header in value_headers]
    )

    figure, grid = create_panels(size=(FIGURE_WIDTH, 1.2 + 0.27 * len(row_labels)))
    ax = grid[0, 0]
    ax.pcolormesh(factors, cmap="Blues", norm=LogNorm(1, 300), edgecolors="white")
    for (row, column), factor in np.ndenumerate(factors):
        if np.isnan(factor):
            continue
        color = "black"
        if factor > 45:  # The cell is dark.
            color = "white"
        ax.text(column + 0.5, row + 0.5, f"{factor:g}x", ha="center", va="center", color=color)
    column_labels = [_wrap_header(header) for header in value_headers]
    ax.set_xticks(np.arange(len(column_labels)) + 0.5, column_labels)
    ax.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels)
    ax.set(ylim=(len(row_labels), 0), title="Baseline's time over ours")
    ax.set_ylabel(", ".join(label_headers))
    ax.spines[:].set_visible(False)
    return figure


def _parse_speed_up(cell):
    match = SPEED_UP_FACTOR.search(cell)
    if match is None:
        return np.nan
    return float(match[1])


def _select_columns(table, columns):
    """Return the legend label of each of the `columns` of `table`, by header."""
    if isinstance(columns, dict):
        return columns
    if isinstance(columns, slice):
        columns = list(table)[columns]
    return {header: header for header in columns}


def _join_row_labels(table, n_label_columns=1, separator=", "):
    label_columns = list(table.values())[:n_label_columns]
    return [separator.join(cells) for cells in zip(*label_columns, strict=True)]


def _wrap_header(header):
    return header.replace(", ", ",\n")


def _draw_reference_line(ax, value):
    ax.axvline(value, color="black", linewidth=0.8)


def _draw_row_bands(ax, row_labels):
    """Write `row_labels` on the y axis of `ax` from top to bottom, and shade every other row."""
    n_rows = len(row_labels)
    ax.set_yticks(range(n_rows), row_labels)
    ax.set_ylim(n_rows - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    for row in range(0, n_rows, 2):
        ax.axhspan(row - 0.5, row + 0.5, color="black", alpha=0.04, linewidth=0)


def _set_log_scale(ax):
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
