"""Turn the trials of a `QCNNSearch` into fitted models, scores on a device, and warnings."""

import warnings
from dataclasses import replace
from typing import Any, cast

import numpy as np
from sklearn.exceptions import FitFailedWarning

from ..circuits import Circuit
from ..errors import LowFidelityError
from ..search.architecture_space import WIRING_NAMES
from ..search.candidates import QCNNProblem
from ..search.rounds import SearchState
from ..search.scoring import CandidateScorer
from ..search.strategy import Strategy
from ..search.trials import Trial
from ..training.fitted_config import FittedConfig
from ..training.loop import TrainingRun
from ..training.losses import Loss
from ..training.objective import TrainState
from ..training.preprocessing.targets import ClassEncoder
from .base import Estimator
from .qcnn import QCNNClassifier, QCNNRegressor
from .search_setup import SearchParameters

type QCNNModel = QCNNClassifier | QCNNRegressor

# The parameters of a search that its models take unchanged.
_INHERITED_PARAMETERS = (
    "preset",
    "n_wires",
    "encoding",
    "preprocess",
    "strength",
    "symmetry",
    "enforce",
    "optimizer",
    "learning_rate",
    "device",
    "shots",
    "diff_method",
    "progress",
    "target_shots",
    "min_fidelity",
    "topology",
    *WIRING_NAMES,
)


def collect_model_params(
    search: SearchParameters, problem: QCNNProblem, strategy: Strategy, config: FittedConfig
) -> dict[str, Any]:
    """Return the constructor parameters that the models of all candidates share.

    Args:
        search: The parameters of the search.
        problem: Gives the resolved pooling.
        strategy: Gives the number of training steps.
        config: The fitted target encoder and training settings.
    """
    params = {name: getattr(search, name) for name in _INHERITED_PARAMETERS}
    params["init"] = config.training_config.init
    params["batch_size"] = config.training_config.batch_size
    params["steps"] = strategy.steps + strategy.refit_steps
    params["random_state"] = search._get_fixed_seed()
    if search.gates is not None or search.pooling is not None:
        params["pooling"] = problem.wiring["pooling"]
    if search.preset == "accurate":  # Only a search has this preset.
        params["preset"] = "default"
    if isinstance(config.target_encoder, ClassEncoder):
        params["class_weight"] = search.class_weight
        params["multi_class"] = "auto"
        if config.target_encoder.is_split:
            params["multi_class"] = "ovr"
    return params


def build_fitted_model(
    trial: Trial, params: dict[str, Any], config: FittedConfig, search: Estimator
) -> QCNNModel:
    """Return a fitted model with the weights of `trial`. Nothing is trained.

    Args:
        trial: A valid trial.
        params: The constructor parameters, including the block and wiring of the trial's candidate.
        config: The fitted configuration of the search. Its circuit is replaced by the candidate's.
        search: The search, whose feature names and count the model takes.
    """
    model: QCNNModel
    if isinstance(config.target_encoder, ClassEncoder):
        model = QCNNClassifier(**params)
    else:
        model = QCNNRegressor(**params)
    encoding = cast(Circuit, config.circuit).encoding
    layout = model._build_layout(config.target_encoder, config.n_wires)
    model._set_fitted_config(replace(config, circuit=layout.build_circuit(encoding)), search)

    optimizer = config.training_config.optimizer
    for member, (weights, head_params) in zip(model._get_members(), trial.params, strict=True):
        state = TrainState.create_initial(np.array(weights), np.array(head_params), optimizer, 0)
        member._set_weights(TrainingRun(state))
    return model


def rescore_trials(
    models: dict[Trial, QCNNModel], X: np.ndarray, scorer: CandidateScorer, loss: Loss
) -> dict[Trial, Trial]:
    """Map each trial to a copy with the scores that its model gets on its current device.

    Args:
        models: The fitted model of each trial. Those below `min_fidelity` are left out.
        X: Validated raw samples.
        scorer: Holds the targets of `X`.
        loss: The loss that the models were trained on.
    """
    device_trials = {}
    refusals = []
    for trial, model in models.items():
        try:
            values, _ = model._compute_decisions(X, with_errors=False)
        except LowFidelityError as error:
            refusals.append(error)
            continue
        _, decisions = scorer.target_encoder.convert_to_standard_units((1.0, values))
        scores = scorer.compute_scores(loss, decisions)
        device_trials[trial] = trial._replace(
            loss=scores.loss, accuracy=scores.accuracy, score=scores.score
        )
    if not device_trials:
        raise refusals[0]
    if refusals:
        warnings.warn(
            f"{len(refusals)} of {len(models)} finalists were left out. {refusals[0]}", stacklevel=3
        )
    return device_trials


def compute_device_sort_key(trial: Trial) -> tuple[float, float, int]:
    """Return the key that orders rescored trials: by score, then loss, then two-wire gates."""
    assert trial.score is not None
    assert trial.loss is not None
    return -trial.score, trial.loss, trial.candidate.n_two_wire_gates


def warn_of_failed_trials(state: SearchState) -> None:
    """Warn the caller of `fit` if any trial or refit in `state` failed."""
    trials = state.list_trials() + [refit for _, refit in state.refits]
    reasons = [trial.reason for trial in trials if trial.status == "failed"]
    if reasons:
        warnings.warn(
            f"{len(reasons)} of {len(trials)} trainings failed, and `history_` has each "
            f"candidate's reason. The first was {reasons[0]}",
            FitFailedWarning,
            stacklevel=3,
        )
