"""Define and run the searches and the baselines."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ...estimators import QCNNSearch
from ..runner import Reproduction
from .baselines import run_baseline
from .inputs import INPUT_FORMS, load_split

PRESETS = ("paper", "default")
METHODS = ("pso", "random")

BLOCKS_BY_GATE_COUNT = {3: ("hkp1",), 6: ("hkp4", "hkp5"), 8: ("hkp6",), 10: ("hkp7", "hkp8")}
"""The published blocks. Where two have the same size, the paper does not say which it quotes."""

BLOCK_BY_PARAMETER_COUNT = {12: "hkp1", 18: "hkp3", 36: "hkp8"}

HKP_VARIANTS: dict[str, dict[str, Any]] = {
    "labels swapped": {"positive": 0},
    "rate 0.01": {"rate": 0.01},
    "5x steps": {"steps": 5},
    "5x steps, rate 0.05": {"steps": 5, "rate": 0.05},
}
"""Changes to HKP's training settings that might explain their results. `steps` is a multiplier."""

# The paper gives no swarm size. These settings let all 320 searches finish in minutes, and are well
# below those of the default preset.
_SEARCH_BUDGET = {"n_particles": 8, "n_iterations": 5, "n_finalists": 2}
_QUICK_SEARCH_BUDGET = {"n_particles": 3, "n_iterations": 1, "steps": 5, "refit_steps": 0}

type Task = dict[str, Any]
"""The keyword arguments of one search or baseline."""

type Record = dict[str, Any]
"""A task merged with its result."""


@dataclass(frozen=True)
class Results:
    """The records of all searches and baselines, with the data sets and block sizes they cover."""

    datasets: tuple[str, ...]
    gate_counts: tuple[int, ...]
    searches: list[Record]
    baselines: list[Record]

    def get_search_accuracies(self, **filters: object) -> list[float]:
        """Return the test accuracies of the searches that match `filters`."""
        return _collect_accuracies(filter_records(self.searches, **filters))

    def get_baseline_accuracies(self, **filters: object) -> list[float]:
        """Return the test accuracies of the baselines that match `filters`."""
        return _collect_accuracies(filter_records(self.baselines, **filters))


def filter_records(records: Iterable[Record], **filters: object) -> list[Record]:
    """Return the `records` that contain every key and value of `filters`."""
    return [
        record
        for record in records
        if all(record.get(key) == value for key, value in filters.items())
    ]


def _collect_accuracies(records: Iterable[Record]) -> list[float]:
    return [accuracy for record in records for accuracy in record["accuracies"]]


def run_experiments(run: Reproduction) -> Results:
    """Run the searches and baselines that are not yet stored, and return all results."""
    datasets: tuple[str, ...] = ("Fashion-MNIST", "MNIST")
    gate_counts: tuple[int, ...] = (3, 6, 8, 10)
    seeds = [0, 1, 2, 3, 4]
    search_budget = _SEARCH_BUDGET
    baseline_steps = 200
    if run.quick:
        datasets = ("digits",)
        gate_counts = (3,)
        seeds = [0, 1]
        search_budget = _QUICK_SEARCH_BUDGET
        baseline_steps = 2

    for dataset in datasets:  # Any download happens here, once, and not in each worker.
        split = load_split(dataset, INPUT_FORMS[0], run.data_directory)
        run.verify_dataset(dataset, [array.round(6) for array in split])

    search_keys = ("dataset", "form", "n_gates", "preset", "method", "random_state")
    search_tasks = [
        dict(zip(search_keys, values, strict=True)) | search_budget
        for values in product(datasets, INPUT_FORMS, gate_counts, PRESETS, METHODS, seeds)
    ]
    search_results = run.run_tasks(
        "searches", partial(_run_search, run.data_directory), search_tasks
    )
    searches = [task | result for task, result in zip(search_tasks, search_results, strict=True)]

    baseline_tasks = [
        {"dataset": dataset, "form": form} | task
        for dataset, form in product(datasets, INPUT_FORMS)
        for task in _build_baseline_tasks(form, gate_counts, seeds, baseline_steps)
    ]
    baseline_results = run.run_tasks(
        "baselines", partial(run_baseline, run.data_directory), baseline_tasks
    )
    baselines = [
        task | {"accuracies": accuracies}
        for task, accuracies in zip(baseline_tasks, baseline_results, strict=True)
    ]
    return Results(datasets, gate_counts, searches, baselines)


def _build_baseline_tasks(
    form: str, gate_counts: Iterable[int], seeds: list[int], steps: int
) -> list[Task]:
    blocks = [block for n_gates in gate_counts for block in BLOCKS_BY_GATE_COUNT[n_gates]]
    all_blocks = sorted({*blocks, *BLOCK_BY_PARAMETER_COUNT.values()})
    training_options = {"seeds": seeds, "steps": steps, "variant": None}
    tasks: list[Task] = [{"model": "logistic", "variant": None}]
    for n_features in (8, 16):
        tasks.append({"model": "cnn", "n_features": n_features, **training_options})
    for model, block in product(("hkp", "gpz"), all_blocks):
        tasks.append({"model": model, "block": block, **training_options})
    if form == "strip":
        tasks += _build_hkp_variant_tasks(blocks, n_seeds=4 * len(seeds), steps=steps)
    return tasks


def _build_hkp_variant_tasks(blocks: list[str], *, n_seeds: int, steps: int) -> list[Task]:
    variants = {"as published": {}, **HKP_VARIANTS}
    tasks = []
    for block, (variant, overrides) in product(blocks, variants.items()):
        task: Task = {"model": "hkp", "seeds": list(range(n_seeds)), **overrides}
        task["block"] = block
        task["steps"] = steps * overrides.get("steps", 1)
        task["variant"] = variant
        tasks.append(task)
    return tasks


def _run_search(data_directory: Path | None, dataset: str, form: str, **settings: Any) -> Record:
    X, y, X_test, y_test = load_split(dataset, form, data_directory)
    search = QCNNSearch(preprocess=None, progress=False, **settings).fit(X, y)
    best_model = search.best_estimator_
    n_parameters = len(best_model.weights_)
    if best_model.training_config_.train_readout:
        n_parameters += 2  # The scale and the offset.
    return {
        "accuracies": [100 * search.score(X_test, y_test)],
        "n_parameters": n_parameters,
        "search": search,
    }
