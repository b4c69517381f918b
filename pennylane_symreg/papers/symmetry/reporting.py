"""Tables and figures for any grid of depths, symmetry sources and strengths."""

from matplotlib.figure import Figure

from ..._core.table import TableRow
from ...plots.style import create_panels, curve, style_axes
from ...stats import Comparison, paper_test, summarize
from .trials import DEPTHS, STRENGTHS, SYMMETRY_SOURCES, LearningCurves, Setting

STATISTICS_NOTE = (
    "Cells are mean ± standard deviation over draws of the data set. A change is the mean paired "
    "difference, its 95% t interval, and the p-value of the paper's test (Shapiro-Wilk, then t or "
    "Wilcoxon; the CSV says which), not corrected for the number of tests."
)

BANDS_NOTE = "Bands are 95% intervals of the mean over draws."


def build_setting_cells(setting: Setting) -> TableRow:
    """Return the table cells that identify `setting`."""
    depth, regularizer, strength = setting
    return {"depth": depth, "regulariser": regularizer, "C": f"{strength:g}"}


def compare_settings(
    curves: LearningCurves,
    metric: str,
    setting: Setting,
    baseline: Setting,
    epoch: int | None = None,
) -> Comparison | None:
    """Compare two settings by the paper's test, paired by draw, or return None if they are equal.

    Args:
        curves: The results of an experiment with both settings.
        metric: The metric to compare.
        setting: The setting of interest.
        baseline: The setting whose values are subtracted.
        epoch: The epoch of the comparison; the last one by default.
    """
    if setting == baseline:
        return None
    values = curves.compute_draw_means(metric, setting, epoch)
    baseline_values = curves.compute_draw_means(metric, baseline, epoch)
    return paper_test(values, baseline_values)


def build_effect_table(
    curves: LearningCurves, metric: str, epoch: int | None = None
) -> list[TableRow]:
    """Tabulate a metric for each setting, with its change from C = 0 and from the unrelated S.

    Args:
        curves: The results of an experiment.
        metric: The metric to tabulate.
        epoch: The epoch of the values; the last one by default.
    """
    rows = []
    for setting in curves.values:
        depth, regularizer, strength = setting
        is_symmetry_penalty = regularizer in SYMMETRY_SOURCES
        row = build_setting_cells(setting)
        row[metric] = summarize(curves.compute_draw_means(metric, setting, epoch))
        if strength:
            # Only the symmetry penalties have a setting with C = 0.
            baseline = (depth, SYMMETRY_SOURCES[0], 0.0)
            if is_symmetry_penalty:
                baseline = (depth, regularizer, 0.0)
            row["change from C = 0"] = compare_settings(curves, metric, setting, baseline, epoch)
        if strength and is_symmetry_penalty and metric != "penalty":
            control = (depth, "unrelated", strength)
            row["change from unrelated S"] = compare_settings(
                curves, metric, setting, control, epoch
            )
        rows.append(row)
    return rows


def plot_curve_grid(curves: LearningCurves, metric: str, *, paired: bool = False) -> Figure:
    """Draw one panel for each depth and symmetry source, with one curve for each strength.

    Args:
        curves: The results of an experiment on `SETTINGS_GRID`.
        metric: The metric to draw.
        paired: Whether to subtract each draw's curve at C = 0. Draws differ far more than
            strengths do.
    """
    ylabel = metric
    if paired:
        ylabel = f"change in {metric}"
    figure, grid = create_panels(len(DEPTHS), len(SYMMETRY_SOURCES), sharex=True, sharey=True)
    for depth, grid_row in zip(DEPTHS, grid, strict=True):
        for source, ax in zip(SYMMETRY_SOURCES, grid_row, strict=True):
            title = f"depth {depth}, {source} S"
            style_axes(ax, title=title, xlabel="epoch", ylabel=ylabel, xscale="log")
            ax.label_outer()
            baseline_runs = curves.compute_draw_curves(metric, (depth, source, 0.0))
            for index, strength in enumerate(STRENGTHS):
                runs = curves.compute_draw_curves(metric, (depth, source, strength))
                if paired:
                    runs = runs - baseline_runs
                label = None
                if ax is grid[0, 0]:  # One legend serves all panels.
                    label = f"C = {strength:g}"
                curve(runs, x=curves.epochs, label=label, index=index, band="interval", ax=ax)
    return figure
