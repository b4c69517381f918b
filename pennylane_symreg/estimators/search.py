"""`QCNNSearch`: the estimator that searches for the circuit of a QCNN."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pennylane as qp
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._core.storage import PathLike
from .._core.storage.migrations import get_conventions
from .._core.storage.store import RunIdentity, StoredRun
from .._core.table import Table
from .._core.types import DeviceLike
from .._core.validation import validate_choice, validate_integer
from ..circuits import Circuit
from ..circuits.blocks import GATE_NAMES, BlockLike, GateLike
from ..circuits.qcnn import build_qcnn_layout
from ..cost.planning import isolate_for_plan
from ..search import reports
from ..search.candidates import QCNNProblem
from ..search.data import ValidationSplit, create_validation_split, is_regression
from ..search.gate_space import parse_gate_indices
from ..search.ranking import rank_final_trials
from ..search.rounds import SearchState
from ..search.scoring import CandidateScorer, Scoring
from ..search.strategy import Strategy
from ..search.trials import Trial
from ..training.config import TrainingConfig
from ..training.fitted_config import CircuitDescription, FittedConfig
from ..training.prepare import prepare_training
from ..training.preprocessing.inputs import RawDataset, validate_samples
from ..training.preprocessing.targets import (
    ClassEncoder,
    ClassWeight,
    RegressionEncoder,
    TargetEncoder,
    validate_labels,
    validate_sample_weights,
)
from .hardware_preset import get_hardware_defaults
from .qcnn import (
    WIRE_RANGE,
    QCNNClassifier,
    QCNNRegressor,
    compile_block_parameters,
    get_multi_wire_defaults,
    resolve_wiring,
)
from .search_presets import SEARCH_PRESETS
from .search_results import (
    QCNNModel,
    build_fitted_model,
    collect_model_params,
    compute_device_sort_key,
    rescore_trials,
    warn_of_failed_trials,
)
from .search_resume import (
    compute_data_fingerprint,
    get_initial_format,
    is_warm_start,
    run_rounds_and_refits,
)
from .search_setup import (
    build_problem,
    build_search_space,
    build_strategy,
    collect_checkpoint_settings,
)
from .supervised import SupervisedEstimator

_TABLE_ATTRIBUTES = ("history_", "leaderboard_", "front_", "device_leaderboard_")


def _is_classification(search: QCNNSearch) -> bool:
    return not search._is_regression()


@dataclass(kw_only=True, eq=False, repr=False)
class QCNNSearch(ClassifierMixin, SupervisedEstimator, tag="QCNNSearch"):
    """Search for the circuit that makes the best QCNN classifier or regressor.

    Each round trains one candidate per particle, and scores it on validation samples. A parameter
    that is left at None comes from `preset`.

    Args:
        n_gates: The length of a block. It includes identities, so a block may have fewer gates.
        gates: PennyLane gate classes to build from, instead of the paper's 13. The pooling is
            then restricted to them too.
        task: `"classification"`, `"regression"`, or `"auto"` to infer it from `y` and `scoring`.
        method: `"pso"`, `"random"`, or `"exhaustive"`, which tries each distinct circuit.
        n_particles: The number of candidates per round.
        n_iterations: The number of rounds after the first. An exhaustive search ignores it.
        preset: `"default"`; `"paper"` for Algorithm 1 of Zhang, Cai and Lin (2025); `"accurate"`,
            which also searches a block for each layer, the pooling, the weight sharing and the
            read-out wires; or `"hardware"`, which searches the first three of those for the circuit
            of `QCNNClassifier(preset="hardware")`, from RX, RY, RZ, CNOT and CZ.
        scoring: The ranking criterion: `"loss"`, or any scikit-learn scorer or its name.
        gate_cost: The fitness penalty per two-wire gate. The gates are counted in one block
            (`block_two_wire_gates`), or under the last two presets in the circuit.
        max_parameters: Under those presets, the limit on trained parameters, including the head's.
        max_two_wire_gates: Under those presets, the limit on two-wire gates in the whole circuit.
            Under `"hardware"` it is 40 by default.
        place_wires: Whether to choose each gate's wire. If not, gate j acts on wire j mod 2.
        rotation_bias: The odds of drawing a rotation, relative to those of a fixed gate.
        early_dropping: Whether only the best quarter of a round trains beyond a fifth of `steps`.
        inherit_weights: Whether a particle starts from the weights of the block that it follows.
        n_finalists: The number of best candidates that are refitted.
        refit_steps: The additional training steps of each finalist. With 0 there is no refit.
        validation_fraction: The fraction of the samples to hold out, unless `fit` gets `X_val`.
        time_limit: Seconds after which no new round starts. The refit still follows.
        n_wires: As in `QCNNClassifier`, as are `encoding`, `preprocess`, `strength`, `symmetry`,
            `enforce`, `multi_class`, `class_weight`, `optimizer`, `learning_rate`, `batch_size`,
            `topology`, `device`, `shots`, `diff_method` and `min_fidelity`.
        target_shots: Train and rank the candidates with the noise of this many shots.
        pooling: As in `QCNNClassifier`, as are `share_weights` and `n_readout_wires`. A preset
            searches one of these only if it is left at None.
        steps: The number of training steps per candidate.
        n_init: The number of initialisations per candidate, of which the best is kept.
        warm_start: Whether `fit` continues this object's rounds, up to `n_iterations` in total.
        checkpoint: A directory in which progress is saved, and from which `fit` resumes.
        n_jobs: The number of worker processes, as in joblib. It never changes the result.
        progress: Whether to show a progress bar. None shows one on long searches.
        random_state: Seeds the validation split, S, the swarm and all training.

    Attributes:
        best_block_: The winning block, or one for each layer, as `qcnn_qnode` takes it.
        best_estimator_: The winner as a fitted `QCNNClassifier` or `QCNNRegressor`, trained without
            the validation samples.
        best_score_: Its validation score. It was selected on those samples, so this is optimistic.
        metric_: The name of that score: `scoring` if it is a scorer, and otherwise `"r2"`,
            `"accuracy"`, or `"balanced_accuracy"` if one class is over 1.5 times another's size.
        history_: A table with one row for each particle in each round.
        leaderboard_: A table with one row for each distinct valid circuit, best first. Its
            `two_wire_gates` and `n_weights` count one whole circuit without its encoding, and
            `n_parameters` all trained parameters, including the head's.
        front_: The Pareto front: each circuit that scores higher than all with no more two-wire
            gates and, under `"accurate"`, no more parameters.
        n_steps_: The total number of training steps of the search.
        seed_: The integer seed of the search. As `random_state`, it repeats the search.
        stop_reason_: `"n_iterations"`, `"time_limit"` or `"exhausted"`.

    Examples:
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits(n_class=2)
        >>> search = QCNNSearch(4, n_particles=8, n_iterations=2, refit_steps=200, random_state=0)
        >>> search.fit(digits.images, digits.target).best_score_ > 0.95
        True
        >>> len(search.best_block_), len(search.history_)
        (4, 24)
    """

    _presets: ClassVar = SEARCH_PRESETS
    _wire_range: ClassVar = WIRE_RANGE

    n_gates: int | None = field(default=None, kw_only=False)
    gates: Sequence[GateLike] | None = None
    pooling: BlockLike | None = None
    share_weights: bool | None = None
    task: str = "auto"
    method: str = "pso"
    n_particles: int | None = None
    n_iterations: int | None = None
    scoring: Scoring = None
    gate_cost: float = 0.0
    max_parameters: int | None = None
    max_two_wire_gates: int | None = None
    multi_class: str = "auto"
    class_weight: ClassWeight = None
    place_wires: bool | None = None
    rotation_bias: float | None = None
    early_dropping: bool | None = None
    inherit_weights: bool | None = None
    n_finalists: int | None = None
    refit_steps: int | None = None
    validation_fraction: float | None = None
    time_limit: float | None = None
    n_jobs: int | None = None

    if TYPE_CHECKING:  # Fitted attributes that `run_rounds_and_refits` sets.
        initial_format_: int = field(init=False)
        resume_point_: tuple[str, SearchState] = field(init=False)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_unlabeled: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Run the search.

        Args:
            X: A table, images `(n_samples, height, width)` with any channels first or last, or
                quantum states `(n_samples, 2**n_wires)`.
            y: A label for each sample, or one or more regression targets.
            X_unlabeled: More samples like `X`, for the preprocessing and for rho_in.
            X_val: Samples to score the candidates on, instead of a fraction of `X`.
            y_val: The labels or targets of `X_val`.
            sample_weight: A weight for each sample of `X`, in training and in scoring.

        Raises:
            ValueError: If no candidate was valid.
            CheckpointError: If the checkpoint is from other data or settings, or is in use.
        """
        # After an error, the context restores the results of any earlier search.
        with self._begin_fit_transaction():
            X = validate_samples(self, X, reset=True)
            target_encoder, targets = self._validate_targets(y, len(X))
            sample_weights = validate_sample_weights(sample_weight, len(X), "sample_weight")

            # A resumed search takes its seed from the checkpoint, and so repeats the same split.
            stored_run = self._read_stored_run()
            seed = self._select_fit_seed(stored_run, is_warm_start=is_warm_start(self))
            split = create_validation_split(
                self,
                RawDataset(X, targets, sample_weights),
                target_encoder,
                X_unlabeled=X_unlabeled,
                X_val=X_val,
                y_val=y_val,
                validation_fraction=self._get_setting("validation_fraction"),
                seed=seed,
            )

            # `problem` trains and scores one candidate. `strategy` proposes and ranks candidates.
            fitted_config, problem = self._preprocess_and_build_problem(split, seed, stored_run)
            strategy = build_strategy(self, problem.scorer)

            # A checkpoint or a warm start is resumed only if it has the same data and settings.
            settings = collect_checkpoint_settings(self, problem, strategy, fitted_config)
            data_fingerprint = compute_data_fingerprint(self, split, settings, stored_run)
            run_identity = RunIdentity("search", data_fingerprint, settings, seed)
            final_state, self.stop_reason_ = run_rounds_and_refits(
                self, problem, strategy, run_identity, stored_run
            )

            self._set_ranking_and_tables(final_state, problem, strategy)
            best_trial = self.trials_[0]
            model_params = collect_model_params(self, problem, strategy, fitted_config)
            best_model = self._build_trial_model(best_trial, model_params, fitted_config)
            self._set_best_estimator(best_model, best_trial.score)
        warn_of_failed_trials(final_state)
        return self

    @available_if(_is_classification)
    def decision_function(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return the winner's decisions on `X`, and with `return_std` their standard errors."""
        with self._cache_prediction_jobs():
            classifier = cast(QCNNClassifier, self._get_best_estimator())
            return classifier.decision_function(X, return_std=return_std)

    def predict(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return the winner's class or targets for each sample.

        Args:
            X: Raw samples.
            return_std: Whether to return the standard errors too. It needs a regression.
        """
        if not return_std:
            with self._cache_prediction_jobs():
                return self._get_best_estimator().predict(X)
        model = self._get_best_estimator()
        if isinstance(model, QCNNClassifier):
            raise ValueError(
                "A class has no standard error. Pass `return_std` to `decision_function`."
            )
        with self._cache_prediction_jobs():
            return model.predict(X, return_std=True)

    @available_if(_is_classification)
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the winner's probability of each class, for each sample."""
        with self._cache_prediction_jobs():
            classifier = cast(QCNNClassifier, self._get_best_estimator())
            return classifier.predict_proba(X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the winner's accuracy, or for regression its R^2, whatever `scoring` is.

        Args:
            X: Raw samples.
            y: Their labels or targets.
            sample_weight: A weight for each sample.
        """
        with self._cache_prediction_jobs():
            return float(self._get_best_estimator().score(X, y, sample_weight=sample_weight))

    def prepare(self, X: ArrayLike) -> np.ndarray:
        """Return `X` as the winner's circuit receives it, as `best_estimator_.prepare` does."""
        return self._get_best_estimator().prepare(X)

    def qasm_inputs(self, X: ArrayLike) -> np.ndarray:
        """Return the inputs of the exported OpenQASM, as `best_estimator_.qasm_inputs` does."""
        return self._get_best_estimator().qasm_inputs(X)

    def to_qnode(self, device: DeviceLike = None, *, bare: bool = False) -> qp.QNode:
        """Return the winner as a QNode `(x, weights)`.

        `device` and `bare` are passed to `best_estimator_.to_qnode`.
        """
        return self._get_best_estimator().to_qnode(device, bare=bare)

    def export(self, path: PathLike | None = None, **options: Any) -> str:
        """Return the winner as a script or as OpenQASM, as `best_estimator_.export` does."""
        return self._get_best_estimator().export(path, **options)

    def shots_needed(self, X: ArrayLike, *, tolerance: float = 0.01) -> int:
        """Estimate the shots that the winner needs.

        `X` and `tolerance` are passed to `best_estimator_.shots_needed`.
        """
        return self._get_best_estimator().shots_needed(X, tolerance=tolerance)

    def calibrate_head(self, X: ArrayLike) -> Self:
        """Calibrate the winner on the samples `X`, as `best_estimator_.calibrate_head` does."""
        with self._cache_prediction_jobs():
            self._get_best_estimator().calibrate_head(X)
        return self

    def set_params(self, **params: object) -> Self:
        """Set parameters. A change of device also applies to `best_estimator_`."""
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            self._propagate_execution_params([self.best_estimator_], params)
        return self

    def rerank(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        device: DeviceLike,
        shots: int | None = None,
        n_finalists: int = 4,
    ) -> Table:
        """Score the finalists on a noisy or real device, and make the best one the winner.

        The finalists are the top of `leaderboard_` and all of `front_`, since noise favours blocks
        with few two-wire gates. Nothing is trained: each runs one circuit per sample and model.
        `best_estimator_` then runs on `device`, and `leaderboard_` is unchanged. A finalist below
        `min_fidelity` is left out with a warning, unless all are.

        Args:
            X: Raw samples that the search did not train on. Exclude the test samples.
            y: Their labels or targets.
            device: A PennyLane device, or the name of one.
            shots: The number of shots per circuit.
            n_finalists: The number of finalists from the top of the leaderboard.

        Returns:
            One row per finalist, by descending score on the device. Ties are broken by lower loss,
            and then by fewer two-wire gates. The table is also stored as `device_leaderboard_`.
        """
        isolate_for_plan(self)
        previous_best = self._get_best_estimator()
        config = previous_best._get_fitted_config()
        X = previous_best._validate_new_samples(X)
        dataset = RawDataset(X, config.target_encoder.read_targets(y, len(X)))
        scorer = CandidateScorer.from_scoring(self.scoring, config.target_encoder, dataset)
        scorer = scorer.restore_metric(self.metric_)
        loss = config.head.loss_function
        scorer.score_synthetic_decisions(loss)  # Raises if the scorer is unsuitable.

        leading_trials = self.trials_[: validate_integer(n_finalists, "n_finalists")]
        finalists = list(dict.fromkeys(leading_trials + self._find_pareto_front(self.trials_)))
        model_params = previous_best.get_params(deep=False) | {"device": device, "shots": shots}
        models = {
            trial: self._build_trial_model(trial, model_params, config) for trial in finalists
        }
        with self._cache_prediction_jobs():
            device_trials = rescore_trials(models, X, scorer, loss)

        finalists = sorted(
            device_trials, key=lambda trial: compute_device_sort_key(device_trials[trial])
        )
        best_trial = finalists[0]
        self._set_best_estimator(models[best_trial], device_trials[best_trial].score)
        trial_pairs = [(device_trials[trial], trial) for trial in finalists]
        layout = previous_best._build_fitted_layout()
        self.device_leaderboard_ = reports.build_device_leaderboard(
            trial_pairs, self.space_, layout
        )
        return self.device_leaderboard_

    @property
    def best_params_(self) -> dict[str, Any]:
        """The winner's circuit, as keyword arguments of `qcnn_qnode` and of the QCNN models."""
        model = self._get_best_estimator()
        wiring = resolve_wiring(model, model.target_encoder_, model.n_wires_)
        params = {"block": model.block, "n_wires": model.n_wires_, **wiring}
        if params["topology"] == "ring":
            del params["topology"]
        if self.preset == "hardware":
            params["encoding"] = model._get_setting("encoding")
        return params

    @property
    def n_parameters_(self) -> int:
        """The number of trained parameters of the winner, including its head's."""
        return self._get_best_estimator().n_parameters_

    @property
    def weights_(self) -> np.ndarray:
        """The winner's weights, for `to_qnode()`."""
        return cast(np.ndarray, self._get_best_estimator().weights_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if not self._is_regression():
            return tags
        return replace(
            tags,
            estimator_type="regressor",
            classifier_tags=None,
            regressor_tags=RegressorTags(),
            target_tags=replace(tags.target_tags, multi_output=True),
        )

    def _to_state(self) -> dict[str, Any]:
        state = super()._to_state()
        params = state["params"]
        compile_block_parameters(params)
        if callable(self.scoring):  # A file holds no code. `metric_` still names the scorer.
            params["scoring"] = None
        if self.gates is not None:
            params["gates"] = [GATE_NAMES[index] for index in parse_gate_indices(self.gates)]
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        search = super()._from_state(state)
        for name in _TABLE_ATTRIBUTES:
            if name in vars(search):
                setattr(search, name, Table(getattr(search, name), digits=reports.TABLE_DIGITS))
        return search

    def _is_regression(self) -> bool:
        """Return whether the task is regression. Before a fit, only the parameters decide."""
        if self.__sklearn_is_fitted__():
            return isinstance(self.best_estimator_, QCNNRegressor)
        if self.task != "auto":
            return self.task != "classification"
        return is_regression(self.task, self.scoring, y=None)

    def _get_best_estimator(self) -> QCNNModel:
        check_is_fitted(self)
        return self.best_estimator_

    def _get_fitted_config(self) -> FittedConfig:
        return self._get_best_estimator()._get_fitted_config()

    def _validate_targets(
        self, y: ArrayLike, sample_count: int
    ) -> tuple[TargetEncoder, np.ndarray]:
        """Infer the task. Return its encoder, and `y` as class indices or regression targets."""
        task = validate_choice(self.task, "task", ("auto", "classification", "regression"))
        if is_regression(task, self.scoring, y):
            if self.preset == "paper":
                raise ValueError(
                    "`preset='paper'` only classifies, but the task is regression. "
                    "Use `preset='default'` or `preset='accurate'`."
                )
            return RegressionEncoder.from_targets(y, sample_count)
        classes, class_indices = validate_labels(y, sample_count)
        return ClassEncoder(is_split=False, classes=classes), class_indices

    def _describe_circuit(
        self, X: np.ndarray, target_encoder: TargetEncoder, takes_states: bool
    ) -> Circuit:
        # Only the encoding and the read-out matter here, so the block is a placeholder.
        encoding = self._resolve_encoding(X.shape[1:], takes_states)
        _, wiring = build_search_space(self, target_encoder, encoding.n_wires)
        return build_qcnn_layout("hkp1", encoding.n_wires, **wiring).build_circuit(encoding)

    def _create_training_config(
        self, target_encoder: TargetEncoder, circuit: CircuitDescription, enforce: str
    ) -> TrainingConfig:
        output_count, _ = circuit.outputs
        defaults = {}
        if output_count > 1 and self.preset == "default":
            defaults = get_multi_wire_defaults(target_encoder)
        elif self.preset == "hardware":
            defaults = get_hardware_defaults(target_encoder)
        if isinstance(target_encoder, RegressionEncoder):
            defaults["loss"] = "squared_error"
        return self._resolve_training_config(defaults, enforce)

    @contextmanager
    def _begin_fit_transaction(self) -> Iterator[None]:
        """Delete the fitted attributes unless `warm_start` is set, and restore them on an error.

        A first fit or a warm start instead keeps any rounds that it has completed.
        """
        isolate_for_plan(self)  # Under `plan`, all changes to this object are discarded afterwards.
        original_attributes = dict(vars(self))
        replaces_results = self.__sklearn_is_fitted__() and not self.warm_start
        if not self.warm_start:
            for name in list(self._get_fitted_attributes()):
                delattr(self, name)
        initial_resume_point = vars(self).get("resume_point_")
        try:
            yield
        except BaseException:
            has_new_rounds = vars(self).get("resume_point_") is not initial_resume_point
            if replaces_results or not has_new_rounds:
                self.__dict__.clear()
                self.__dict__.update(original_attributes)
            raise

    def _preprocess_and_build_problem(
        self, split: ValidationSplit, seed: int, stored_run: StoredRun
    ) -> tuple[FittedConfig, QCNNProblem]:
        """Fit the preprocessing and the symmetry to the training samples, and encode all samples.

        Args:
            split: The training and validation samples.
            seed: The seed of the search.
            stored_run: The run in the checkpoint.
        """
        training_data, validation_data = split.dataset.split_off_validation(
            split.validation_indices
        )
        conventions = get_conventions(get_initial_format(self, stored_run))
        request = self._create_training_request(seed, self._execution, stored_run, conventions)
        request = replace(request, has_single_output=self.n_readout_wires == 1)
        if self.warm_start and self.__sklearn_is_fitted__():
            request = replace(request, previous_symmetry=self._get_fitted_config().symmetry)
        prepared = prepare_training(
            request,
            split.target_encoder,
            training_data,
            validation_data,
            original_samples=split.dataset.X,
        )

        assert prepared.validation_data is not None
        scorer = CandidateScorer.from_scoring(
            self.scoring,
            prepared.config.target_encoder,
            validation_data,
            loss_weights=prepared.validation_data.sample_weights,
        )
        if scorer.metric == "balanced_accuracy" and scorer.sklearn_scorer is None:
            # A continued search keeps the metric of its earlier rounds.
            if is_warm_start(self):
                scorer = scorer.restore_metric(getattr(self, "metric_", scorer.metric))
            if not conventions.scores_balanced_accuracy:
                scorer = scorer.restore_metric("accuracy")
        return prepared.config, build_problem(self, prepared, scorer)

    def _set_ranking_and_tables(
        self, state: SearchState, problem: QCNNProblem, strategy: Strategy
    ) -> None:
        """Set `trials_`, best first, and the other attributes that describe the final `state`."""
        space = problem.space
        trials, step_count = rank_final_trials(state, space, strategy)
        layout = problem.build_layout(trials[0].candidate)
        front_trials = self._find_pareto_front(trials)
        self.space_ = space
        self.metric_: str = problem.scorer.metric
        self.trials_: list[Trial] = trials
        self.n_steps_ = step_count
        self.history_ = reports.build_history(state, space, strategy, layout)
        self.leaderboard_ = reports.build_leaderboard(trials, space, strategy, layout)
        self.front_ = reports.build_leaderboard(front_trials, space, strategy, layout)
        self.__dict__.pop("device_leaderboard_", None)

    def _find_pareto_front(self, trials: list[Trial]) -> list[Trial]:
        return reports.find_pareto_front(trials, counts_parameters=self.preset == "accurate")

    def _build_trial_model(
        self, trial: Trial, shared_params: dict[str, Any], config: FittedConfig
    ) -> QCNNModel:
        params = shared_params | self.space_.get_qcnn_arguments(trial.candidate)
        return build_fitted_model(trial, params, config, self)

    def _set_best_estimator(self, model: QCNNModel, score: float | None) -> None:
        self.best_estimator_ = model
        self.best_block_ = model.block
        self.best_score_ = score
        self.symmetry_ = model.symmetry_
        self.enforce_ = model.enforce_
        self.group_ = model.group_
        self.movement_ = model.movement_
        self.__dict__.pop("classes_", None)
        if isinstance(model, QCNNClassifier):
            self.classes_ = model.classes_
