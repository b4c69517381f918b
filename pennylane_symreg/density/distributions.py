"""Data that is given as independent `scipy.stats` distributions, one for each feature."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

from .._core.types import Arguments, Columns

type Distribution = Any
"""A frozen `scipy.stats` distribution. SciPy has no public class for these."""


@dataclass(frozen=True)
class FeatureDistributions:
    """The distribution of a sample whose features are independent.

    Attributes:
        distributions: One scalar distribution for each feature of all data arguments, flattened.
        shapes: The shape of one sample of each data argument, by name.
    """

    distributions: list[Distribution]
    shapes: dict[str, tuple[int, ...]]

    def draw_table(self, n_samples: int, seed: int) -> np.ndarray:
        """Draw `n_samples` samples from a Sobol sequence that is scrambled with `seed`.

        Returns:
            An array of shape `(n_samples, n_features)`.
        """
        sobol = scipy.stats.qmc.Sobol(len(self.distributions), rng=seed)
        exponent = math.ceil(math.log2(n_samples))
        # The offset avoids the probability 0, whose quantile may be infinite.
        points = sobol.random_base2(exponent)[:n_samples] + 2**-31
        features = [
            distribution.ppf(probabilities)
            for distribution, probabilities in zip(self.distributions, points.T, strict=True)
        ]
        return np.stack(features, axis=1)

    def draw_columns(self, n_samples: int, seed: int) -> Columns:
        """Return the result of `draw_table` for `n_samples` and `seed`, split by data argument."""
        return self.split_table(self.draw_table(n_samples, seed))

    def split_table(self, table: np.ndarray) -> Columns:
        """Split a `table` of shape `(n_samples, n_features)` into the data arguments."""
        columns = {}
        start = 0
        for name, shape in self.shapes.items():
            stop = start + math.prod(shape)
            columns[name] = table[:, start:stop].reshape(len(table), *shape)
            start = stop
        return columns


def validate_distributions(
    data: Arguments, display_names: Mapping[str, str]
) -> FeatureDistributions:
    """Validate distributions, and flatten them to one for each feature.

    Args:
        data: For each data argument, a distribution or nested lists of them. A distribution may
            have arrays as parameters.
        display_names: The name of each data argument in error messages.
    """
    arrays = {
        name: np.array(_expand_to_scalars(value, display_names[name]), dtype=object)
        for name, value in data.items()
    }
    distributions = [entry for array in arrays.values() for entry in array.flat]
    if any(isinstance(entry, list) for entry in distributions):
        raise ValueError(
            "`data` contains ragged lists. Pass distributions in the shape of one sample."
        )
    shapes = {name: array.shape for name, array in arrays.items()}
    return FeatureDistributions(distributions, shapes)


def _expand_to_scalars(value: Any, display_name: str) -> Distribution | list[Any]:
    """Return `value` as a distribution with scalar parameters, or as nested lists of them."""
    if isinstance(value, list | tuple | np.ndarray):
        return [_expand_to_scalars(item, display_name) for item in value]
    if not (hasattr(value, "dist") and hasattr(value, "ppf")):
        raise ValueError(
            f"`{display_name}` contains a {type(value).__name__} among its distributions. Pass one "
            "frozen distribution per feature, such as `scipy.stats.norm(0, 1)`. For correlated "
            "features, or a mix of samples and distributions, pass samples drawn with `.rvs`."
        )
    support = np.array(value.support())
    if np.isnan(support).any():
        raise ValueError(
            f"`{display_name}` contains `{value.dist.name}` with invalid parameters {value.args} "
            f"{value.kwds}. Check them: a scale must be above 0."
        )
    parameters = [*value.args, *value.kwds.values()]
    shape = np.broadcast_shapes(support.shape[1:], *map(np.shape, parameters))
    if not shape:
        return value

    entries = []
    for index in range(shape[0]):
        args = [np.broadcast_to(parameter, shape)[index] for parameter in value.args]
        kwargs = {
            name: np.broadcast_to(parameter, shape)[index] for name, parameter in value.kwds.items()
        }
        entries.append(_expand_to_scalars(value.dist(*args, **kwargs), display_name))
    return entries
