"""Count scikit-learn's meta-estimators, whose later fits depend on placeholder scores."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from .metering import Meter

_ADAPTIVE_PREFIXES = ("Halving", "RFECV", "SequentialFeatureSelector", "SelfTraining", "AdaBoost")


def is_meta_estimator(value: object) -> bool:
    """Return whether `value` is an estimator that contains others, as a `Pipeline` does."""
    return len(_list_estimators(value)) > 1


def find_adaptive_wrappers(values: Iterable[object]) -> list[Any]:
    """Return the estimators in `values`, nested ones too, that choose later fits by scores."""
    estimators = [estimator for value in values for estimator in _list_estimators(value)]
    return list(filter(_is_adaptive, estimators))


def has_fixed_candidates(search: Any) -> bool:
    """Return whether `search` tries the same candidates in every run, and then refits one."""
    class_name = type(search).__name__
    is_seeded = isinstance(getattr(search, "random_state", None), Integral)
    return class_name == "GridSearchCV" or (class_name == "RandomizedSearchCV" and is_seeded)


def add_costliest_refit(
    meter: Meter, search: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Count a fitted search as if its most expensive candidate had won.

    Args:
        meter: The meter that has counted the search, with the refit of its actual winner.
        search: A search for which `has_fixed_candidates` is true.
        args: The positional arguments of its `fit`.
        kwargs: The keyword arguments.
    """
    from sklearn.base import clone  # It is slow to import, and already loaded here.

    arguments = dict(zip(("X", "y"), args, strict=False)) | dict(kwargs)
    costs = []
    for params in search.cv_results_["params"]:
        model = clone(search.estimator).set_params(**clone(params, safe=False))
        _, cost = meter.measure_cost(partial(model.fit, arguments["X"], arguments.get("y")))
        costs.append(cost)
    counted_refit_cost = costs[search.best_index_]
    meter.add_cost(np.max(costs, axis=0) - counted_refit_cost)


def _list_estimators(value: Any) -> list[Any]:
    """Return `value` and the estimators in its parameters, or nothing if it is not an estimator."""
    if not _is_estimator(value):
        return []
    return [value, *filter(_is_estimator, value.get_params(deep=True).values())]


def _is_adaptive(estimator: object) -> bool:
    if getattr(estimator, "refit", False):
        return True
    return type(estimator).__name__.startswith(_ADAPTIVE_PREFIXES)


def _is_estimator(value: object) -> bool:
    return hasattr(type(value), "get_params")
