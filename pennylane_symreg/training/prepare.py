"""Compute the arguments of `train_circuit` from raw samples. Models and searches share them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core.samples import are_state_vectors, has_state_length
from .._core.validation import validate_choice
from ..circuits import Encoding
from ..circuits.capture.signature import N_STORED_SAMPLES
from ..symmetry import Symmetry
from ..symmetry.fitting import FittedSymmetry
from .circuits import Trainable
from .fit import Dataset
from .fitted_config import CircuitDescription, FittedConfig, prepare_probe_samples
from .prepare_symmetry import add_fitted_symmetry
from .preprocessing.fitting import fit_preprocessor
from .preprocessing.inputs import RawDataset
from .preprocessing.stages import Preprocessor
from .preprocessing.streaming import continue_stream, start_stream
from .preprocessing.targets import ClassEncoder, TargetEncoder
from .request import TrainingRequest


class PreparedTraining(NamedTuple):
    """The fitted configuration, and the arguments of `fit` that follow from it."""

    config: FittedConfig
    trainable: Trainable
    training_data: Dataset
    validation_data: Dataset | None
    penalty_generators: tuple[Symmetry, ...]  # Empty if the penalty is not evaluated.


def prepare_training(
    request: TrainingRequest,
    target_encoder: TargetEncoder,
    data: RawDataset,
    validation: RawDataset | None = None,
    *,
    original_samples: np.ndarray | None = None,
) -> PreparedTraining:
    """Fit the target encoder, the preprocessor and the symmetry, and encode the samples.

    Args:
        request: The estimator's parameters and factory functions.
        target_encoder: The encoder that has read the targets.
        data: The training samples, followed by any unlabelled ones.
        validation: The validation samples. Nothing is fitted to them.
        original_samples: All samples in the user's order. If given, they are validated first, so
            that an error names a sample by its index in `X`.
    """
    previous_encoder = None
    if request.previous is not None:
        previous_encoder = request.previous.target_encoder
    target_encoder = target_encoder.fit_targets(
        data, previous_encoder, is_partial_fit=request.is_partial_fit
    )

    takes_states = _are_samples_quantum_states(request, data)
    circuit, target_encoder = _select_circuit_and_encoder(
        request, data, target_encoder, takes_states=takes_states
    )
    preprocessor = _fit_or_update_preprocessor(request, data, circuit, takes_states=takes_states)
    encoding = circuit.encoding
    if original_samples is not None and encoding is not None and encoding.takes_amplitudes:
        encoding.validate_features(preprocessor(original_samples))

    training_config = request.create_training_config(target_encoder, circuit, request.enforce)
    if request.is_partial_fit:  # The ridge is scaled by the number of samples, which is unknown.
        training_config = replace(training_config, head_ridge=0.0)
    uses_penalty = bool(training_config.strength or request.track_penalty)
    trainable = _create_trainable(request, circuit, preprocessor, data.X)
    config_without_symmetry = FittedConfig(
        target_encoder=target_encoder,
        preprocessor=preprocessor,
        circuit=circuit,
        n_wires=len(trainable.wires),
        training_config=training_config,
        symmetry=FittedSymmetry(),
        seed=request.seed,
    )
    config = add_fitted_symmetry(
        request, config_without_symmetry, trainable, data, uses_penalty=uses_penalty
    )

    training_data = _encode_training_data(
        request, config, trainable, data, uses_penalty=uses_penalty
    )
    validation_data = None
    if validation is not None:
        validation_data = Dataset(
            inputs=config.encode_inputs(trainable, validation.X, request.execution),
            targets=config.target_encoder.encode_per_model(validation.targets),
            sample_weights=_compute_sample_weights(request, target_encoder, validation),
        )
    penalty_generators: tuple[Symmetry, ...] = ()
    if uses_penalty:
        penalty_generators = tuple(config.symmetry.generators)
    return PreparedTraining(config, trainable, training_data, validation_data, penalty_generators)


def _are_samples_quantum_states(request: TrainingRequest, data: RawDataset) -> bool:
    """Return whether `data` holds quantum states, which reach the circuit unchanged."""
    if request.previous is not None:
        return request.previous.preprocessor.takes_states
    X = data.X[: len(data.targets)]
    is_complex = X.dtype.kind == "c"
    if request.has_user_circuit:
        return is_complex
    allows_amplitudes = request.encoding in (None, "amplitude")
    if request.preprocess == "states":
        if not allows_amplitudes or not has_state_length(X):
            raise ValueError(
                "`preprocess='states'` needs amplitude encoding and the shape (n_states, "
                f"2**n_wires), but `encoding` is {request.encoding!r} and `X` has shape {X.shape}."
            )
        return True
    if is_complex:
        if not allows_amplitudes or request.preprocess == "standardize":
            raise ValueError(
                f"Complex data not supported with `encoding={request.encoding!r}` and "
                f"`preprocess={request.preprocess!r}`. For quantum states, pass "
                "`encoding='amplitude'` and omit `preprocess`. Otherwise split the real and "
                "imaginary parts."
            )
        return True
    if not allows_amplitudes or request.preprocess != "auto" or request.preset == "paper":
        return False
    # Two real entries of norm 1 are far more often a point on a circle, whose sign matters.
    return request.conventions.infers_real_states and X[0].size > 2 and are_state_vectors(X)


def _select_circuit_and_encoder(
    request: TrainingRequest,
    data: RawDataset,
    target_encoder: TargetEncoder,
    *,
    takes_states: bool,
) -> tuple[CircuitDescription, TargetEncoder]:
    """Return the circuit, and the encoder with one model per decision if that is required.

    Args:
        request: The estimator's parameters. A warm start must describe the fitted circuit again.
        data: The training samples.
        target_encoder: The fitted encoder.
        takes_states: Whether the samples are quantum states.
    """
    previous_config = request.previous
    samples = data.X
    if previous_config is not None:
        # A wrong sample shape must raise the preprocessor's error, and not the one below.
        previous_config.preprocessor(samples[:1])
    if request.has_user_circuit:
        if previous_config is None:
            preprocessor = _fit_new_preprocessor(request, samples, None, takes_states=takes_states)
        else:
            preprocessor = previous_config.preprocessor
        samples = preprocessor(samples[:N_STORED_SAMPLES])

    # The circuit depends on the number of models, which in turn depends on the circuit's outputs.
    provisional_encoder = _apply_multi_class_strategy(
        request, target_encoder, has_single_output=request.has_single_output
    )
    circuit = request.describe_circuit(samples, provisional_encoder, takes_states)
    output_count, _are_probabilities = circuit.outputs
    final_encoder = _apply_multi_class_strategy(
        request, target_encoder, has_single_output=output_count == 1
    )
    if previous_config is None:
        return circuit, final_encoder
    if circuit != previous_config.circuit or final_encoder.is_split != target_encoder.is_split:
        raise ValueError(
            "The parameters describe another circuit than the fitted one, so its weights "
            "cannot be reused. Restore the parameters, or pass `warm_start=False`."
        )
    return previous_config.circuit, target_encoder


def _apply_multi_class_strategy(
    request: TrainingRequest, target_encoder: TargetEncoder, *, has_single_output: bool
) -> TargetEncoder:
    """Return `target_encoder`, set to one-vs-rest if `request` or `has_single_output` needs it."""
    validate_choice(request.multi_class, "multi_class", ("auto", "ovr"))
    is_one_vs_rest = (
        has_single_output
        or request.multi_class == "ovr"
        or request.preset == "paper"
        or not request.conventions.shares_circuit_among_classes
    )
    return replace(target_encoder, is_split=target_encoder.n_total_decisions > 1 and is_one_vs_rest)


def _fit_or_update_preprocessor(
    request: TrainingRequest, data: RawDataset, circuit: CircuitDescription, *, takes_states: bool
) -> Preprocessor:
    """Fit a preprocessor for `circuit` to `data`, or update that of `request.previous`."""
    if request.previous is None:
        preprocessor = _fit_new_preprocessor(
            request, data.X, circuit.encoding, takes_states=takes_states
        )
        if request.is_partial_fit:
            return start_stream(preprocessor, data.X)
        return preprocessor

    preprocessor = request.previous.preprocessor
    if not request.conventions.updates_preprocessing:
        return preprocessor
    is_input_kind_inferred = request.preprocess == "auto" and not request.has_user_circuit
    if is_input_kind_inferred and takes_states and not are_state_vectors(data.X):
        raise ValueError(
            "The model was fitted on quantum states, but the samples in `X` do not have norm 1. "
            "Fit a new model with `preprocess='standardize'` if they are tabular data, or set "
            "`preprocess='states'`."
        )
    return continue_stream(preprocessor, data.X, is_partial_fit=request.is_partial_fit)


def _fit_new_preprocessor(
    request: TrainingRequest, X: np.ndarray, encoding: Encoding | None, *, takes_states: bool
) -> Preprocessor:
    return fit_preprocessor(
        X,
        encoding,
        request.preprocess,
        preset=request.preset,
        takes_states=takes_states,
        conventions=request.conventions,
    )


def _create_trainable(
    request: TrainingRequest, circuit: CircuitDescription, preprocessor: Preprocessor, X: np.ndarray
) -> Trainable:
    """Return `circuit` with the preprocessed samples of `X` that fitting the symmetry needs."""
    if request.enforce == "unitary" or request.symmetry.needs_data:
        features = preprocessor(X)
    else:
        features = prepare_probe_samples(circuit, preprocessor, X)
    trainable = request.create_trainable(circuit, features, request.enforce)
    # If the circuit is too wide, this raises before any time is spent on the symmetry.
    trainable.encode_inputs(features[:1], request.execution)
    return trainable


def _encode_training_data(
    request: TrainingRequest,
    config: FittedConfig,
    trainable: Trainable,
    data: RawDataset,
    *,
    uses_penalty: bool,
) -> Dataset:
    execution = request.execution
    sample_weights = _compute_sample_weights(request, config.target_encoder, data)
    labeled_samples = data.X[: len(data.targets)]
    invariance = config.invariance
    penalty_orbits = None
    if invariance is None:
        inputs = config.encode_inputs(trainable, labeled_samples, execution)
    else:
        inputs = invariance.encode_inputs(trainable, labeled_samples, execution, for_training=True)
        if invariance.enforce == "outputs" and uses_penalty:
            penalty_orbits = invariance.create_orbits(trainable, data.X, execution, cache=True)
    targets = config.target_encoder.encode_per_model(data.targets)
    return Dataset(inputs, targets, invariance, penalty_orbits, sample_weights)


def _compute_sample_weights(
    request: TrainingRequest, target_encoder: TargetEncoder, data: RawDataset
) -> np.ndarray | None:
    """Return the weights in `data` times those from `request.class_weight`, if there are any.

    They are normalised to mean 1, unless `data` is one batch of `partial_fit`.
    """
    sample_weights = data.weights
    if isinstance(target_encoder, ClassEncoder):
        sample_weights = target_encoder.apply_class_weight(
            data.targets, request.class_weight, sample_weights
        )
    elif request.class_weight is not None:
        raise ValueError("`class_weight` has no effect on regression targets. Omit it.")
    if sample_weights is None or request.is_partial_fit:
        return sample_weights
    return sample_weights / sample_weights.mean()
