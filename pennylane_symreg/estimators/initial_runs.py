"""Create the runs that a fit starts from: from new weights, or from those of a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._core.validation import validate_array
from ..circuits.capture.arguments import Weights
from ..training.circuits import Trainable
from ..training.fit import create_random_runs
from ..training.fitted_config import FittedConfig
from ..training.loop import TrainingRun
from ..training.objective import TrainState
from .prediction import TrainedParameters


def create_new_runs(
    circuit: Trainable, config: FittedConfig, *, init: str | Weights, n_init: int, seed: int
) -> list[TrainingRun]:
    """Return the runs of one untrained model.

    Args:
        circuit: The circuit to train.
        config: The configuration of the fit.
        init: The name of the distribution of the initial weights, or the weights themselves.
        n_init: The number of runs. It must be 1 if `init` holds weights.
        seed: Seeds the random weights and the batches.
    """
    training_config = config.training_config
    if isinstance(init, str):
        return create_random_runs(circuit.n_weights, config.head, training_config, seed, n_init)
    if n_init > 1:
        raise ValueError(
            f"`n_init={n_init}` has no effect, since `init` holds the initial weights. "
            "Leave one of them out."
        )
    weights = validate_array(circuit.flatten_weights(init), "init")
    if weights.size != circuit.n_weights:
        raise ValueError(
            f"`init` holds {weights.size} weights, but the circuit has {circuit.n_weights}. "
            "Pass that many, or one of 'normal', 'uniform', 'small'."
        )
    head_params = config.head.create_parameters()
    state = TrainState.create_initial(weights.copy(), head_params, training_config.optimizer, seed)
    return [TrainingRun(state)]


def create_warm_start_run(
    circuit: Trainable,
    config: FittedConfig,
    *,
    previous_run: TrainingRun,
    previous_config: FittedConfig,
    parameters: TrainedParameters,
) -> TrainingRun:
    """Return the run from which a warm start of one model continues.

    The optimiser's state is reset if the optimiser or the head has changed, or if `parameters`
    differ from the final state of `previous_run`, as they do after the user edits them.

    Args:
        circuit: The circuit to train.
        config: The configuration of the new fit.
        previous_run: The model's `run_`.
        previous_config: The configuration under which that run was trained.
        parameters: The model's current `weights_`, `scale_` and `offset_`.
    """
    state = previous_run.state
    head = config.head
    previous_head = previous_config.head
    optimizer = config.training_config.optimizer
    weights = circuit.flatten_weights(parameters.weights)

    previous_affine = previous_head.get_affine_parameters(state.head_params)
    scale, offset = previous_config.target_encoder.convert_to_target_units(previous_affine)
    current_parameters = (weights, parameters.scale, parameters.offset)
    final_parameters = (state.weights, scale, offset)
    can_reuse_state = (
        previous_config.training_config.optimizer.name == optimizer.name
        and replace(previous_head, loss_name=head.loss_name) == head
        and _are_arrays_equal(current_parameters, final_parameters)
        # Under another loss, the same parameters of a linear head give another affine map.
        and _are_arrays_equal(head.get_affine_parameters(state.head_params), previous_affine)
    )
    if not can_reuse_state:
        affine = (parameters.scale, parameters.offset)
        head_params = head.create_parameters(
            config.target_encoder.convert_to_standard_units(affine)
        )
        state = TrainState.create_initial(weights.astype(float), head_params, optimizer, state.seed)
    return TrainingRun(state, list(previous_run.records))


def _are_arrays_equal(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Compare pairwise, up to the rounding errors by which a stored model's `scale_` can differ."""
    for left, right in zip(first, second, strict=True):
        if np.shape(left) != np.shape(right):
            return False
        tolerance = 1e-12 * np.max(np.abs(right), initial=0)  # Targets may be in any units.
        if not np.allclose(left, right, rtol=0, atol=tolerance):
            return False
    return True
