"""Derive from the raw data of a fit the samples to train on, and their checkpoint identity."""

import numpy as np

from .._core.samples import FloatView
from .._core.storage.store import StoredRun
from ..training.preprocessing.inputs import RawDataset
from ..training.preprocessing.targets import ClassEncoder, TargetEncoder
from ..training.resume import match_stored_dtype

_MAX_MEAN_REPEATS = 10  # Integer sample weights up to this mean are applied by repetition.


def repeat_by_integer_weights(data: RawDataset) -> RawDataset:
    """Repeat samples by small integer weights, which then affect preprocessing and rho_in too."""
    counts = data.weights
    if counts is None or (counts % 1).any() or counts.mean() > _MAX_MEAN_REPEATS:
        return data
    indices = np.arange(len(counts)).repeat(counts.astype(int))
    return data._replace(weights=None).select_samples(indices, with_unlabelled=True)


def get_original_samples(data: RawDataset, training_data: RawDataset) -> np.ndarray | None:
    """Return the samples of `data` at their own indices, or None if `training_data` keeps those.

    A sample of weight 0 need not be valid, so one with a weight replaces it.
    """
    if training_data.X is data.X:
        return None
    if data.weights is None or data.weights.all():
        return data.X
    samples = data.X.copy()
    samples[np.flatnonzero(data.weights == 0)] = data.X[data.weights.argmax()]
    return samples


def collect_fingerprint_inputs(
    data: RawDataset, target_encoder: TargetEncoder, stored_run: StoredRun
) -> tuple[object, ...]:
    """Return the values whose fingerprint identifies the data of a fit in its checkpoint.

    Args:
        data: The raw data. The rounding errors of prepared samples can differ between runs.
        target_encoder: Supplies the class labels, if there are any.
        stored_run: The run in the checkpoint, which may have stored the samples as real numbers.
    """
    classes = None
    if isinstance(target_encoder, ClassEncoder):
        classes = target_encoder.classes.tolist()
    identity: tuple[object, ...] = FloatView(data.X), data.targets, classes
    if data.weights is not None:
        identity += (data.weights,)
    stored_fingerprint = stored_run.data_fingerprint
    return match_stored_dtype(identity, lambda fingerprint: fingerprint == stored_fingerprint)
