"""The parameters that the supervised models and the search share, and how they are resolved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._core.storage import get_stored_fields
from .._core.storage.migrations import CURRENT_CONVENTIONS, Conventions
from .._core.storage.store import StoredRun
from .._core.validation import MAX_WIRES, validate_choice, validate_integer
from ..circuits import Circuit, Encoding
from ..hardware import Execution
from ..penalty.penalty import DEFAULT_OUTPUT_STRENGTH
from ..symmetry.spec import ENFORCEMENTS, parse_symmetry
from ..training.circuits import BuiltinTrainable, Trainable
from ..training.config import TrainingConfig
from ..training.fitted_config import CircuitDescription, FittedConfig
from ..training.optimizers import Optimizer
from ..training.preprocessing.fitting import count_required_wires
from ..training.preprocessing.targets import TargetEncoder
from ..training.request import TrainingRequest
from .base import Estimator
from .hardware_preset import MAX_HARDWARE_WIRES, MIN_HARDWARE_TABLE_WIRES

_OUTPUT_STRENGTH = 0.3  # The default strength of the output penalty, if the head is trained.
_PRESET_TRAINING_SETTINGS = ("loss", "batch_size", "train_readout", "init", "strength", "normalize")
# A preset without one of these leaves it at the default of `TrainingConfig`.
_OPTIONAL_TRAINING_SETTINGS = ("target_shots", "n_noise_pairs", "max_head_gain", "head_ridge")


@dataclass(kw_only=True, eq=False, repr=False)
class SupervisedEstimator(Estimator):
    """The base of the classifiers, the regressors and the search.

    `prepare_training` does the work before a fit. A subclass supplies its three hooks:
    `_describe_circuit`, `_create_training_config` and `_create_trainable`.
    """

    _learning_rates: ClassVar = {"adam": 0.05, "gd": 0.2, "nesterov": 0.05, "spsa": 0.1}
    _wire_range: ClassVar[tuple[int, int]]  # The minimum width, and the maximum default width.

    encoding: str | None = None
    topology: str | None = None
    n_readout_wires: int | None = None
    enforce: str | None = None
    target_shots: int | None = None

    def explain(self) -> str:
        """Describe which symmetry the model uses and how, and whether a gain is expected."""
        config = self._get_fitted_config()
        return config.symmetry.describe(config.training_config.strength)

    def _describe_circuit(
        self, X: np.ndarray, target_encoder: TargetEncoder, takes_states: bool
    ) -> CircuitDescription:
        """Return the circuit that the parameters describe.

        Args:
            X: Raw training samples.
            target_encoder: Determines the number of decisions per circuit.
            takes_states: Whether the samples are quantum states.
        """
        raise NotImplementedError

    def _create_training_config(
        self, target_encoder: TargetEncoder, circuit: CircuitDescription, enforce: str
    ) -> TrainingConfig:
        """Return the training settings.

        Args:
            target_encoder: The encoder of the targets, on which some defaults depend.
            circuit: The circuit, on whose outputs some defaults depend.
            enforce: The method that enforces the symmetry, which decides the default strength.
        """
        raise NotImplementedError

    def _create_trainable(
        self, circuit: CircuitDescription, features: np.ndarray | None, enforce: str
    ) -> Trainable:
        """Return `circuit` with its prepared samples, under the method `enforce`."""
        assert isinstance(circuit, Circuit)
        return BuiltinTrainable(circuit, features)

    def _get_fitted_config(self) -> FittedConfig:
        raise NotImplementedError

    def _create_training_request(
        self, seed: int, execution: Execution, stored_run: StoredRun, conventions: Conventions
    ) -> TrainingRequest:
        """Collect the parameters and the hooks for `prepare_training`.

        Args:
            seed: The seed of the fit.
            execution: Where its circuits run.
            stored_run: The run in the checkpoint.
            conventions: The defaults under which the run began.
        """
        return TrainingRequest(
            describe_circuit=self._describe_circuit,
            create_training_config=self._create_training_config,
            create_trainable=self._create_trainable,
            preset=self.preset,
            preprocess=self.preprocess,
            encoding=self._get_setting("encoding"),
            multi_class=getattr(self, "multi_class", "auto"),
            class_weight=getattr(self, "class_weight", None),
            symmetry=parse_symmetry(self.symmetry),
            enforce=self._resolve_enforcement(conventions),
            strength=self.strength,
            execution=execution,
            seed=seed,
            stored_run=stored_run,
            conventions=conventions,
        )

    def _resolve_enforcement(self, conventions: Conventions = CURRENT_CONVENTIONS) -> str:
        """Return `enforce`, or else the method that suits `symmetry`."""
        if self.enforce is not None:
            return validate_choice(self.enforce, "enforce", ENFORCEMENTS)
        spec = parse_symmetry(self.symmetry)
        if spec.has_feature_group:
            return "twirl"
        requests_penalty = self.strength is not None or self.preset == "paper"
        if spec.is_discovery and not requests_penalty and conventions.twirls_discovered_group:
            return "twirl"
        return "unitary"

    def _resolve_encoding(
        self,
        sample_shape: tuple[int, ...],
        takes_states: bool,
        *,
        preferred_wires: int = 1,
        default_name: str = "amplitude",
    ) -> Encoding:
        """Return the encoding that the parameters give for some raw samples.

        Args:
            sample_shape: The shape of one sample.
            takes_states: Whether the samples are quantum states.
            preferred_wires: The minimum width for a table, unless `n_wires` is given.
            default_name: The encoding to use if neither `encoding` nor the preset names one.
        """
        min_wires, max_wires = self._wire_range
        n_readout_wires = 1
        if self.n_readout_wires is not None:
            n_readout_wires = validate_integer(
                self.n_readout_wires, "n_readout_wires", limit=MAX_WIRES
            )
        if takes_states:
            state_wires = sample_shape[0].bit_length() - 1
            if state_wires < min_wires:
                raise ValueError(
                    f"This circuit needs states of at least {min_wires} wires, but those of `X` "
                    f"have {state_wires}. Use a QNN."
                )
            if self.n_wires not in (None, state_wires):
                raise ValueError(
                    f"`X` holds states of {state_wires} wires, but `n_wires` is {self.n_wires}. "
                    "Leave it out, or pass `preprocess='standardize'` if `X` is a table."
                )
            return Encoding("amplitude", state_wires)

        name = self._get_setting("encoding")
        if name is None:
            name = default_name
        if self.n_wires is not None:
            return Encoding(name, validate_integer(self.n_wires, "n_wires", minimum=min_wires))
        if self.preset == "hardware" and name != "amplitude":
            max_wires = MAX_HARDWARE_WIRES
            if not parse_symmetry(self.symmetry).is_stated_on_wires:
                preferred_wires = max(preferred_wires, MIN_HARDWARE_TABLE_WIRES)
        if self.preprocess and len(sample_shape) == 1:
            min_wires = max(min_wires, min(preferred_wires, max_wires))
        if self.preprocess:
            min_wires = max(min_wires, n_readout_wires)
        n_wires = count_required_wires(
            sample_shape,
            name,
            self.preprocess,
            self.preset,
            min_wires=min_wires,
            max_wires=max_wires,
        )
        return Encoding(name, n_wires)

    def _resolve_training_config(
        self, defaults: Mapping[str, Any], enforce: str, **overrides: Any
    ) -> TrainingConfig:
        """Return the training settings.

        Args:
            defaults: The settings that replace the preset's, for parameters that are left at None.
            enforce: The method that enforces the symmetry, which decides the default strength.
            **overrides: Fields of `TrainingConfig` that replace the parameters.
        """
        optimizer_name, learning_rate = self._resolve_optimizer(defaults)
        preset = self._presets[self.preset]
        half_life = None
        if optimizer_name == preset["optimizer"]:
            half_life = self._get_setting("half_life", defaults)
        settings = {name: self._get_setting(name, defaults) for name in _PRESET_TRAINING_SETTINGS}
        settings |= {
            name: self._get_setting(name, defaults)
            for name in _OPTIONAL_TRAINING_SETTINGS
            if name in preset
        }
        if self.target_shots is not None:
            settings["target_shots"] = self.target_shots
        settings |= overrides

        if enforce == "outputs" and self.strength is None:
            settings["strength"] = DEFAULT_OUTPUT_STRENGTH
            if settings["train_readout"]:
                settings["strength"] = _OUTPUT_STRENGTH
        elif enforce in ("twirl", "augment"):
            if self.strength:
                raise ValueError(
                    f"`strength` has no effect under `enforce={enforce!r}`, which adds no penalty. "
                    "Leave it out, or pass `enforce='outputs'` or `enforce='unitary'`."
                )
            settings["strength"] = 0.0
        optimizer = Optimizer(optimizer_name, learning_rate, half_life=half_life)
        return TrainingConfig(optimizer=optimizer, **settings)

    def _get_config_checkpoint_settings(self, config: FittedConfig) -> dict[str, object]:
        """Return the settings that identify `config` in a checkpoint, besides its circuit.

        A setting is omitted while it is unused, so that adding one keeps older checkpoints valid.
        """
        symmetry = config.symmetry
        settings = get_stored_fields(config.training_config)
        settings["optimizer"] = get_stored_fields(config.training_config.optimizer)
        settings["symmetry"] = symmetry.get_checkpoint_setting(parse_symmetry(self.symmetry))
        if settings["target_shots"] is None:
            del settings["target_shots"]
        if symmetry.enforce != "unitary" or symmetry.group is not None:
            settings["enforce"] = symmetry.enforce
            settings["group"] = symmetry.group
        if config.preprocessor.channels_first:
            settings["channels"] = "first"
        if config.target_encoder.n_decisions > 1:
            settings["multi_class"] = "one circuit"
        return settings
