"""Select the labelled samples on which both tests of discovery run."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arrays import convert_to_numpy
from ..._core.validation import check_memory_limit
from ...density import Density
from ...density.samples import draw_subsample
from ..representations import EncodableSamples

type ClassIndices = Sequence[np.ndarray]
"""For each class, the indices of its samples. It is empty if there are no labels."""

N_LABELED_SAMPLES = 256
"""The default number of samples in the label test of a group."""

# These limits take effect when there are many classes.
_MIN_SAMPLES_PER_CLASS = 32
_MAX_LABELED_SAMPLES = 512
_MAX_CLASSES = 128


def group_by_class(labels: ArrayLike | None, density: Density) -> ClassIndices:
    """Validate the `labels` of the first samples of `density`, and group their indices by class."""
    if labels is None:
        return []
    labels = np.asarray(convert_to_numpy(labels))
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1 or density.n_rows is None or not 0 < len(labels) <= density.n_rows:
        raise ValueError(f"The labels have shape {labels.shape}. Pass one class for each sample.")

    indices_by_label: dict[Hashable, list[int]] = {}
    for index, label in enumerate(labels.tolist()):
        if label is None or (isinstance(label, float) and not np.isfinite(label)):
            raise ValueError(
                f"The label of sample {index} is {label}. Pass that sample in `X_unlabeled`."
            )
        indices_by_label.setdefault(label, []).append(index)

    n_classes = len(indices_by_label)
    if n_classes > max(2, len(labels) // 2):
        raise ValueError(
            f"The {len(labels)} labels contain {n_classes} classes, which is too many to test. "
            "Bin a continuous target, or pass no labels."
        )
    check_memory_limit(
        (96 + 16 * n_classes) * 4**density.n_wires,
        f"Discovery with {n_classes} classes on {density.n_wires} wires",
        "Merge some classes.",
    )
    return [np.array(indices) for indices in indices_by_label.values()]


def subsample_classes(classes: ClassIndices, max_size: int, seed: int) -> ClassIndices:
    """Draw at most `max_size` sample indices from each of `classes`, with `seed`."""
    return [draw_subsample(indices, max_size, seed) for indices in classes]


def draw_balanced_classes(classes: ClassIndices, seed: int) -> ClassIndices:
    """Draw equally many sample indices from each of `classes`, or all those of a rare class."""
    selected_classes = draw_subsample(np.arange(len(classes)), _MAX_CLASSES, seed)
    classes = [classes[index] for index in selected_classes]
    budget = np.clip(_MIN_SAMPLES_PER_CLASS * len(classes), N_LABELED_SAMPLES, _MAX_LABELED_SAMPLES)
    class_sizes = [len(indices) for indices in classes]
    size_limits = np.arange(1, budget + 1)
    total_sizes = np.minimum.outer(size_limits, class_sizes).sum(axis=1)
    max_size = int(size_limits[total_sizes <= budget].max())
    return subsample_classes(classes, max_size, seed)


def draw_proportional_classes(classes: ClassIndices, seed: int) -> ClassIndices:
    """Draw the same fraction of the sample indices of each of `classes`, and at least two."""
    n_samples = sum(map(len, classes))
    fraction = N_LABELED_SAMPLES / max(1, n_samples)
    return [
        draw_subsample(indices, max(2, round(fraction * len(indices))), seed) for indices in classes
    ]


def gather_classes(
    samples: EncodableSamples, classes: ClassIndices
) -> tuple[EncodableSamples, ClassIndices]:
    """Return the `samples` that are in `classes`, ordered by class, and their new indices."""
    if not classes:
        return replace(samples, X=samples.X[:0]), []
    gathered_samples = replace(samples, X=samples.X[np.concatenate(classes)])
    class_ends = np.cumsum([len(indices) for indices in classes])
    return gathered_samples, np.split(np.arange(class_ends[-1]), class_ends[:-1])
