"""Generalisation from few training samples, and the comparison with weight decay."""

import numpy as np
from matplotlib.figure import Figure

from ..._core.table import TableRow
from ...plots.style import create_panels, curve, style_axes
from ...stats import paper_test, summarize
from ..runner import Reproduction
from .reporting import (
    BANDS_NOTE,
    STATISTICS_NOTE,
    build_effect_table,
    build_setting_cells,
    compare_settings,
    plot_curve_grid,
)
from .trials import DEPTHS, SETTINGS_GRID, SYMMETRY_SOURCES, LearningCurves, Setting, run_experiment

_UNREGULARIZED = (2, "theoretical", 0.0)
_PROPOSED = (2, "theoretical", 1.0)
_ALTERNATIVES = [
    _UNREGULARIZED,
    (2, "weight decay", 0.001),
    (2, "weight decay", 0.01),
    (2, "weight decay", 0.1),
    (2, "unrelated", 1.0),
    (2, "pull to identity", 1.0),
]


def report_few_samples(run: Reproduction) -> None:
    """Run the experiments on few training samples, and write their tables and figures."""
    _report_ten_samples(run)
    _report_sample_counts(run)
    _report_weight_decay(run)


def _report_ten_samples(run: Reproduction) -> None:
    identity_controls = [
        (depth, "pull to identity", strength) for depth in DEPTHS for strength in (0.2, 1.0)
    ]
    settings = SETTINGS_GRID + identity_controls
    curves = run_experiment(run, "few-rows", settings, n_draws=50, epochs=200, n_samples=10)
    caption = f"The change in test loss from C = 0, with 10 training rows. {BANDS_NOTE}"
    run.write_figure("few-rows-curves", plot_curve_grid(curves, "test loss", paired=True), caption)
    for metric in ("test loss", "test accuracy"):
        table_name = f"few-rows-{metric.replace(' ', '-')}"
        caption = f"The {metric} at epoch 200, from 10 training rows. {STATISTICS_NOTE}"
        run.write_table(table_name, build_effect_table(curves, metric), caption)


def _report_sample_counts(run: Reproduction) -> None:
    regularized_settings = {source: (2, source, 1.0) for source in SYMMETRY_SOURCES}
    settings = [_UNREGULARIZED, *regularized_settings.values()]
    rows = []
    for n_samples in (4, 20, 40):
        curves = run_experiment(
            run, "row-counts", settings, n_draws=50, epochs=200, n_samples=n_samples
        )
        baseline_losses = curves.compute_draw_means("test loss", _UNREGULARIZED)
        row: TableRow = {"rows": n_samples, "test loss at C = 0": summarize(baseline_losses)}
        for source, setting in regularized_settings.items():
            row[f"{source} S"] = compare_settings(curves, "test loss", setting, _UNREGULARIZED)
        rows.append(row)
    caption = "The change in test loss from C = 0 to C = 1, at depth 2 and epoch 200."
    run.write_table("row-counts", rows, f"{caption} {STATISTICS_NOTE}")


def _report_weight_decay(run: Reproduction) -> None:
    settings = [_PROPOSED, *_ALTERNATIVES]
    curves = run_experiment(
        run, "rivals", settings, n_draws=20, n_starts=20, epochs=100, n_samples=10
    )
    rows = [_build_comparison_row(curves, setting) for setting in settings]
    caption = (
        "The paper's best setting against its rivals, from 10 training rows, at epoch 100. The "
        "paper has a test loss of 0.6444 ± 0.0092 for the first row, and 0.6730 ± 0.0260 for "
        "weight decay. Each draw has 20 starts, so the paper's test can also be run on one draw: "
        "the last columns count the draws on which the first row wins or loses at p < 0.01."
    )
    run.write_table("weight-decay", rows, f"{caption} {STATISTICS_NOTE}")
    caption = f"The change in test loss from no regulariser, with 10 training rows. {BANDS_NOTE}"
    run.write_figure("weight-decay-curves", _plot_loss_changes(curves), caption)


def _build_comparison_row(curves: LearningCurves, setting: Setting) -> TableRow:
    """Compare the test loss of the paper's proposed setting with that of `setting`."""
    losses = curves.get_start_values("test loss", setting)
    row = build_setting_cells(setting)
    row["test loss"] = summarize(losses.mean(axis=1))
    row["std over starts"] = float(np.median(losses.std(axis=1, ddof=1)))
    if setting == _PROPOSED:
        return row
    proposed_losses = curves.get_start_values("test loss", _PROPOSED)
    significant_differences = []
    for proposed_draw_losses, draw_losses in zip(proposed_losses, losses, strict=True):
        comparison = paper_test(proposed_draw_losses, draw_losses)
        if comparison.p_value < 0.01:
            significant_differences.append(comparison.difference)
    return row | {
        "first row minus this": compare_settings(curves, "test loss", _PROPOSED, setting),
        "the same at epoch 20": compare_settings(curves, "test loss", _PROPOSED, setting, epoch=20),
        "draws won": sum(difference < 0 for difference in significant_differences),
        "draws lost": sum(difference > 0 for difference in significant_differences),
    }


def _plot_loss_changes(curves: LearningCurves) -> Figure:
    """Draw each setting's test loss minus that of the unregularised model."""
    figure, grid = create_panels(size=(8, 4))
    ax = style_axes(grid[0, 0], xlabel="epoch", ylabel="change in test loss")
    baseline_losses = curves.compute_draw_curves("test loss", _UNREGULARIZED)
    for index, setting in enumerate(curves.values):
        changes = curves.compute_draw_curves("test loss", setting) - baseline_losses
        label = _format_legend_label(setting)
        curve(changes, x=curves.epochs, label=label, index=index, band="interval", ax=ax)
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _format_legend_label(setting: Setting) -> str:
    _, regularizer, strength = setting
    if strength == 0:
        return "no regulariser"
    if regularizer in SYMMETRY_SOURCES:
        return f"{regularizer} S, {strength:g}"
    return f"{regularizer}, {strength:g}"
