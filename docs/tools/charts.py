"""The chart of each table on the evidence pages."""

from functools import partial

from .plotting import plot_bars, plot_panels, plot_points, plot_speed_up_heatmap

GAIN_LABEL = "gain in test accuracy (points)"
ACCURACY_LABEL = "test accuracy (%)"

plot_gains = partial(plot_points, xlabel=f"{GAIN_LABEL}, with its 95% interval", reference=0)
plot_accuracies = partial(plot_points, xlabel=ACCURACY_LABEL)
plot_speed_ups = partial(
    plot_bars, column="Speed-up", xlabel="baseline's time over ours", reference=1
)
plot_step_times = partial(
    plot_bars, column="Step (ms)", xlabel="time of one step (ms)", n_label_columns=2, log=True
)


def format_numeric_labels(table, template):
    """Return a copy of `table` in which `template` formats each number of the first column."""
    label_header = next(iter(table))
    labels = list(table[label_header])
    for index, label in enumerate(labels):
        if label[0].isdigit():
            labels[index] = template.format(label)
    return table | {label_header: labels}


def plot_study_power(table):
    table = format_numeric_labels(table, "{} samples")
    return plot_points(table, columns=slice(3, None), xlabel="gain in test accuracy", reference=0)


def plot_few_shot_accuracy(table):
    table = format_numeric_labels(table, "target_shots={}")
    return plot_accuracies(table, columns=["Exact", "100 shots"])


def plot_rerank_accuracy(table):
    table = format_numeric_labels(table, "seed {}")
    legend_labels = {"Without: device %": "without", "With: device %": "with rerank"}
    return plot_accuracies(table, columns=legend_labels)


def plot_measured_penalty(table):
    table = format_numeric_labels(table, "seed {}")
    estimates = zip(table["Measured"], table["Standard error"], strict=True)
    table["Measured"] = [f"{value} ± {error}" for value, error in estimates]
    return plot_points(table, columns=["Exact", "Measured"], xlabel="squared, normalised penalty")


def plot_hkp_accuracy(table):
    headers = [header for header in list(table)[1:] if "best" not in header]
    return plot_accuracies(table, columns=headers)


# For each figure's name, the function that plots its parsed table.
CHARTS = {
    "group-gains": partial(
        plot_gains,
        columns={"twirl": "twirl", "outputs": "output penalty", "augment": "augmentation"},
        title="What a known symmetry gains with 40 labels",
    ),
    "group-controls": partial(plot_panels, xlabel=GAIN_LABEL, reference=0),
    "group-qnode": partial(plot_gains, columns=["outputs"]),
    "group-qcnn": partial(plot_gains, columns={"twirl": "twirl", "augment": "augmentation"}),
    "discovery-true": partial(plot_gains, columns=["discovered group"]),
    "discovery-wrong": plot_gains,
    "discovery-rates": partial(plot_points, xlabel="times accepted, of 100"),
    "unitary-synthetic": partial(plot_accuracies, columns=["Default preset", "Sign readout"]),
    "unitary-real": partial(plot_gains, columns=slice(3, None)),
    "unitary-default": partial(
        plot_gains,
        columns={"change, 20 samples": "20 samples", "change, 100 samples": "100 samples"},
    ),
    "study-power": plot_study_power,
    "models-tables": partial(plot_panels, xlabel="accuracy (%)"),
    "models-regression": partial(plot_panels, xlabel="R²"),
    "models-phases": partial(plot_panels, xlabel=ACCURACY_LABEL),
    "search-accuracy": partial(
        plot_panels, xlabel=ACCURACY_LABEL, lower_limits=[99, 96, 90, 85, 75]
    ),
    "search-differences": partial(plot_panels, xlabel="swarm minus control (points)", reference=0),
    "search-efficiency": partial(
        plot_points, columns=["Final loss", "After the refit"], xlabel="validation loss"
    ),
    "search-regret": partial(
        plot_points, columns=slice(2, None), xlabel="excess validation loss", reference=0
    ),
    "qgan-quality": partial(plot_panels, xlabel="mean and standard deviation"),
    "noise-accuracy": partial(plot_accuracies, columns=slice(2, None)),
    "noise-fidelity": partial(plot_panels, columns=slice(3, None), xlabel="percent", reference=0),
    "hardware-shots": plot_few_shot_accuracy,
    "hardware-jobs": partial(plot_panels, columns=slice(2, None), xlabel="", reference=0),
    "hardware-rerank": plot_rerank_accuracy,
    "hardware-measured": plot_measured_penalty,
    "speed-loops": partial(plot_speed_ups, log=True),
    "speed-steps": plot_step_times,
    "speed-features": partial(plot_speed_up_heatmap, n_label_columns=2),
    "speed-grid": plot_speed_up_heatmap,
    "speed-cores": partial(plot_speed_ups, xlabel="time on one core over time on two"),
    "speed-qgan": plot_step_times,
    "speed-lightning": plot_speed_ups,
    "speed-density": partial(plot_speed_ups, log=True),
    "scaling-growth": partial(
        plot_points,
        columns={"Seconds": "usual size", "At 10x": "ten times"},
        xlabel="seconds",
        log=True,
    ),
    "scaling-penalty": partial(
        plot_bars, column="Gradient (s)", xlabel="seconds for one gradient", log=True
    ),
    "scaling-twirl": partial(
        plot_bars, column="Twirl over no symmetry", xlabel="time over no symmetry", reference=1
    ),
    "paper-accuracy": partial(
        plot_points, columns=["Published, test", "Ours, test"], xlabel="test accuracy"
    ),
    "paper-search": plot_accuracies,
    "paper-hkp": plot_hkp_accuracy,
}
