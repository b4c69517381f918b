"""Rank the trials of a search, and select its finalists."""

from collections.abc import Hashable

from .rounds import SearchState
from .strategy import Strategy
from .trials import SearchSpace, Trial


def rank_trials(state: SearchState, space: SearchSpace, strategy: Strategy) -> list[Trial]:
    """Return the best valid trial of each distinct circuit, best first, without the refits.

    Args:
        state: The rounds of the search.
        space: Decides which candidates are the same circuit.
        strategy: Decides the order of the trials.
    """
    best_trials: dict[Hashable, Trial] = {}
    for trial in strategy.sort_trials(state.list_trials()):
        best_trials.setdefault(space.compute_key(trial.candidate), trial)
    return list(best_trials.values())


def select_finalists(ranked_trials: list[Trial], strategy: Strategy) -> list[Trial]:
    """Return the first `strategy.n_finalists` of `ranked_trials`, without any dropped trials."""
    leading_trials = ranked_trials[: strategy.n_finalists]
    return [trial for trial in leading_trials if trial.status != "dropped"]


def rank_final_trials(
    state: SearchState, space: SearchSpace, strategy: Strategy
) -> tuple[list[Trial], int]:
    """Rank the trials after the refits. A refit replaces its finalist only if it ranks higher.

    Args:
        state: The rounds and the refits of the search.
        space: Decides which candidates are the same circuit.
        strategy: Decides the order of the trials.

    Returns:
        The best trial of each distinct circuit, best first, and the total of the training steps.
    """
    ranked_trials = rank_trials(state, space, strategy)
    refits_by_finalist = dict(state.refits)
    step_count = sum(trial.steps for trial in state.list_trials())
    for index, finalist in enumerate(select_finalists(ranked_trials, strategy)):
        refit = refits_by_finalist.get(finalist)
        if refit is not None:
            ranked_trials[index] = strategy.sort_trials([finalist, refit])[0]
            step_count += refit.steps
    return strategy.sort_trials(ranked_trials), step_count
