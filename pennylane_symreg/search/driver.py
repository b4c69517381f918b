"""Run a search to completion, with a time limit, a progress bar and checkpoints."""

from collections.abc import Callable
from time import monotonic

from .._core.progress import create_progress_bar
from .ranking import rank_trials, select_finalists
from .rounds import Search, SearchState
from .trials import Trial
from .workers import WorkerPool


def run_search(
    search: Search,
    workers: WorkerPool,
    *,
    n_iterations: int,
    time_limit: float | None,
    save_state: Callable[[SearchState], None],
    progress: bool | None,
) -> tuple[SearchState, str]:
    """Run the remaining rounds of a search, and refit its finalists.

    Args:
        search: The search, with any rounds that it has already run.
        workers: The pool that trains the candidates.
        n_iterations: The number of rounds after the first. An exhaustive search ignores it.
        time_limit: The seconds after which no new round starts, once there is a valid candidate.
        save_state: Called after each round and after the refits. A round in which every trial
            failed is saved only when a later one succeeds, so that an error in the environment
            does not consume the rounds of a checkpoint.
        progress: Whether to show a progress bar. None shows one on long searches.

    Returns:
        The final state, and the stop reason: `"n_iterations"`, `"exhausted"` or `"time_limit"`.

    Raises:
        ValueError: If no candidate was valid.
    """
    strategy = search.strategy
    round_count = search.count_rounds(n_iterations)
    completed_count = min(len(search.state.rounds), round_count)
    stop_reason = "n_iterations"
    if strategy.method == "exhaustive":
        stop_reason = "exhausted"
    start_time = monotonic()
    can_save = True
    best_trials = strategy.sort_trials(search.state.list_trials())[:1]  # Empty if none is valid.

    with create_progress_bar(
        progress, total=round_count, label="search", unit="round", initial=completed_count
    ) as progress_bar:
        for _ in range(completed_count, round_count):
            if time_limit is not None and best_trials and monotonic() - start_time >= time_limit:
                stop_reason = "time_limit"
                break
            trials = search.run_round(workers)
            if trials:  # A round that only repeats circuits has no new trials.
                can_save = _has_valid_trial(trials)
            if can_save:
                save_state(search.state)

            best_trials = strategy.sort_trials(best_trials + trials)[:1]
            if best_trials:
                postfix = {"best score": best_trials[0].score, "loss": best_trials[0].loss}
                progress_bar.set_postfix(postfix, refresh=False)
            progress_bar.update()

        # A resumed state may have more rounds than `n_iterations` asks for.
        # Only the requested rounds are ranked, but all are saved so that none is lost.
        truncated_state = search.state._replace(rounds=search.state.rounds[:round_count])
        finalists = _select_trials_to_refit(search, truncated_state)
        refit_trials = search.refit_finalists(workers, finalists)
        if can_save and _has_valid_trial(refit_trials):
            save_state(search.state)
    return truncated_state._replace(refits=search.state.refits), stop_reason


def _has_valid_trial(trials: list[Trial]) -> bool:
    return any(trial.status != "failed" for trial in trials)


def _select_trials_to_refit(search: Search, state: SearchState) -> list[Trial]:
    ranked_trials = rank_trials(state, search.space, search.strategy)
    if not ranked_trials:
        trials = state.list_trials()
        raise ValueError(
            f"No candidate was valid: all {len(trials)} failed or scored NaN. The first one gave: "
            f"{trials[0].reason} Check the device and the samples, or lower `learning_rate`."
        )
    if search.is_worst_case:
        # All its candidates are one circuit, whereas a real search has `n_finalists` distinct ones.
        return ranked_trials[:1] * search.strategy.n_finalists
    return select_finalists(ranked_trials, search.strategy)
