"""`CircuitModel`: fit, evaluate and export a model that consists of a circuit and a head."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil, inf
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._core.storage import PathLike, open_atomically
from .._core.types import ArrayPair, DeviceLike
from .._core.validation import (
    REAL_KINDS,
    validate_array,
    validate_choice,
    validate_float,
    validate_integer,
)
from ..circuits.capture.arguments import Weights
from ..cost.planning import is_dry_run, record_worst_case_reason
from ..hardware import Estimate, Execution
from ..simulator.tracing import cache_trace_validation
from ..symmetry.fitting import FittedSymmetry
from ..training.circuits import Trainable
from ..training.config import TrainingConfig
from ..training.fit import StoppingRule, train_circuit
from ..training.fitted_config import CircuitDescription, FittedConfig
from ..training.loop import TrainingRun
from ..training.prepare import PreparedTraining, prepare_training
from ..training.preprocessing.inputs import RawDataset, append_samples, validate_samples
from ..training.preprocessing.targets import (
    ClassEncoder,
    TargetEncoder,
    draw_validation_indices,
    validate_sample_weights,
)
from ..training.request import TrainingRequest
from .base import Estimator
from .calibration import (
    HeadCalibration,
    check_samples_vary,
    fit_head_calibrations,
    stack_calibrations,
)
from .export import qasm
from .export.models import format_model_qasm, format_model_script
from .fit_data import collect_fingerprint_inputs, get_original_samples, repeat_by_integer_weights
from .hardware_preset import get_hardware_defaults
from .initial_runs import create_new_runs, create_warm_start_run
from .iterative import FitContext, IterativeEstimator
from .prediction import Predictor, TrainedParameters
from .supervised import SupervisedEstimator

_FEATURE_ATTRIBUTES = ("n_features_in_", "feature_names_in_")
_CALIBRATION_ATTRIBUTE = "head_calibration_"
_QASM_SUFFIXES = (".qasm", ".qasm3")


@dataclass(kw_only=True, eq=False, repr=False)
class CircuitModel(SupervisedEstimator, IterativeEstimator):
    """The base class of the classifiers and the regressors.

    A model preprocesses a sample and runs a circuit on it. An affine map, the head, converts the
    circuit's outputs to decisions: class scores or regression values.
    """

    _record_fields: ClassVar = ("loss", "penalty")

    init: str | Weights | None = None
    penalty_method: str = "exact"
    weight_decay: float = 0.0
    identity_pull: float = 0.0
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    tol: float = 1e-4

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_unlabeled: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the model.

        If training is stopped by a budget, a failing device or Ctrl-C, the model keeps its last
        completed step. If no step was completed, it is left as it was before the call.

        Args:
            X: A table, images `(n_samples, height, width)` with any channels first or last, or
                quantum states `(n_samples, 2**n_wires)`. A user's circuit takes any numeric array.
            y: A label for each sample, or for a regressor one or more targets.
            X_unlabeled: More samples like `X`, for the preprocessing and the input density matrix.
            sample_weight: A weight for each sample's loss. Samples of weight 0 are dropped.
        """
        return self._fit_samples(X, y, X_unlabeled, sample_weight)

    def prepare(self, X: ArrayLike) -> np.ndarray:
        """Return the samples `X` as the circuit receives them, after the fitted preprocessing."""
        return self._get_fitted_config().preprocessor(self._validate_new_samples(X))

    def to_qnode(self, device: DeviceLike = None, *, bare: bool = False) -> qp.QNode:
        """Return the circuit as a QNode `(x, weights)`, for `prepare(X)` and `weights_`.

        Args:
            device: A device or its name. By default a built-in circuit goes on `lightning.qubit`,
                or on `default.qubit` where Lightning has no binary. A user's circuit stays on the
                device of this model, with the same shots.
            bare: Whether to return the circuit of a twirled model, which alone is not the model.
        """
        self._check_single_circuit(bare=bare)
        return self._create_fitted_trainable().create_qnode(device, self._execution)

    def shots_needed(self, X: ArrayLike, *, tolerance: float = 0.01) -> int:
        """Estimate, on the simulator, the minimum number of shots that `tolerance` allows.

        Args:
            X: Raw samples like those to be predicted.
            tolerance: For a classifier, the expected fraction of the predictions that may differ
                from the exact ones. For a regressor, the R^2 that each target may lose.
        """
        tolerance = validate_float(tolerance, "tolerance", positive=True)
        predictor = self._create_predictor()
        return predictor.count_required_shots(self._validate_new_samples(X), tolerance)

    def calibrate_head(self, X: ArrayLike) -> Self:
        """Rescale each decision on the current device to its simulated mean and variance.

        It runs the circuits of `predict(X)`, and needs no labels. The correction applies to this
        `device` alone, with any `shots`, until the model is trained or calibrated again. `scale_`
        and `offset_` stay as they are, and so do saved files and exports.

        Args:
            X: About 100 raw samples, like those to be predicted.
        """
        X = self._validate_new_samples(X)
        check_samples_vary(X)
        if is_dry_run():
            self._measure_decisions(X, with_errors=True)
            return self
        simulated = self._create_predictor().simulate_decisions(X)
        measured = Estimate(*self._measure_decisions(X, with_errors=True))
        members = self._get_members()
        calibrations = fit_head_calibrations(
            simulated,
            measured,
            self._resolve_execution(),
            n_models=len(members),
            has_offset=self._get_fitted_config().head.has_offset,
        )
        for member, calibration in zip(members, calibrations, strict=True):
            member.head_calibration_ = calibration
        return self

    def export(
        self,
        path: PathLike | None = None,
        *,
        format: str | None = None,
        sample: ArrayLike | None = None,
        bare: bool = False,
    ) -> str:
        """Return the model as source text, and write it to `path` if given.

        A script needs only PennyLane and NumPy. It defines the QNode `circuit(x, weights)`, the
        trained `weights`, and `prepare`, `decision_function` and `predict`, for raw samples.

        An OpenQASM 3 program measures the read-out wires into the register `readout`, and its
        comments say how to turn that into decisions.

        Args:
            path: The file to write.
            format: `"python"` or `"qasm"`. By default, `"qasm"` if `path` ends in `.qasm`.
            sample: One raw sample to build into the program. Without it, the program takes a row of
                `qasm_inputs(X)`. A user's circuit requires a sample.
            bare: Whether to write the program of a twirled model, which alone is not the model.
        """
        if not format:
            format = "python"
            if path is not None and Path(path).suffix.lower() in _QASM_SUFFIXES:
                format = "qasm"
        validate_choice(format, "format", ("python", "qasm"))
        if format == "qasm":
            self._check_single_circuit(bare=bare)
            text = format_model_qasm(self._create_predictor(), sample)
        elif sample is not None or bare:
            raise ValueError("`sample` and `bare` are for OpenQASM. Pass `format='qasm'` too.")
        else:
            predictor = self._create_predictor()
            feature_names = list(getattr(self, "feature_names_in_", ()))
            text = format_model_script(predictor, self._format_circuit(), feature_names)
        if path is not None:
            with open_atomically(path) as file:
                file.write(text.encode())
        return text

    def qasm_inputs(self, X: ArrayLike) -> np.ndarray:
        """Return the input values of the exported OpenQASM program, for each raw sample in `X`."""
        config = self._get_fitted_config()
        encoding = config.circuit.encoding
        if encoding is None:
            raise ValueError(
                "The program of your own circuit has no inputs. Export it with `sample=`."
            )
        has_phases = config.preprocessor.takes_states
        return qasm.compute_input_angles(encoding, self.prepare(X), has_phases)

    def set_params(self, **params: object) -> Self:
        """Set parameters. Those of the device also apply to any `estimators_`."""
        super().set_params(**params)
        self._propagate_execution_params(getattr(self, "estimators_", ()), params)
        return self

    @property
    def n_parameters_(self) -> int:
        """The number of trained parameters, in the circuit and in the head."""
        head = self._get_fitted_config().head
        members = self._get_members()
        weight_count = members[0].run_.state.weights.size
        return len(members) * (weight_count + head.n_parameters)

    @cache_trace_validation()
    def _fit_samples(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_unlabeled: ArrayLike | None,
        sample_weight: ArrayLike | None,
        *,
        is_partial_fit: bool = False,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Implement `fit`, or with `is_partial_fit` `partial_fit`, which may list all `classes`."""
        if is_partial_fit and (self.early_stopping or self.checkpoint is not None):
            raise ValueError(
                "`partial_fit` takes neither `early_stopping` nor `checkpoint`. Leave them out, "
                "and call `save` between batches."
            )
        # The context restores the model if an error occurs before the first completed step.
        with self._begin_fit_transaction(is_partial_fit=is_partial_fit) as context:
            # Validate the arguments.
            takes_any_array = self._has_user_circuit()
            X = validate_samples(
                self, X, reset=not context.is_warm_start, takes_any_array=takes_any_array
            )
            target_encoder, targets = self._validate_targets(y, len(X), classes)
            sample_weights = validate_sample_weights(sample_weight, len(X), "sample_weight")
            X = append_samples(self, X, X_unlabeled, "X_unlabeled", takes_any_array=takes_any_array)
            raw_data = RawDataset(X, targets, sample_weights)

            # Build the circuit, fit the preprocessing and the symmetry, and encode the samples.
            training_data, validation_data = self._split_validation_data(
                raw_data.drop_zero_weights(), target_encoder, context.seed
            )
            if not is_partial_fit:
                training_data = repeat_by_integer_weights(training_data)
            request = self._create_fit_request(context, is_partial_fit=is_partial_fit)
            prepared = prepare_training(
                request,
                target_encoder,
                training_data,
                validation_data,
                original_samples=get_original_samples(raw_data, training_data),
            )
            config = prepared.config

            # A warm start reads the previous fitted attributes, so replace them only afterwards.
            stopping_rule = self._create_early_stopping_rule(prepared)
            initial_runs = self._create_initial_runs(context, prepared)
            self._set_fitted_config(config, feature_source=self)

            # Train. The hooks run the callbacks, save checkpoints and set `weights_`.
            fingerprint_inputs = collect_fingerprint_inputs(
                raw_data, target_encoder, context.stored_run
            )
            get_settings = partial(self._get_checkpoint_settings, prepared.trainable)
            hooks = self._create_hooks(context, "fit", fingerprint_inputs, get_settings)
            train_circuit(
                prepared.trainable,
                config.head,
                config.training_config,
                prepared.training_data,
                initial_runs=initial_runs,
                steps=self._resolve_step_count(prepared, is_partial_fit=is_partial_fit),
                generators=prepared.penalty_generators,
                stopping_rule=stopping_rule,
                execution=context.execution,
                hooks=hooks,
            )
        return self

    def _split_validation_data(
        self, data: RawDataset, target_encoder: TargetEncoder, seed: int
    ) -> tuple[RawDataset, RawDataset | None]:
        """Split `data` into training data and, with `early_stopping`, validation data."""
        if not validate_choice(self.early_stopping, "early_stopping", (True, False)):
            return data, None
        rng = np.random.default_rng(seed)
        validation_indices = draw_validation_indices(
            target_encoder, data.targets, self.validation_fraction, rng
        )
        return data.split_off_validation(validation_indices)

    def _create_fit_request(self, context: FitContext, *, is_partial_fit: bool) -> TrainingRequest:
        """Collect the parameters for `prepare_training`, and any fit that `context` continues."""
        stored_run = context.stored_run
        request = self._create_training_request(
            context.seed, context.execution, stored_run, stored_run.conventions
        )
        request = replace(
            request,
            has_user_circuit=self._has_user_circuit(),
            has_single_output=not self._is_head_trainable(),
            track_penalty=self.track_penalty,
            is_partial_fit=is_partial_fit,
        )
        if not context.is_warm_start:
            return request
        previous = self._get_fitted_config()
        return replace(request, previous=previous, previous_symmetry=previous.symmetry)

    def _validate_targets(
        self, y: ArrayLike, sample_count: int, classes: ArrayLike | None
    ) -> tuple[TargetEncoder, np.ndarray]:
        """Return an encoder for `y`, and the class indices or the regression targets."""
        raise NotImplementedError

    def _format_circuit(self) -> str:
        """Return the source of an exported script's `circuit(x, weights)`."""
        raise NotImplementedError

    def _get_circuit_defaults(
        self, target_encoder: TargetEncoder, circuit: CircuitDescription
    ) -> dict[str, Any]:
        """Return the settings that replace the preset's, for `circuit` and `target_encoder`."""
        if self.preset == "hardware":
            return get_hardware_defaults(target_encoder)
        return {}

    def _is_head_trainable(self) -> bool:
        return True

    def _has_user_circuit(self) -> bool:
        return getattr(self, "circuit", None) is not None

    def _create_training_config(
        self, target_encoder: TargetEncoder, circuit: CircuitDescription, enforce: str
    ) -> TrainingConfig:
        init = self._get_setting("init")
        overrides = {}
        if not isinstance(init, str):
            overrides["init"] = "small"  # A placeholder: `init` holds weights, so none are drawn.
        return self._resolve_training_config(
            self._get_circuit_defaults(target_encoder, circuit),
            enforce,
            penalty_method=self.penalty_method,
            weight_decay=self.weight_decay,
            identity_pull=self.identity_pull,
            train_readout=self._is_head_trainable(),
            **overrides,
        )

    def _resolve_step_count(self, prepared: PreparedTraining, *, is_partial_fit: bool) -> int:
        """Return `steps`. With `is_partial_fit`, its default is one epoch."""
        config = prepared.config
        if is_partial_fit and self.steps is None:
            batch_size = config.training_config.batch_size
            if batch_size is None:
                return 1
            return ceil(len(prepared.training_data.inputs) / batch_size)
        defaults = self._get_circuit_defaults(config.target_encoder, config.circuit)
        return self._get_setting("steps", defaults)

    def _create_early_stopping_rule(self, prepared: PreparedTraining) -> StoppingRule | None:
        if prepared.validation_data is None:
            return None
        n_iter_no_change: float = validate_integer(self.n_iter_no_change, "n_iter_no_change")
        if is_dry_run():
            record_worst_case_reason("early stopping is counted as if it never stopped.")
            n_iter_no_change = inf
        tol = validate_float(self.tol, "tol")
        return StoppingRule(prepared.validation_data, n_iter_no_change, tol)

    def _create_initial_runs(
        self, context: FitContext, prepared: PreparedTraining
    ) -> list[list[TrainingRun]]:
        """Return each model's runs: `n_init` new ones, or one if `context.is_warm_start`."""
        config = prepared.config
        member_configs = _get_member_configs(config)
        if not context.is_warm_start:
            init = self._get_setting("init")
            return [
                create_new_runs(
                    prepared.trainable, config, init=init, n_init=context.n_init, seed=context.seed
                )
                for _ in member_configs
            ]
        initial_runs = []
        for member, member_config in zip(self._get_members(), member_configs, strict=True):
            run = create_warm_start_run(
                prepared.trainable,
                member_config,
                previous_run=member.run_,
                previous_config=member._get_fitted_config(),
                parameters=member._get_trained_parameters(),
            )
            initial_runs.append([run])
        return initial_runs

    def _get_checkpoint_settings(self, circuit: Trainable) -> dict[str, object]:
        config = self._get_fitted_config()
        settings = self._get_config_checkpoint_settings(config) | circuit.get_checkpoint_settings()
        settings["preprocess"] = config.preprocessor.encoding
        init = self._get_setting("init")
        if not isinstance(init, str):
            settings["init"] = circuit.flatten_weights(init)
        if self.early_stopping:
            settings["early_stopping"] = self.validation_fraction, self.n_iter_no_change, self.tol
        class_weight = getattr(self, "class_weight", None)
        if class_weight is not None:
            settings["class_weight"] = class_weight
        return settings

    def _get_fitted_config(self) -> FittedConfig:
        if "circuit_" not in vars(self):
            check_is_fitted(self, "circuit_")
        symmetry = FittedSymmetry(
            self.enforce_, self.symmetry_, self.group_, self.symmetry_name_, self.movement_
        )
        return FittedConfig(
            target_encoder=self.target_encoder_,
            preprocessor=self.preprocessor_,
            circuit=self.circuit_,
            n_wires=self.n_wires_,
            training_config=self.training_config_,
            symmetry=symmetry,
            seed=self.seed_,
        )

    def _set_fitted_config(self, config: FittedConfig, feature_source: Estimator) -> None:
        """Set the fitted attributes from `config`, and the feature names from `feature_source`."""
        self.target_encoder_ = config.target_encoder
        self.preprocessor_ = config.preprocessor
        self.circuit_ = config.circuit
        self.n_wires_ = config.n_wires
        self.training_config_ = config.training_config
        self.symmetry_ = config.symmetry.generators
        self.symmetry_name_ = config.symmetry.derivation
        self.enforce_ = config.symmetry.enforce
        self.group_ = config.symmetry.group
        self.movement_ = config.symmetry.movement
        self.seed_ = config.seed
        for name in _FEATURE_ATTRIBUTES:
            if name in vars(feature_source):
                setattr(self, name, getattr(feature_source, name))
        if isinstance(config.target_encoder, ClassEncoder):
            self.classes_ = config.target_encoder.classes
        if config.target_encoder.is_split:
            self.estimators_ = []
            for member_config in _get_member_configs(config):
                member = clone(self)
                member.checkpoint = None
                member._set_fitted_config(member_config, feature_source)
                self.estimators_.append(member)

    def _set_weights(self, run: TrainingRun) -> None:
        config = self._get_fitted_config()
        trainable = self._create_trainable(config.circuit, None, config.symmetry.enforce)
        affine = config.head.get_affine_parameters(run.selected_state.head_params)
        self.run_ = run
        self.__dict__.pop(_CALIBRATION_ATTRIBUTE, None)
        self.weights_ = trainable.unflatten_weights(run.selected_state.weights)
        self.scale_, self.offset_ = config.target_encoder.convert_to_target_units(affine)

    def _create_fitted_trainable(self, features: np.ndarray | None = None) -> Trainable:
        config = self._get_fitted_config()
        return self._create_trainable(config.circuit, features, config.symmetry.enforce)

    def _get_trained_parameters(self) -> TrainedParameters:
        return TrainedParameters(self.weights_, self.scale_, self.offset_)

    def _create_predictor(self) -> Predictor:
        config = self._get_fitted_config()
        parameters = [member._get_trained_parameters() for member in self._get_members()]
        return Predictor(config, parameters, self._create_fitted_trainable)

    def _compute_decisions(self, X: ArrayLike, *, with_errors: bool) -> ArrayPair:
        """Return the decisions for `X` in target units, and their standard errors or zeros."""
        X = self._validate_new_samples(X)
        decisions, standard_errors = self._measure_decisions(X, with_errors=with_errors)
        calibrations = [member._get_active_calibration() for member in self._get_members()]
        if not any(calibrations):
            return decisions, standard_errors
        gain, shift = stack_calibrations(calibrations, self.target_encoder_.n_decisions)
        return gain * decisions + shift, gain * standard_errors

    def _resolve_execution(self) -> Execution:
        """Return the execution, with the device and the shots that a user's QNode supplies."""
        return self._execution.resolve_for_circuit(getattr(self, "circuit", None))

    def _get_active_calibration(self) -> HeadCalibration | None:
        """Return the result of `calibrate_head`, if it applies to the current device."""
        calibration = vars(self).get(_CALIBRATION_ATTRIBUTE)
        if calibration is None:
            return None
        execution = self._resolve_execution()
        if not calibration.applies_to(execution):
            return None
        return calibration.convert_to_shots(execution.shots)

    def _measure_decisions(self, X: np.ndarray, *, with_errors: bool) -> ArrayPair:
        """Return `_compute_decisions` without any calibration, for the validated samples `X`."""
        execution = replace(self._execution, seed=self._draw_seed())
        with self._cache_prediction_jobs():
            decisions, standard_errors = self._create_predictor().compute_decisions(
                X, execution, with_errors=with_errors
            )
        is_invalid = ~np.isfinite(decisions)
        if is_invalid.any():
            index = np.argwhere(is_invalid)[0, 0]
            raise ValueError(
                f"The circuit gave NaN for row {index} of `X`. Check that it can encode that row."
            )
        return decisions, standard_errors

    def _to_state(self) -> dict[str, Any]:
        state = super()._to_state()
        state["fitted"].pop(_CALIBRATION_ATTRIBUTE, None)
        return state

    def __getstate__(self) -> Any:
        """Leave out the calibration of an earlier device, which may hold credentials."""
        state = dict(super().__getstate__())
        if self._get_active_calibration() is None:
            state.pop(_CALIBRATION_ATTRIBUTE, None)
        return state

    def _validate_new_samples(self, X: ArrayLike) -> np.ndarray:
        """Validate raw samples that are passed to a fitted model, and return them as an array."""
        if len(self._get_fitted_config().preprocessor.input_shape) == 1:
            return validate_samples(self, X, reset=False, takes_any_array=self._has_user_circuit())
        return validate_array(X, "X", kinds=REAL_KINDS + "c")

    def _check_single_circuit(self, *, bare: bool) -> None:
        """Raise if the model is twirled, unless `bare` requests the circuit that it averages."""
        group = self._get_fitted_config().symmetry.twirled_group
        if group is not None and not bare:
            raise ValueError(
                f"This model averages its circuit over the group {group.name!r}, so one "
                "QNode is not the model. To run it on a device, use `set_params(device=...)`. For "
                "the circuit that is averaged, pass `bare=True`."
            )


def _get_member_configs(config: FittedConfig) -> list[FittedConfig]:
    """Return the configuration of each model: one for each decision if they are split."""
    if not config.target_encoder.is_split:
        return [config]
    return [
        replace(config, target_encoder=encoder)
        for encoder in config.target_encoder.split_decisions()
    ]
