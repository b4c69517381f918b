"""The symmetry paper's QGAN experiment: the penalty's effect on a generator of handwritten threes.

Distances here are computed on pixels. The paper reports FID, so the two are not comparable.
"""

from itertools import product

import numpy as np
from scipy.stats import unitary_group
from sklearn.datasets import load_digits

from .._core.arrays import split_range
from .._core.table import TableRow
from ..estimators import PatchQGAN
from ..plots import curve, plot_images
from ..plots.style import create_panels, style_axes
from ..qgan import DISTANCE_NAMES, frechet_distance
from ..stats import compare_paired, paper_test, summarize
from .runner import Reproduction

# The penalty strength of each setting, by name.
_SWEEP_STRENGTHS = {f"C = {strength:g}": strength for strength in (0, 0.2, 0.4, 0.6, 0.8, 1)}
# The paper does not say whether it averages or sums the eight penalties. We average, so its C = 1
# is our 8 if it sums. The unrelated S is a control that is independent of the noise distribution.
_EXTRA_STRENGTHS = {"C = 1, summed": 8, "C = 1, unrelated S": 1}
_BASELINE = "C = 0"
_FULL_STRENGTH = "C = 1"
_PUBLISHED_FID = {_BASELINE: "353.95 ± 21.91", _FULL_STRENGTH: "354.66 ± 20.87"}

_N_SNAPSHOTS = 25
_N_GENERATED_IMAGES = 1000
_N_DISPLAYED_IMAGES = 8

type Results = dict[str, dict[str, np.ndarray]]
"""Arrays by setting and then by metric. The first axis indexes the runs."""


def split_threes() -> dict[str, np.ndarray]:
    """Split scikit-learn's 183 threes, scaled to [0, 1]: 91 train, 46 validation and 46 test."""
    digits = load_digits()
    threes = digits.images[digits.target == 3] / 16
    shuffled_threes = np.random.default_rng(0).permutation(threes)
    train, validation, test = np.split(shuffled_threes, [91, 137])
    return {"train": train, "validation": validation, "test": test}


def train_qgan(strength: float, unrelated: bool, seed: int, steps: int) -> dict[str, np.ndarray]:
    """Train one QGAN with the paper's settings.

    Args:
        strength: The penalty strength C.
        unrelated: Whether S is a random unitary instead of the spectral symmetry.
        seed: Fixes the initial weights, the batches and the noise, whatever the strength.
        steps: The number of training steps.

    Returns:
        The training history, and for each snapshot the `"distance"` to the test images and some
        `"samples"`.
    """
    threes = split_threes()
    symmetry = "spectral"
    if unrelated:
        symmetry = unitary_group.rvs(32, random_state=seed)
    model = PatchQGAN(
        preset="paper",
        strength=strength,
        symmetry=symmetry,
        track_penalty=True,
        steps=steps,
        snapshot_every=steps // _N_SNAPSHOTS,
        progress=False,
        random_state=seed,
    )
    model.fit(threes["train"])
    images_by_snapshot = np.array(
        [model.sample(_N_GENERATED_IMAGES, step=step) for step in model.snapshot_steps_]
    )
    distances = [frechet_distance(images, threes["test"]) for images in images_by_snapshot]
    return model.history_ | {
        "distance": np.array(distances),
        "samples": images_by_snapshot[:, :_N_DISPLAYED_IMAGES],
    }


def reproduce(run: Reproduction) -> None:
    """Train at each strength, and write the curves, the samples and the significance tests."""
    n_runs = 10
    steps = 500
    if run.quick:
        n_runs = 3
        steps = 25
    results = _train_all_settings(run, n_runs, steps)
    snapshot_steps = np.linspace(0, steps, _N_SNAPSHOTS + 1).astype(int)
    measures = {name: _compute_measures(runs, snapshot_steps) for name, runs in results.items()}
    _write_strength_table(run, measures)
    _write_significance_table(run, measures)
    _write_curves_figure(run, results, snapshot_steps)
    _write_samples_figure(run, results, snapshot_steps)


def _train_all_settings(run: Reproduction, n_runs: int, steps: int) -> Results:
    strengths = _SWEEP_STRENGTHS | _EXTRA_STRENGTHS
    tasks = [
        {"strength": strength, "unrelated": "unrelated" in name, "seed": seed, "steps": steps}
        for name, strength in strengths.items()
        for seed in range(n_runs)
    ]
    task_results = run.run_tasks("qgan", train_qgan, tasks)
    results: Results = {}
    for name, task_slice in zip(strengths, split_range(len(tasks), n_runs), strict=True):
        runs = task_results[task_slice]
        results[name] = {
            metric: np.array([result[metric] for result in runs]) for metric in runs[0]
        }
    return results


def _compute_measures(
    runs: dict[str, np.ndarray], snapshot_steps: np.ndarray
) -> dict[str, np.ndarray]:
    """Reduce the curves in `runs` to one value per run, by table column."""
    steps = snapshot_steps[-1]
    early_steps = f"{snapshot_steps[1]} to {snapshot_steps[5]}"
    return {
        f"generator loss, last {steps // 5} steps": runs["loss"][:, -steps // 5 :].mean(axis=1),
        "penalty at the end": runs["penalty"][:, -1],
        f"distance at step {steps}": runs["distance"][:, -1],
        f"distance at step {snapshot_steps[20]}": runs["distance"][:, 20],
        f"mean distance, steps {early_steps}": runs["distance"][:, 1:6].mean(axis=1),
    }


def _write_strength_table(run: Reproduction, measures: Results) -> None:
    rows = []
    for name, setting_measures in measures.items():
        row: TableRow = {"setting": name}
        for measure, values in setting_measures.items():
            row[measure] = summarize(values)
        row["published FID (another scale)"] = _PUBLISHED_FID.get(name)
        rows.append(row)
    caption = (
        "Mean ± standard deviation over runs. Distance is the pixel Fréchet distance between "
        f"{_N_GENERATED_IMAGES} generated images and 46 held-out threes; it is not FID."
    )
    run.write_table("strengths", rows, caption)


def _write_significance_table(run: Reproduction, measures: Results) -> None:
    rows = []
    for name, measure in product((_FULL_STRENGTH, *_EXTRA_STRENGTHS), measures[_BASELINE]):
        if "penalty" in measure and "unrelated" in name:
            continue  # Penalties for different S are not comparable.
        values = measures[name][measure]
        baseline_values = measures[_BASELINE][measure]
        unpaired = paper_test(values, baseline_values, paired=False)
        rows.append(
            {
                "setting": name,
                "measure": measure,
                "paired t": compare_paired(values, baseline_values),
                "unpaired": unpaired,
                "unpaired test": unpaired.test,
            }
        )
    caption = (
        "Each setting minus C = 0, with 95% intervals, and no correction for the number of tests. "
        "The paper's p = 0.942 for the final FID is what an unpaired t test gives on its figures."
    )
    run.write_table("significance", rows, caption)


def _write_curves_figure(run: Reproduction, results: Results, snapshot_steps: np.ndarray) -> None:
    figure, grid = create_panels(1, 3)
    loss_ax, penalty_ax, distance_ax = grid[0]
    window_size = snapshot_steps[1]
    for index, name in enumerate(_SWEEP_STRENGTHS):
        runs = results[name]
        n_runs = len(runs["loss"])
        smoothed_loss = runs["loss"].reshape(n_runs, -1, window_size).mean(axis=2)
        curve(smoothed_loss, x=snapshot_steps[1:], index=index, ax=loss_ax)
        curve(runs["penalty"], index=index, label=name, ax=penalty_ax)
        if name in (_BASELINE, _FULL_STRENGTH):
            curve(runs["distance"], x=snapshot_steps, index=index, label=name, ax=distance_ax)
    style_axes(
        loss_ax, xlabel="training step", ylabel=f"generator loss, mean of {window_size} steps"
    )
    style_axes(penalty_ax, xlabel="training step", ylabel="penalty")
    style_axes(distance_ax, xlabel="training step", ylabel=DISTANCE_NAMES["pixels"])
    run.write_figure("curves", figure, "Means over the runs, with bands of one standard deviation.")


def _write_samples_figure(run: Reproduction, results: Results, snapshot_steps: np.ndarray) -> None:
    figure, grid = create_panels(1, 2, size=(4.6, 4.2))
    snapshot_indices = [0, 5, 10, 15, 20, 25]
    row_labels = [*snapshot_steps[snapshot_indices], "real"]
    real_images = split_threes()["test"][:_N_DISPLAYED_IMAGES]
    for ax, name in zip(grid[0], (_BASELINE, _FULL_STRENGTH), strict=True):
        generated_images = results[name]["samples"][0, snapshot_indices]
        plot_images([*generated_images, real_images], labels=row_labels, pixel_range=(0, 1), ax=ax)
        ax.set(title=name, xlabel="noise vector", ylabel="training step")
    run.write_figure(
        "samples", figure, "The run with seed 0, on the same noise vectors throughout."
    )
