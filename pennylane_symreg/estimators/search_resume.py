"""Run the rounds of a `QCNNSearch`, resuming from its checkpoint or its warm start."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Protocol

from .._core.storage import PathLike, compute_fingerprint
from .._core.storage.migrations import list_setting_variants, migrate_search_state
from .._core.storage.store import ResumePoint, RunIdentity, StoredRun, open_store
from .._core.validation import validate_float, validate_integer
from ..cost.metering import check_device_not_metered
from ..cost.planning import is_dry_run
from ..search.candidates import QCNNProblem
from ..search.data import ValidationSplit
from ..search.driver import run_search
from ..search.rounds import Search, SearchState
from ..search.strategy import Strategy
from ..search.workers import WorkerPool
from ..training.resume import match_stored_dtype, open_checkpoint
from .search_setup import SearchParameters


class ResumableSearch(SearchParameters, Protocol):
    """The members of `QCNNSearch` that control a run, and that record its progress."""

    warm_start: bool
    checkpoint: PathLike | None
    time_limit: float | None
    n_jobs: int | None
    progress: bool | None
    seed_: int
    initial_format_: int
    resume_point_: tuple[str, SearchState]  # The fingerprint of the run, and its completed rounds.


def is_warm_start(search: ResumableSearch) -> bool:
    """Return whether `search` continues the rounds of an earlier fit."""
    return search.warm_start and hasattr(search, "resume_point_")


def get_initial_format(search: ResumableSearch, stored_run: StoredRun) -> int:
    """Return the format version in which `search` began, given its `stored_run`."""
    if is_warm_start(search):
        return min(stored_run.initial_format, search.initial_format_)
    return stored_run.initial_format


def compute_data_fingerprint(
    search: ResumableSearch,
    split: ValidationSplit,
    settings: dict[str, object],
    stored_run: StoredRun,
) -> str:
    """Return the fingerprint of the data, with the dtype that an earlier run used for it.

    Args:
        search: The estimator.
        split: The data.
        settings: The checkpoint settings, which a warm start hashes together with the data.
        stored_run: The run in the checkpoint.
    """

    def matches_earlier_run(fingerprint: str) -> bool:
        if is_warm_start(search):
            run_fingerprint, _ = search.resume_point_
            return compute_fingerprint((fingerprint, settings)) == run_fingerprint
        # A checkpoint stores the hash of `RunIdentity.data`, which here is already a hash.
        return compute_fingerprint(fingerprint) == stored_run.data_fingerprint

    data = match_stored_dtype(split.get_checkpoint_data(), matches_earlier_run)
    return compute_fingerprint(data)


def _get_initial_state(search: ResumableSearch, identity: RunIdentity) -> SearchState:
    """Return an empty state, or that of a warm start of `search`, which must match `identity`."""
    if not is_warm_start(search):
        return SearchState(identity.seed)
    run_fingerprint, state = search.resume_point_
    for settings in list_setting_variants(identity.settings):
        if compute_fingerprint((identity.data, settings)) == run_fingerprint:
            return state
    raise ValueError(
        "A warm start needs the data and settings of the earlier search, apart from "
        "`n_iterations`. Restore them, or pass `warm_start=False`."
    )


def _resolve_time_limit(search: ResumableSearch) -> float | None:
    if search.time_limit is None:
        return None
    time_limit = validate_float(search.time_limit, "time_limit")
    if is_dry_run():  # A plan counts every round.
        return None
    return time_limit


def run_rounds_and_refits(
    search: ResumableSearch,
    problem: QCNNProblem,
    strategy: Strategy,
    identity: RunIdentity,
    stored_run: StoredRun,
) -> tuple[SearchState, str]:
    """Resume any earlier rounds and finish the search. Return its state and its stop reason.

    Args:
        search: The estimator.
        problem: Trains and scores one candidate.
        strategy: Proposes and ranks the candidates.
        identity: The data and settings that a checkpoint or a warm start must match.
        stored_run: The run in the checkpoint.
    """
    n_iterations = search._get_setting("n_iterations")
    n_iterations = validate_integer(n_iterations, "n_iterations", minimum=0)
    time_limit = _resolve_time_limit(search)
    state = _get_initial_state(search, identity)
    run_fingerprint = compute_fingerprint((identity.data, identity.settings))
    initial_format = get_initial_format(search, stored_run)
    store = open_store(search.checkpoint)
    if store is not None and search._execution.select_engine() is None:
        # On a PennyLane device, a round is costly to repeat, so each job saves its progress.
        problem = replace(problem, store=store.get_unfinished("round"))

    def set_resume_point(state: SearchState) -> None:
        search.resume_point_ = (run_fingerprint, state)
        search.seed_ = identity.seed
        search.initial_format_ = initial_format

    checkpoint: ResumePoint = ResumePoint()  # Without a store, it has no state and saves none.

    def save_state(state: SearchState) -> None:
        set_resume_point(state)
        if checkpoint.save is not None:
            checkpoint.save(state)
        if problem.store is not None:
            problem.store.clear()

    with ExitStack() as stack:
        if store is not None:
            checkpoint = stack.enter_context(open_checkpoint(store, identity, records_seed=False))
        workers = stack.enter_context(WorkerPool(problem, search.n_jobs))
        if workers.count_workers() > 1:
            check_device_not_metered(search._execution)
        if checkpoint.state is not None and len(checkpoint.state.rounds) >= len(state.rounds):
            state = migrate_search_state(checkpoint.state, stored_run.conventions)
            set_resume_point(state)
        elif problem.store is not None:  # Stored jobs depend on the seed, so save it first.
            save_state(state)
        return run_search(
            Search(problem.space, strategy, state, is_worst_case=is_dry_run()),
            workers,
            n_iterations=n_iterations,
            time_limit=time_limit,
            save_state=save_state,
            progress=search.progress,
        )
