"""The paper's Tables 3 to 7 beside our results, and the controls that the paper lacks."""

from itertools import product

import numpy as np

from ..._core.table import TableRow
from ...stats import Summary, compare_paired, summarize
from ..runner import Reproduction
from . import published
from .baselines import count_cnn_parameters
from .experiments import (
    BLOCK_BY_PARAMETER_COUNT,
    BLOCKS_BY_GATE_COUNT,
    HKP_VARIANTS,
    METHODS,
    PRESETS,
    Results,
    filter_records,
)
from .inputs import INPUT_FORMS

_ACCURACY_NOTE = "Test accuracy in percent: mean and standard deviation over seeds."
_METHOD_LABELS = {"pso": "PSO", "random": "random"}


def write_tables(run: Reproduction, results: Results) -> None:
    """Write all tables of `results` to `run`."""
    for number, dataset in enumerate(results.datasets, start=3):
        caption = f"{dataset}, by gates in a block. {_ACCURACY_NOTE} GPZ is our reconstruction."
        run.write_table(
            f"table-{number}", _build_gate_count_table(results, dataset), caption, digits=2
        )
    for number, dataset in enumerate(results.datasets, start=5):
        caption = (
            f"{dataset}, by trained parameters. {_ACCURACY_NOTE} Winners of all block sizes are "
            "pooled, and the default preset's scale and offset are counted."
        )
        rows = _build_parameter_count_table(results, dataset)
        run.write_table(f"table-{number}", rows, caption, digits=2)
    caption = f"Against classical models. {_ACCURACY_NOTE}"
    run.write_table("table-7", _build_classical_table(results), caption, digits=2)
    caption = "PSO minus random search with equal settings and seeds, in points of test accuracy."
    run.write_table("swarm-against-random", _build_random_search_table(results), caption, digits=2)
    caption = (
        f"HKP-QCNN on its own input, by its recipe and with one thing changed. {_ACCURACY_NOTE}"
    )
    run.write_table("hkp-on-the-strip", _build_hkp_variant_table(results), caption, digits=2)


def _summarize_if_any(accuracies: list[float]) -> Summary | None:
    if not accuracies:
        return None
    return summarize(accuracies)


def _build_published_cells(
    table: dict[str, dict[int, published.AccuracyTriple]], dataset: str, count: int
) -> TableRow:
    hkp, gpz, pso = table.get(dataset, {}).get(count, (None, None, None))
    return {"HKP published": hkp, "GPZ published": gpz, "PSO published": pso}


def _build_fixed_block_cells(
    results: Results, dataset: str, form: str, block: str | None
) -> TableRow:
    cells = {}
    for model in ("hkp", "gpz"):
        accuracies = results.get_baseline_accuracies(
            model=model, dataset=dataset, form=form, block=block, variant=None
        )
        cells[model.upper()] = _summarize_if_any(accuracies)
    return cells


def _build_gate_count_table(results: Results, dataset: str) -> list[TableRow]:
    rows = []
    for form, n_gates in product(INPUT_FORMS, results.gate_counts):
        search_cells = {}
        for preset, method in product(PRESETS, METHODS):
            accuracies = results.get_search_accuracies(
                dataset=dataset, form=form, n_gates=n_gates, preset=preset, method=method
            )
            search_cells[f"{_METHOD_LABELS[method]}, {preset}"] = _summarize_if_any(accuracies)
        for block in BLOCKS_BY_GATE_COUNT[n_gates]:
            row: TableRow = {"input": form, "k": n_gates, "fixed block": block}
            row |= _build_published_cells(published.ACCURACY_BY_GATES, dataset, n_gates)
            row |= _build_fixed_block_cells(results, dataset, form, block)
            row |= search_cells
            rows.append(row)
    return rows


def _build_parameter_count_table(results: Results, dataset: str) -> list[TableRow]:
    rows = []
    for form in INPUT_FORMS:
        records = filter_records(results.searches, dataset=dataset, form=form, method="pso")
        parameter_counts = {record["n_parameters"] for record in records}
        parameter_counts.update(BLOCK_BY_PARAMETER_COUNT)
        parameter_counts.update(published.ACCURACY_BY_PARAMETERS.get(dataset, ()))
        for n_parameters in sorted(parameter_counts):
            block = BLOCK_BY_PARAMETER_COUNT.get(n_parameters)
            row: TableRow = {"input": form, "parameters": n_parameters}
            row |= _build_published_cells(published.ACCURACY_BY_PARAMETERS, dataset, n_parameters)
            row |= _build_fixed_block_cells(results, dataset, form, block)
            for preset in PRESETS:
                accuracies = results.get_search_accuracies(
                    dataset=dataset,
                    form=form,
                    method="pso",
                    n_parameters=n_parameters,
                    preset=preset,
                )
                row[f"PSO, {preset}"] = _summarize_if_any(accuracies)
                row[f"winners, {preset}"] = len(accuracies)
            rows.append(row)
    return rows


def _build_classical_table(results: Results) -> list[TableRow]:
    n_gates = results.gate_counts[-1]
    rows = []
    for dataset, form in product(results.datasets, INPUT_FORMS):
        row: TableRow = {"data": dataset, "input": form}
        row["CNN published"] = published.CNN_ACCURACY.get(dataset)
        for n_features in (8, 16):
            accuracies = results.get_baseline_accuracies(
                model="cnn", dataset=dataset, form=form, n_features=n_features
            )
            n_parameters = count_cnn_parameters(n_features)
            row[f"CNN, {n_parameters} parameters"] = _summarize_if_any(accuracies)
        (logistic_accuracy,) = results.get_baseline_accuracies(
            model="logistic", dataset=dataset, form=form
        )
        row["logistic, 257 parameters"] = logistic_accuracy
        for preset in PRESETS:
            accuracies = results.get_search_accuracies(
                dataset=dataset, form=form, n_gates=n_gates, preset=preset, method="pso"
            )
            row[f"PSO, {preset}, k = {n_gates}"] = _summarize_if_any(accuracies)
        rows.append(row)
    return rows


def _build_random_search_table(results: Results) -> list[TableRow]:
    rows = []
    for dataset, form, preset in product(results.datasets, INPUT_FORMS, PRESETS):
        # A seed fixes the split and the first round at every k, so seeds are the independent units.
        seed_means = {}
        for method in METHODS:
            accuracies = results.get_search_accuracies(
                dataset=dataset, form=form, preset=preset, method=method
            )
            by_gate_count = np.reshape(accuracies, (len(results.gate_counts), -1))
            seed_means[method] = by_gate_count.mean(axis=0)
        row: TableRow = {"data": dataset, "input": form, "preset": preset}
        row["difference, mean over k"] = compare_paired(seed_means["pso"], seed_means["random"])
        rows.append(row)
    return rows


def _build_hkp_variant_table(results: Results) -> list[TableRow]:
    rows = []
    for dataset, n_gates in product(results.datasets, results.gate_counts):
        published_cells = _build_published_cells(published.ACCURACY_BY_GATES, dataset, n_gates)
        for block in BLOCKS_BY_GATE_COUNT[n_gates]:
            filters = {"model": "hkp", "dataset": dataset, "form": "strip", "block": block}
            accuracies = results.get_baseline_accuracies(variant="as published", **filters)
            row: TableRow = {
                "data": dataset,
                "block": block,
                "published": published_cells["HKP published"],
                "runs": len(accuracies),
                "ours": _summarize_if_any(accuracies),
                "best of the first five": max(accuracies[:5]),
            }
            for variant in HKP_VARIANTS:
                variant_accuracies = results.get_baseline_accuracies(variant=variant, **filters)
                row[variant] = _summarize_if_any(variant_accuracies)
            rows.append(row)
    return rows
