"""The standard deviations of a table, and the running moments of a stream of samples."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._core.samples import FloatView
from ..._core.storage import storable


@storable("Moments", {"sample_count": "row_count", "refit_sample_count": "refit_row_count"})
@dataclass(frozen=True, eq=False)
class Moments:
    """The first two moments of all samples so far.

    Attributes:
        sample_count: The number of samples.
        mean: Shape `(n_features,)`.
        scatter: The sum of the centred samples' outer products, shape `(n_features, n_features)`.
        refit_sample_count: `sample_count` at the last refit of the principal components, if any.
    """

    sample_count: int
    mean: np.ndarray = field(repr=False)
    scatter: np.ndarray = field(repr=False)
    refit_sample_count: int | None = None

    @classmethod
    def from_table(cls, table: np.ndarray) -> Moments:
        """Return the moments of the samples in `table`."""
        mean = FloatView(table).mean()
        centred = FloatView(table, mean)
        scatter = sum(chunk.T @ chunk for chunk in centred.iterate_chunks())
        return cls(len(table), mean, np.asarray(scatter))

    def add_samples(self, table: np.ndarray) -> Moments:
        """Return the moments of the previous samples and those in `table` together."""
        batch = Moments.from_table(table)
        sample_count = self.sample_count + batch.sample_count
        batch_fraction = batch.sample_count / sample_count
        mean_shift = batch.mean - self.mean
        between_scatter = self.sample_count * batch_fraction * np.outer(mean_shift, mean_shift)
        return replace(
            self,
            sample_count=sample_count,
            mean=self.mean + batch_fraction * mean_shift,
            scatter=self.scatter + batch.scatter + between_scatter,
        )

    def compute_std(self) -> np.ndarray:
        """Return each feature's standard deviation, or infinity for a constant feature."""
        std = np.sqrt(self.scatter.diagonal() / self.sample_count)
        return np.where(std > 1e-13 * np.abs(self.mean), std, np.inf)


def compute_table_std(table: np.ndarray, centre: np.ndarray, axis: int | None) -> np.ndarray:
    """Return the standard deviation of `table` about `centre`.

    A constant feature gets infinity, so that standardisation maps all its later values to 0.

    Args:
        table: Shape `(n_samples, n_features)`.
        centre: The mean of each feature.
        axis: 0 for one value per feature, or None for one value over all entries.
    """
    # The squares are taken relative to the largest magnitude, to avoid overflow and underflow.
    extrema = np.array([table.min(axis=axis), table.max(axis=axis)], float)
    magnitude = np.abs(extrema).max(axis=0)
    if axis is None:
        centre = centre.mean()
    centred = FloatView(table, centre, np.where(magnitude > 0, magnitude, 1))
    sum_of_squares = sum(np.square(chunk).sum(axis=0) for chunk in centred.iterate_chunks())
    relative_variance = sum_of_squares / len(table)
    if axis is None:
        relative_variance = np.mean(relative_variance)
    relative_std = np.sqrt(relative_variance)
    return np.where(relative_std > 1e-14, relative_std * magnitude, np.inf)
