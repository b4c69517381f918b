"""Run a fitted model on new samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.types import ArrayPair
from ..circuits.capture.arguments import Weights
from ..cost.metering import suspend_metering
from ..hardware import Execution
from ..training.circuits import Trainable
from ..training.fitted_config import FittedConfig, prepare_probe_samples
from ..training.models import Inputs, Model
from ..training.shot_noise import ShotNoise
from .shots import DecisionNoise, VarianceFunction, count_required_shots

_VARIANCE_ESTIMATE_SHOTS = 1024


class TrainedParameters(NamedTuple):
    """The `weights_`, `scale_` and `offset_` of one model."""

    weights: Weights
    scale: Any
    offset: Any


@dataclass(frozen=True)
class Predictor:
    """Computes the decisions of a fitted estimator."""

    config: FittedConfig
    parameters: Sequence[TrainedParameters]  # Of each model. One-vs-rest has one for each class.
    create_trainable: Callable[[np.ndarray | None], Trainable]  # Takes any prepared samples.

    def compute_decisions(
        self, X: np.ndarray, execution: Execution, *, with_errors: bool
    ) -> ArrayPair:
        """Return the decisions in the targets' units, and their standard errors.

        Args:
            X: Raw samples.
            execution: Where the circuit runs.
            with_errors: Whether to estimate the errors. If not, they are zeros.
        """
        circuit, features = self._create_circuit(X)
        model, inputs = self._create_model(circuit, X, features, execution)
        decisions = []
        errors = []
        for parameters in self.parameters:
            weights = circuit.flatten_weights(parameters.weights)
            scale = self._get_scale_matrix(parameters)
            if with_errors:
                values, standard_errors = model.estimate(weights, inputs, scale)
            else:
                values = model(weights, inputs) @ scale
                standard_errors = np.zeros_like(values)
            decisions.append(values + parameters.offset)
            errors.append(standard_errors)
        if self.config.target_encoder.n_total_decisions == 1:
            return decisions[0][:, 0], errors[0][:, 0]
        return np.hstack(decisions), np.hstack(errors)

    def simulate_decisions(self, X: np.ndarray) -> np.ndarray:
        """Return the exact decisions for the raw samples `X`. No `budget` counts their circuits."""
        with suspend_metering():
            circuit, _ = self._create_circuit(X)
            exact_circuit, execution = circuit.get_exact_simulation()
            exact_predictor = replace(self, create_trainable=lambda features: exact_circuit)
            decisions, _ = exact_predictor.compute_decisions(X, execution, with_errors=False)
        return decisions

    def count_required_shots(self, X: np.ndarray, tolerance: float) -> int:
        """Return the minimum number of shots whose noise affects `X` by at most `tolerance`."""
        circuit, features = self._create_circuit(X)
        circuit, execution = circuit.get_exact_simulation()
        model, inputs = self._create_model(circuit, X, features, execution)
        noise = ShotNoise(circuit.shot_statistics, 1)
        group = self.config.symmetry.twirled_group
        group_order = 1
        if group is not None:  # Its elements share the shots of one sample.
            group_order = len(group)

        def estimate_variance(weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
            shots = max(_VARIANCE_ESTIMATE_SHOTS, 2 * group_order)
            shot_execution = replace(execution, shots=shots, seed=0)
            shot_model, shot_inputs = self._create_model(circuit, X, features, shot_execution)
            estimate = shot_model.estimate(weights, shot_inputs, matrix)
            return shots * estimate.standard_error**2

        decisions = []
        decision_noises = []
        for parameters in self.parameters:
            weights = circuit.flatten_weights(parameters.weights)
            scale = self._get_scale_matrix(parameters)
            outputs = model(weights, inputs)
            decisions.append(outputs @ scale + parameters.offset)
            compute_variance: VarianceFunction
            if noise.is_exact:
                compute_variance = partial(noise.compute_variance, outputs)
            else:  # The terms of a sum can be correlated, so its variance must be sampled.
                compute_variance = partial(estimate_variance, weights)
            decision_noises.append(DecisionNoise(compute_variance, scale))
        required_shots = count_required_shots(
            self.config.target_encoder, np.hstack(decisions), decision_noises, tolerance
        )
        return max(required_shots, group_order)

    def _create_circuit(self, X: np.ndarray) -> tuple[Trainable, np.ndarray]:
        """Return the circuit, and the prepared samples of `X` on which it is probed."""
        config = self.config
        if config.symmetry.twirled_group is None:
            features = config.preprocessor(X)
        else:
            features = prepare_probe_samples(config.circuit, config.preprocessor, X)
        return self.create_trainable(features), features

    def _create_model(
        self, circuit: Trainable, X: np.ndarray, features: np.ndarray, execution: Execution
    ) -> tuple[Model, Inputs]:
        """Return the model of `circuit` on `execution`, and its inputs."""
        invariance = self.config.invariance
        if invariance is None or invariance.enforce != "twirl":
            return circuit.create_model(execution), circuit.encode_inputs(features, execution)
        inputs = invariance.encode_inputs(circuit, X, execution)
        return invariance.create_model(circuit, execution), inputs

    def _get_scale_matrix(self, parameters: TrainedParameters) -> np.ndarray:
        return np.reshape(parameters.scale, (-1, self.config.target_encoder.n_decisions))
