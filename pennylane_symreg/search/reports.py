"""The result tables of a search: the history, the leaderboards and the Pareto front."""

from typing import Any, NamedTuple

from .._core.table import Table
from ..circuits import Ansatz
from ..circuits.blocks import describe_block
from ..circuits.qcnn import QCNNLayout
from .architecture_space import Architecture, ArchitectureSpace
from .rounds import SearchState
from .strategy import Strategy
from .trials import Trial

TABLE_DIGITS = 4


class _Cost(NamedTuple):
    """The size of a candidate, as the Pareto front compares it."""

    n_two_wire_gates: int
    n_parameters: int  # 0 if the parameters do not count.


def find_pareto_front(trials: list[Trial], *, counts_parameters: bool) -> list[Trial]:
    """Return each fully trained trial among `trials` that scores higher than all that cost no more.

    The cost is the number of two-wire gates and, with `counts_parameters`, of parameters too.
    """

    def get_cost(trial: Trial) -> _Cost:
        n_parameters = 0
        if counts_parameters and trial.n_parameters is not None:
            n_parameters = trial.n_parameters
        return _Cost(trial.candidate.n_two_wire_gates, n_parameters)

    trained_trials = [trial for trial in trials if trial.status != "dropped"]
    trained_trials.sort(key=lambda trial: (get_cost(trial), -_get_score(trial)))

    front: list[Trial] = []
    for trial in trained_trials:
        # By the sort order, no trial in `front` has more two-wire gates than this one.
        n_parameters = get_cost(trial).n_parameters
        cheaper_trials = [other for other in front if get_cost(other).n_parameters <= n_parameters]
        if all(_get_score(trial) > _get_score(other) for other in cheaper_trials):
            front.append(trial)
    return front


def build_leaderboard(
    trials: list[Trial], space: ArchitectureSpace, strategy: Strategy, layout: QCNNLayout
) -> Table:
    """Return a table with one row for each trial.

    Args:
        trials: Valid trials, in the order of the rows.
        space: The space of their candidates.
        strategy: Defines the fitness.
        layout: The layout of any candidate, to count gates under a fixed wiring.
    """
    table = Table(digits=TABLE_DIGITS)
    for trial in trials:
        architecture_columns = _get_architecture_columns(trial.candidate, space)
        first_model_weights, _ = trial.params[0]
        row = {
            "gates": describe_block(architecture_columns["block"]),
            **_compute_metric_columns(trial, strategy, layout),
            "n_weights": len(first_model_weights),
            "status": trial.status,
            **architecture_columns,
        }
        table.append(row)
    return table


def build_device_leaderboard(
    trial_pairs: list[tuple[Trial, Trial]], space: ArchitectureSpace, layout: QCNNLayout
) -> Table:
    """Return a table with one row for each finalist that was scored on a device.

    Args:
        trial_pairs: Each finalist's trial on the device, and its trial in the search.
        space: The space of their candidates.
        layout: The layout of any candidate, to count gates under a fixed wiring.
    """
    table = Table(digits=TABLE_DIGITS)
    for device_trial, search_trial in trial_pairs:
        architecture_columns = _get_architecture_columns(device_trial.candidate, space)
        row = {
            "gates": describe_block(architecture_columns["block"]),
            "score": device_trial.score,
            "accuracy": device_trial.accuracy,
            "loss": device_trial.loss,
            **_compute_gate_count_columns(device_trial.candidate, layout),
            "search_score": _get_score(search_trial),
            "search_accuracy": search_trial.accuracy,
            **architecture_columns,
        }
        table.append(row)
    return table


def build_history(
    state: SearchState, space: ArchitectureSpace, strategy: Strategy, layout: QCNNLayout
) -> Table:
    """Return a table with one row per particle and round, with the best scores up to that row.

    Args:
        state: The rounds of the search.
        space: The space of their candidates.
        strategy: Defines the fitness.
        layout: The layout of any candidate, to count gates under a fixed wiring.
    """
    table = Table(digits=TABLE_DIGITS)
    best_trial = Trial(candidate=(), status="failed", steps=0)  # A placeholder without scores.
    for round_index, evaluations in enumerate(state.rounds):
        for particle, (position, trial, is_repeated) in enumerate(evaluations):
            if trial.status == "trained":
                best_trial = strategy.sort_trials([best_trial, trial])[0]
            row = {
                "round": round_index,
                "particle": particle,
                "position": position,
                **_get_architecture_columns(trial.candidate, space),
                **_compute_metric_columns(trial, strategy, layout),
                "steps": trial.steps,
                "status": trial.status,
                "reason": trial.reason,
                "best_fitness": strategy.compute_fitness(best_trial),
                "best_score": best_trial.score,
                "best_accuracy": best_trial.accuracy,
                "best_loss": best_trial.loss,
            }
            if is_repeated:
                row["steps"] = 0
                row["status"] = "repeated"
            table.append(row)
    return table


def _get_score(trial: Trial) -> float:
    assert trial.score is not None
    return trial.score


def _get_architecture_columns(candidate: Architecture, space: ArchitectureSpace) -> dict[str, Any]:
    """Return the `qcnn_qnode` arguments of `candidate`, with a compiled pooling as text."""
    columns = space.get_qcnn_arguments(candidate)
    if isinstance(columns.get("pooling"), Ansatz):
        columns["pooling"] = describe_block(columns["pooling"])
    return columns


def _compute_gate_count_columns(candidate: Architecture, layout: QCNNLayout) -> dict[str, int]:
    """Count the two-wire gates of `candidate`: in the circuit, and in any block that is shared."""
    gate_count = candidate.n_two_wire_gates
    if candidate.wiring is not None:
        return {"two_wire_gates": gate_count}
    return {
        "two_wire_gates": layout.count_two_wire_gates(gate_count),
        "block_two_wire_gates": gate_count,
    }


def _compute_metric_columns(trial: Trial, strategy: Strategy, layout: QCNNLayout) -> dict[str, Any]:
    return {
        "fitness": strategy.compute_fitness(trial),
        "score": trial.score,
        "accuracy": trial.accuracy,
        "loss": trial.loss,
        **_compute_gate_count_columns(trial.candidate, layout),
        "n_parameters": trial.n_parameters,
    }
