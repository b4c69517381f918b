"""Training on 100 samples: convergence speed, final loss, the penalty and accuracy."""

from itertools import product

import numpy as np

from ..._core.table import TableRow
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
from .trials import (
    DEPTHS,
    SETTINGS_GRID,
    STRENGTHS,
    SYMMETRY_SOURCES,
    LearningCurves,
    compute_identity_accuracy,
    record_trajectory,
    run_experiment,
)

# The paper's training and test accuracy at C = 0.2 and epoch 200, over 20 starts on one draw.
_PUBLISHED_ACCURACIES = {
    (2, "empirical", 0.2): ("0.861 ± 0.0030", "0.875 ± 0.0077"),
    (2, "theoretical", 0.2): ("0.860 ± 0.0032", "0.882 ± 0.0051"),
    (4, "empirical", 0.2): ("0.865 ± 0.0074", "0.872 ± 0.0100"),
    (4, "theoretical", 0.2): ("0.861 ± 0.0077", "0.875 ± 0.0088"),
}


def report_training(run: Reproduction) -> None:
    """Run the experiments on 100 training samples, and write their tables and figures."""
    adam_curves = run_experiment(run, "training", SETTINGS_GRID, n_draws=20, epochs=1000)
    gd_curves = run_experiment(
        run, "training-gd", SETTINGS_GRID, n_draws=20, epochs=100, optimizer="gd"
    )
    _write_curve_figures(run, adam_curves, gd_curves)
    _write_effect_tables(run, adam_curves, gd_curves)
    _write_depth_table(run, adam_curves)
    _write_source_table(run, adam_curves, gd_curves)
    _write_penalty_drift_table(run, adam_curves)
    _report_accuracy(run, adam_curves)
    _report_parameter_shift(run)


def _write_curve_figures(
    run: Reproduction, adam_curves: LearningCurves, gd_curves: LearningCurves
) -> None:
    for metric in ("train loss", "penalty", "train accuracy", "test accuracy"):
        figure_name = f"{metric.replace(' ', '-')}-curves"
        caption = f"The {metric} under Adam at 0.05. {BANDS_NOTE}"
        run.write_figure(figure_name, plot_curve_grid(adam_curves, metric), caption)
    for figure_name, curves, optimizer_description in [
        ("speed-adam", adam_curves, "Adam"),
        ("speed-gd", gd_curves, "gradient descent at 0.1"),
    ]:
        caption = (
            f"The change in train loss from C = 0, under {optimizer_description}. "
            f"Below 0 is faster. {BANDS_NOTE}"
        )
        run.write_figure(figure_name, plot_curve_grid(curves, "train loss", paired=True), caption)


def _write_effect_tables(
    run: Reproduction, adam_curves: LearningCurves, gd_curves: LearningCurves
) -> None:
    def write_table(
        name: str, curves: LearningCurves, metric: str, caption: str, *, epoch: int
    ) -> None:
        run.write_table(
            name, build_effect_table(curves, metric, epoch), f"{caption} {STATISTICS_NOTE}"
        )

    write_table(
        "early-loss", adam_curves, "train loss", "Eq. 15 at epoch 20, under Adam.", epoch=20
    )
    write_table(
        "early-loss-gd",
        gd_curves,
        "train loss",
        "Eq. 15 at epoch 20, under gradient descent.",
        epoch=20,
    )
    write_table("loss-at-200", adam_curves, "train loss", "Eq. 15 at epoch 200.", epoch=200)
    write_table(
        "lowest-loss", adam_curves, "lowest loss", "The least Eq. 15 in 1,000 epochs.", epoch=1000
    )
    write_table("final-penalty", adam_curves, "penalty", "Eq. 13 at epoch 1,000.", epoch=1000)
    write_table(
        "test-accuracy", adam_curves, "test accuracy", "Test accuracy at epoch 200.", epoch=200
    )


def _write_depth_table(run: Reproduction, curves: LearningCurves) -> None:
    rows = []
    for source, strength in product(SYMMETRY_SOURCES, STRENGTHS):
        deep_setting = (4, source, strength)
        shallow_setting = (2, source, strength)
        comparison = compare_settings(curves, "lowest loss", deep_setting, shallow_setting)
        rows.append({"S": source, "C": f"{strength:g}", "depth 4 minus depth 2": comparison})
    run.write_table("depth", rows, f"The least Eq. 15 in 1,000 epochs. {STATISTICS_NOTE}")


def _write_source_table(
    run: Reproduction, adam_curves: LearningCurves, gd_curves: LearningCurves
) -> None:
    rows = []
    for depth, strength in product(DEPTHS, STRENGTHS[1:]):
        theoretical = (depth, "theoretical", strength)
        empirical = (depth, "empirical", strength)
        row: TableRow = {"depth": depth, "C": f"{strength:g}"}
        row["loss at 20"] = compare_settings(
            adam_curves, "train loss", theoretical, empirical, epoch=20
        )
        row["loss at 20, gradient descent"] = compare_settings(
            gd_curves, "train loss", theoretical, empirical, epoch=20
        )
        row["lowest loss"] = compare_settings(adam_curves, "lowest loss", theoretical, empirical)
        row["final penalty"] = compare_settings(adam_curves, "penalty", theoretical, empirical)
        rows.append(row)
    caption = f"The effect of the source of rho_in. {STATISTICS_NOTE}"
    run.write_table("theoretical-minus-empirical", rows, caption)


def _write_penalty_drift_table(run: Reproduction, curves: LearningCurves) -> None:
    rows = []
    for depth, source in product(DEPTHS, SYMMETRY_SOURCES):
        setting = (depth, source, 0.0)
        initial_penalties = curves.compute_draw_means("penalty", setting, epoch=1)
        final_penalties = curves.compute_draw_means("penalty", setting)
        row = build_setting_cells(setting)
        row["first"] = summarize(initial_penalties)
        row["change"] = paper_test(final_penalties, initial_penalties)
        rows.append(row)
    caption = f"Eq. 13 from the first to the last epoch, at C = 0. {STATISTICS_NOTE}"
    run.write_table("penalty-drift", rows, caption)


def _report_accuracy(run: Reproduction, curves: LearningCurves) -> None:
    """Compare the accuracies in `curves` with the published ones, and with the control W = I."""
    multistart_curves = run_experiment(
        run, "starts", _PUBLISHED_ACCURACIES, n_draws=5, n_starts=20, epochs=200
    )
    identity_accuracies = _run_identity_control(run)
    rows = []
    for setting, (published_train, published_test) in _PUBLISHED_ACCURACIES.items():
        train_accuracies = curves.compute_draw_means("train accuracy", setting, epoch=200)
        test_accuracies = curves.compute_draw_means("test accuracy", setting, epoch=200)
        start_accuracies = multistart_curves.get_start_values("test accuracy", setting)
        n_draws = len(test_accuracies)
        row = build_setting_cells(setting) | {
            "published train": published_train,
            "published test": published_test,
            "train": summarize(train_accuracies),
            "test": summarize(test_accuracies),
            "worst draw": test_accuracies.min(),
            "best draw": test_accuracies.max(),
            "std over starts": float(np.median(start_accuracies.std(axis=1, ddof=1))),
            "test minus W = I": paper_test(test_accuracies, identity_accuracies[:n_draws]),
        }
        rows.append(row)
    caption = (
        "Accuracy at epoch 200. The published spread is over starts on one draw. Its counterpart "
        "is `std over starts`: of the test accuracy over 20 starts, as the median of 5 draws."
    )
    run.write_table("accuracy", rows, f"{caption} {STATISTICS_NOTE}")
    _write_identity_table(run, identity_accuracies)


def _run_identity_control(run: Reproduction) -> np.ndarray:
    """Return the test accuracy of W = I on each draw."""
    draw_batches = np.arange(200).reshape(10, 20).tolist()
    if run.quick:
        draw_batches = [[0, 1, 2]]
    tasks = [{"draws": draws} for draws in draw_batches]
    results = run.run_tasks("identity", compute_identity_accuracy, tasks)
    return np.concatenate([result["accuracy"] for result in results])


def _write_identity_table(run: Reproduction, accuracies: np.ndarray) -> None:
    minimum, median, maximum = np.quantile(accuracies, [0, 0.5, 1]).tolist()
    row = {
        "draws": len(accuracies),
        "test accuracy": summarize(accuracies),
        "worst": minimum,
        "median": median,
        "best": maximum,
        "share at or above 0.875": float(np.mean(accuracies >= 0.875)),
    }
    run.write_table("identity", [row], "The control W = I, which is not trained at all.")


def _report_parameter_shift(run: Reproduction) -> None:
    epochs = 100
    if run.quick:
        epochs = 2
    tasks = [
        {"diff_method": diff_method, "epochs": epochs, "seed": 0}
        for diff_method in (None, "parameter-shift")
    ]
    adjoint_result, shift_result = run.run_tasks("parameter-shift", record_trajectory, tasks)
    row: TableRow = {"epochs": epochs}
    for quantity in ("weights", "loss"):
        max_difference = np.abs(adjoint_result[quantity] - shift_result[quantity]).max()
        row[f"largest gap in {quantity}"] = f"{max_difference:.1e}"
    caption = (
        "One run at C = 0.2 by the paper's parameter-shift rule, against the adjoint gradient of "
        "every other run. The penalty's gradient is computed classically in both."
    )
    run.write_table("parameter-shift", [row], caption)
