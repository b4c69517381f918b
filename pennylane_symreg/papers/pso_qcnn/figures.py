"""The paper's Figs. 5 to 10, from the searches on the 16x16 input."""

from collections.abc import Callable
from itertools import product

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...estimators import QCNNSearch
from ...plots import plot_block, plot_circuit, plot_convergence, plot_particles
from ...plots.style import create_panels
from ..runner import Reproduction
from .experiments import METHODS, PRESETS, Results, filter_records
from .inputs import INPUT_FORMS


def write_figures(run: Reproduction, results: Results) -> None:
    """Write all figures of `results` to `run`. A figure of one search shows the first seed."""
    for number, dataset in enumerate(results.datasets, start=5):
        caption = f"{dataset}: the winning blocks, without their identities."
        run.write_figure(f"figure-{number}", _plot_block_grid(results, dataset), caption)
    for number, dataset in enumerate(results.datasets, start=7):
        caption = f"{dataset}: convergence, as mean and standard deviation over seeds."
        run.write_figure(f"figure-{number}", _plot_convergence_grid(results, dataset), caption)

    dataset = results.datasets[0]
    n_gates = results.gate_counts[0]
    searches = {preset: _get_searches(results, dataset, n_gates, preset)[0] for preset in PRESETS}
    caption_prefix = f"{dataset}, k = {n_gates}"
    particles_figure = _plot_presets(plot_particles, searches)
    run.write_figure("figure-9", particles_figure, f"{caption_prefix}: the particles.")
    circuit_figure = _plot_presets(plot_circuit, searches)
    run.write_figure("figure-10", circuit_figure, f"{caption_prefix}: the winner.")


def _get_searches(
    results: Results, dataset: str, n_gates: int, preset: str, method: str = "pso"
) -> list[QCNNSearch]:
    records = filter_records(
        results.searches,
        form=INPUT_FORMS[0],
        dataset=dataset,
        n_gates=n_gates,
        preset=preset,
        method=method,
    )
    return [record["search"] for record in records]


def _plot_block_grid(results: Results, dataset: str) -> Figure:
    figure, grid = create_panels(len(results.gate_counts), len(PRESETS), size=(5.5, 1.5))
    for (n_gates, preset), ax in zip(product(results.gate_counts, PRESETS), grid.flat, strict=True):
        plot_block(_get_searches(results, dataset, n_gates, preset)[0], ax=ax)
        ax.set_title(f"k = {n_gates}, {preset} preset", fontsize="medium")
    return figure


def _plot_convergence_grid(results: Results, dataset: str) -> Figure:
    figure, grid = create_panels(
        len(PRESETS), len(results.gate_counts), size=(3.4, 3), sharey="row"
    )
    for (preset, n_gates), ax in zip(product(PRESETS, results.gate_counts), grid.flat, strict=True):
        for method in METHODS:
            searches = _get_searches(results, dataset, n_gates, preset, method)
            plot_convergence(searches, metric="accuracy", label=method, ax=ax)
        ax.set_title(f"k = {n_gates}, {preset} preset", fontsize="medium")
    return figure


def _plot_presets(plot_search: Callable[..., Axes], searches: dict[str, QCNNSearch]) -> Figure:
    """Draw one panel with `plot_search` for each of `searches`, which are keyed by preset."""
    figure, grid = create_panels(len(searches), size=(9, 3.8))
    for (preset, search), ax in zip(searches.items(), grid.flat, strict=True):
        plot_search(search, ax=ax)
        ax.set_title(f"{preset} preset", loc="left", fontsize="medium")
    return figure
