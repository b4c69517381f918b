"""The base class of all estimators: parameters, presets, seeds, devices and files."""

from collections.abc import Container, Iterable, Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pennylane as qp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._core.storage import PathLike, storable, write_file
from .._core.storage.store import CheckpointStore, StoredRun, open_store
from .._core.types import DeviceLike, QuantumFunction, RandomState
from .._core.validation import validate_choice, validate_float, validate_integer
from ..cost.metering import check_device_not_metered
from ..cost.planning import is_dry_run, record_worst_case_reason
from ..hardware import Execution
from ..hardware.journal import cache_prediction_jobs
from ..symmetry.action import ComposedAction
from ..symmetry.features import MISSING_MAPS_MESSAGE, FeatureGroup, build_group_action
from ..symmetry.spec import SymmetryLike

# A copied device would bypass its tracker, and a copied callback would update a copy of its state.
_PARAMS_SHARED_BY_CLONES = ("device", "circuit", "callbacks")
# These describe how a model ran and not the model. A device may also hold credentials.
_EXECUTION_PARAMS = ("device", "shots", "diff_method", "min_fidelity")
_UNSAVED_PARAMS = (*_PARAMS_SHARED_BY_CLONES, *_EXECUTION_PARAMS, "checkpoint")
# `benchmarks/accuracy/noisy_accuracy.py fidelity` finds most circuits below this close to chance.
_DEFAULT_MIN_FIDELITY = 0.15
_STORED_ATTRIBUTE_NAMES = {"target_encoder_": "coding_", "training_config_": "recipe_"}


def create_presets(
    base: Mapping[str, dict[str, Any]] | None = None, /, **settings: tuple[object, object]
) -> dict[str, dict[str, Any]]:
    """Return the settings of the presets `"default"` and `"paper"`.

    Args:
        base: Presets to extend, if any.
        **settings: Each setting's value under `"default"` and under `"paper"`.
    """
    presets = {}
    for index, preset_name in enumerate(("default", "paper")):
        preset = {name: values[index] for name, values in settings.items()}
        if base:
            preset = base[preset_name] | preset
        presets[preset_name] = preset
    return presets


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):
    """The base of the supervised models, the search and the QGAN. Each documents the parameters."""

    _presets: ClassVar[dict[str, dict[str, Any]]]
    _learning_rates: ClassVar[dict[str, float]]  # For an optimiser that is not the preset's.

    preset: str = "default"
    strength: float | None = None
    symmetry: SymmetryLike = "spectral"
    n_wires: int | None = None
    preprocess: str | None = "auto"
    steps: int | None = None
    batch_size: int | None = None
    n_init: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    warm_start: bool = False
    checkpoint: PathLike | None = None
    device: DeviceLike = None
    shots: int | None = None
    diff_method: str | None = None
    min_fidelity: float = _DEFAULT_MIN_FIDELITY
    progress: bool | None = None
    random_state: RandomState = None

    def __init_subclass__(cls, tag: str | None = None, **options: object) -> None:
        super().__init_subclass__(**options)
        if tag is not None:
            storable(tag)(cls)

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `load` reads.

        The file holds data only. It leaves out `device`, `shots`, `diff_method`, `min_fidelity`,
        `checkpoint`, `callbacks`, `circuit` and the result of `calibrate_head`, so a loaded model
        runs exactly, on the simulator.
        """
        check_is_fitted(self)
        write_file(path, self)

    def __sklearn_clone__(self) -> Self:
        """Clone the estimator without copying its device, circuit or callbacks."""
        params = self.get_params(deep=False)
        shared_params = {
            name: getattr(self, name) for name in _PARAMS_SHARED_BY_CLONES if name in params
        }
        # scikit-learn deep-copies every parameter, so it gets an instance with these set to None.
        template = object.__new__(type(self))
        template.__dict__.update(vars(self), **dict.fromkeys(shared_params))
        duplicate = BaseEstimator.__sklearn_clone__(template)
        duplicate.__dict__.update(shared_params)
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy all but devices, whose copies would bypass their trackers and repeat shot noise."""
        duplicate = object.__new__(type(self))
        memo[id(self)] = duplicate
        for value in vars(self).values():
            if isinstance(value, qp.devices.Device | qp.QNode):
                memo[id(value)] = value
        duplicate.__dict__.update(deepcopy(vars(self), memo))
        return duplicate

    def __getstate__(self) -> Any:
        """Refuse pickling while `plan` or `budget` counts the device, even one given by name."""
        check_device_not_metered(self._execution)
        return super().__getstate__()

    @property
    def _execution(self) -> Execution:
        min_fidelity = validate_float(self.min_fidelity, "min_fidelity")
        if min_fidelity > 1:
            raise ValueError(f"`min_fidelity` is {min_fidelity}. Pass a probability from 0 to 1.")
        return Execution(self.device, self.shots, self.diff_method, min_fidelity=min_fidelity)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _get_setting(self, name: str, defaults: Mapping[str, Any] | None = None) -> Any:
        """Return the parameter `name`, or if it is None its value in `defaults` or the preset."""
        preset = self._presets[validate_choice(self.preset, "preset", self._presets)]
        value = getattr(self, name, None)
        if value is not None:
            return value
        if defaults is not None and name in defaults:
            return defaults[name]
        return preset[name]

    def _resolve_optimizer(self, defaults: Mapping[str, Any] | None = None) -> tuple[str, float]:
        """Return the optimiser's name and learning rate. A preset's rate is for its optimiser."""
        name = validate_choice(self._get_setting("optimizer"), "optimizer", self._learning_rates)
        if self.learning_rate is None and name != self._presets[self.preset]["optimizer"]:
            return name, self._learning_rates[name]
        return name, self._get_setting("learning_rate", defaults)

    def _propagate_execution_params(
        self, estimators: Iterable[Estimator], names: Container[str]
    ) -> None:
        """Set on the nested `estimators` those execution parameters that are among `names`."""
        params = {name: getattr(self, name) for name in _EXECUTION_PARAMS if name in names}
        for estimator in estimators:
            estimator.set_params(**params)

    def _cache_prediction_jobs(self) -> AbstractContextManager[None]:
        """Cache the job results of a prediction in any checkpoint, until it succeeds."""
        checkpoint = self.checkpoint
        if is_dry_run() and checkpoint and CheckpointStore(Path(checkpoint)).has_partial_results():
            record_worst_case_reason(
                "a call that resumes from its checkpoint skips the jobs stored there."
            )
        return cache_prediction_jobs(self.checkpoint)

    def _draw_seed(self) -> int:
        """Return `random_state` if it is an int, and otherwise a new seed drawn from it."""
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            return int(check_random_state(self.random_state).randint(2**31))
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return validate_integer(self.random_state, "random_state", minimum=0)

    def _read_stored_run(self) -> StoredRun:
        """Return the run in `checkpoint`, or an empty one if there is none."""
        store = open_store(self.checkpoint)
        if store is None:
            return StoredRun()
        return store.read_run()

    def _select_fit_seed(self, stored_run: StoredRun, *, is_warm_start: bool) -> int:
        """Return the seed of a fit: of its weights, batches, S and validation split.

        Unless `random_state` is an int, a fit keeps its first seed if `is_warm_start` is set, or if
        it resumes `stored_run`.
        """
        seed = self._draw_seed()
        if isinstance(self.random_state, Integral):
            return seed
        if is_warm_start:
            return vars(self)["seed_"]
        if stored_run.seed is not None:
            return stored_run.seed
        return seed

    def _get_fixed_seed(self) -> int | None:
        """Return `random_state` if it is an int, and otherwise None."""
        if isinstance(self.random_state, Integral):
            return self._draw_seed()
        return None

    def _get_fitted_attributes(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and not name.startswith("_")
        }

    def _to_state(self) -> dict[str, Any]:
        all_params = self.get_params(deep=False)
        params = {name: value for name, value in all_params.items() if name not in _UNSAVED_PARAMS}
        params["random_state"] = self._get_fixed_seed()
        if not isinstance(params.get("symmetry", ""), str):
            # An operator or a function cannot be stored, but the fitted group or generators can.
            group = getattr(self, "group_", None)
            generators = getattr(self, "symmetry_", None)
            if group:
                params["symmetry"] = group
            elif generators:
                params["symmetry"] = generators
        fitted_attributes = {
            _STORED_ATTRIBUTE_NAMES.get(name, name): value
            for name, value in self._get_fitted_attributes().items()
        }
        return {"params": params, "fitted": fitted_attributes}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        estimator = cls(**state["params"])
        code_names = {stored_name: name for name, stored_name in _STORED_ATTRIBUTE_NAMES.items()}
        for name, value in state["fitted"].items():
            if name.endswith("_"):
                estimator.__dict__[code_names.get(name, name)] = value
        return estimator

    def _attach_maps(self, symmetry: FeatureGroup | None) -> None:
        """Restore the maps of the `symmetry` passed to `load`. Only twirling predicts with them."""
        group = getattr(self, "group_", None)
        if symmetry is None:
            if isinstance(group, ComposedAction) and vars(self)["enforce_"] == "twirl":
                raise ValueError(MISSING_MAPS_MESSAGE)
            return
        if not isinstance(group, ComposedAction):
            raise ValueError("This file holds all of its symmetry. Leave out `symmetry`.")
        group.restore_maps(build_group_action([symmetry], group.samples))
        self.symmetry = symmetry
        for member in getattr(self, "estimators_", ()):
            member._attach_maps(symmetry)
        best_estimator = getattr(self, "best_estimator_", None)
        if best_estimator is not None:
            best_estimator._attach_maps(symmetry)

    def _attach_circuit(self, circuit: QuantumFunction | None) -> None:
        """Restore the `circuit` that was passed to `load`."""
        if circuit is not None:
            raise ValueError(
                "This file does not hold a model of your own circuit. Leave out `circuit`."
            )
