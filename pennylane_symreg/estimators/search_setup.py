"""Build the space, the problem, the strategy and the checkpoint settings of a `QCNNSearch`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Protocol, cast

import numpy as np

from .._core.types import DeviceLike
from ..circuits import Circuit
from ..circuits.blocks import GATE_TABLE, GateLike, build_block_ansatz
from ..circuits.qcnn import build_qcnn_layout
from ..cost.planning import is_dry_run, record_worst_case_reason
from ..hardware import Execution, get_device_name
from ..hardware.execution import BackendIdentity
from ..search.architecture_space import WIRING_NAMES, ArchitectureSpace, list_wiring_options
from ..search.candidates import QCNNProblem
from ..search.gate_space import GateSpace, parse_gate_indices
from ..search.scoring import CandidateScorer
from ..search.strategy import Strategy
from ..training.circuits import BuiltinTrainable
from ..training.config import TrainingConfig
from ..training.fitted_config import FittedConfig
from ..training.prepare import PreparedTraining
from ..training.preprocessing.targets import ClassWeight, TargetEncoder
from .qcnn import WiringParameters, resolve_wiring

_EXHAUSTIVE_ROUND_SIZE = 128
_BLOCK_OF_ALL_GATES = tuple((gate_index, wire) for gate_index in GATE_TABLE for wire in (0, 1))


class SearchParameters(WiringParameters, Protocol):
    """The members of `QCNNSearch` that its helper functions read."""

    gates: Sequence[GateLike] | None
    n_particles: int | None
    max_parameters: int | None
    max_two_wire_gates: int | None
    preprocess: str | None
    class_weight: ClassWeight
    device: DeviceLike
    shots: int | None
    diff_method: str | None

    @property
    def _execution(self) -> Execution: ...

    def _get_fixed_seed(self) -> int | None: ...

    def _get_config_checkpoint_settings(self, config: FittedConfig) -> dict[str, object]: ...


def build_search_space(
    search: SearchParameters, target_encoder: TargetEncoder, n_wires: int
) -> tuple[ArchitectureSpace, dict[str, Any]]:
    """Return the space of candidates, and the wiring of a candidate that does not choose one.

    Args:
        search: The parameters of the search.
        target_encoder: Gives the number of decisions that a candidate must make.
        n_wires: The width of the circuit.
    """
    gate_indices = None
    gates = search._get_setting("gates")
    if gates is not None:
        gate_indices = parse_gate_indices(gates)
    n_gates = search._get_setting("n_gates")
    block_space = GateSpace(n_gates, search._get_setting("place_wires"), gate_indices)

    wiring = resolve_wiring(search, target_encoder, n_wires)
    if search.pooling is None and search.gates is not None:
        wiring["pooling"] = "none"  # The default pooling uses gates from outside `gates`.
    elif not isinstance(wiring["pooling"], str):
        wiring["pooling"] = build_block_ansatz(wiring["pooling"], "pooling")

    if not search._get_setting("searches_wiring"):
        if search.max_parameters is not None or search.max_two_wire_gates is not None:
            raise ValueError(
                "`max_parameters` and `max_two_wire_gates` need `preset='accurate'` or "
                f"`preset='hardware'`, but `preset` is {search.preset!r}. Change it, or lower "
                "`n_gates` and raise `gate_cost`."
            )
        return ArchitectureSpace(block_space), wiring

    n_decisions = target_encoder.n_decisions
    options = list_wiring_options(block_space, wiring["pooling"], n_wires, n_decisions)
    for name in WIRING_NAMES:
        # An explicit parameter is the only option. On hardware, each unread wire loses accuracy.
        is_fixed_by_preset = search.preset == "hardware" and name == "n_readout_wires"
        if getattr(search, name) is not None or is_fixed_by_preset:
            options[name] = (wiring[name],)
    space = ArchitectureSpace(
        block_space,
        pooling_options=options["pooling"],
        sharing_options=options["share_weights"],
        readout_options=options["n_readout_wires"],
        n_wires=n_wires,
        n_models=target_encoder.n_total_decisions // n_decisions,
        n_decisions=n_decisions,
        max_parameters=search.max_parameters,
        max_two_wire_gates=search._get_setting("max_two_wire_gates"),
        topology=wiring["topology"],
    )
    wiring["n_readout_wires"] = space.readout_options[0]
    return space, wiring


def build_problem(
    search: SearchParameters, prepared: PreparedTraining, scorer: CandidateScorer
) -> QCNNProblem:
    """Collect all that a worker needs to train and score any candidate.

    Args:
        search: The parameters of the search.
        prepared: The fitted configuration, and the encoded training and validation samples.
        scorer: Scores a candidate on the validation samples.
    """
    config = prepared.config
    circuit = cast(Circuit, config.circuit)
    assert prepared.validation_data is not None

    training_data = prepared.training_data
    if circuit.outputs.size > 1 and training_data.invariance is not None:
        # Candidates with one output must take the inputs that were encoded for several.
        invariance = replace(training_data.invariance, may_average_observable=False)
        training_data = training_data._replace(invariance=invariance)

    initial_config = config.training_config
    inherited_config = _scale_learning_rate(initial_config, search._get_setting("inherited_rate"))
    refit_config = _scale_learning_rate(initial_config, search._get_setting("refit_rate"))
    if initial_config.batch_size is not None:
        refit_batch_size = initial_config.batch_size * search._get_setting("refit_batches")
        refit_config = replace(refit_config, batch_size=refit_batch_size)

    space, wiring = build_search_space(search, config.target_encoder, config.n_wires)
    return QCNNProblem(
        space=space,
        wiring=wiring,
        encoding=circuit.encoding,
        training_data=training_data,
        validation_inputs=prepared.validation_data.inputs,
        scorer=scorer,
        initial_config=initial_config,
        inherited_config=inherited_config,
        refit_config=refit_config,
        has_offset=config.head.has_offset,
        generators=prepared.penalty_generators,
        execution=search._execution,
    )


def build_strategy(search: SearchParameters, scorer: CandidateScorer) -> Strategy:
    """Validate the algorithm's settings in `search`, for ranking by `scorer`.

    Under `plan`, the result is the strategy of the worst case.
    """
    settings = {field.name: search._get_setting(field.name) for field in fields(Strategy)}
    if scorer.sklearn_scorer is not None:
        settings["scoring"] = f"scorer {scorer.metric}"
    strategy = Strategy(**settings)

    if strategy.method == "exhaustive":
        if search._get_setting("searches_wiring"):
            raise ValueError(
                f"The space of `preset={search.preset!r}` is too large for `method='exhaustive'`. "
                "Use `method='pso'`."
            )
        if search.n_particles is None:
            strategy = replace(strategy, n_particles=_EXHAUSTIVE_ROUND_SIZE)
    if is_dry_run():
        record_worst_case_reason(
            "a search is counted as if each candidate were new, and of the costliest gates."
        )
        strategy = replace(strategy, distinct=False, inherit_weights=False)
    return strategy


def collect_checkpoint_settings(
    search: SearchParameters, problem: QCNNProblem, strategy: Strategy, config: FittedConfig
) -> dict[str, object]:
    """Return every setting that determines the rounds, apart from their number.

    A saved search holds a hash of this dict, so its keys and their order must not change. An
    optional setting is omitted while it is unused, which keeps older checkpoints valid.

    Args:
        search: The parameters of the search.
        problem: The space, the scorer and the device.
        strategy: The algorithm's settings.
        config: The fitted preprocessing, symmetry and training settings.
    """
    config_settings = search._get_config_checkpoint_settings(config)
    # These two are inserted below, at the positions that the stored hashes require.
    symmetry = config_settings.pop("symmetry")
    channels = config_settings.pop("channels", None)
    preprocess = search.preprocess
    if preprocess in ("standardize", "states") and search.preset != "paper":
        preprocess = "auto"  # The setting "states" below distinguishes the two.

    settings = {
        **problem.space.get_checkpoint_settings(),
        **vars(strategy),
        **config_settings,
        "preset": search.preset,
        "preprocess": preprocess,
        "encoding": search._get_setting("encoding"),
        "n_wires": config.n_wires,
        "symmetry": symmetry,
        "random_state": search._get_fixed_seed(),
        "device": get_device_name(search.device),
        "shots": search.shots,
        "diff_method": search.diff_method,
    }
    for name in WIRING_NAMES:
        if getattr(search, name) is not None:
            settings[name] = problem.wiring[name]
    if problem.wiring["topology"] != "ring":
        settings["topology"] = problem.wiring["topology"]
    if channels is not None:
        settings["channels"] = channels
    if search.class_weight is not None:
        settings["class_weight"] = search.class_weight
    if problem.scorer.sklearn_scorer is not None:
        settings["scorer"] = problem.scorer.score_synthetic_decisions(config.head.loss_function)
    if config.preprocessor.takes_states:
        settings["states"] = True
    settings["backend"] = _describe_backend(problem)
    return settings


def _scale_learning_rate(config: TrainingConfig, factor: float) -> TrainingConfig:
    optimizer = replace(config.optimizer, learning_rate=factor * config.optimizer.learning_rate)
    return replace(config, optimizer=optimizer)


def _describe_backend(problem: QCNNProblem) -> BackendIdentity:
    """Identify the device of `problem` by its effect on a circuit that has every gate."""
    layout = build_qcnn_layout(_BLOCK_OF_ALL_GATES, problem.encoding.n_wires)
    circuit = BuiltinTrainable(layout.build_circuit(problem.encoding))
    weights = np.full(circuit.n_weights, 0.5)
    model = circuit.create_model(problem.execution)
    return model.describe_backend(weights, problem.training_data.inputs)
