"""The search driver on a task that has no QCNN and no labels."""

from typing import NamedTuple

import numpy as np

from pennylane_symreg.search.driver import run_search
from pennylane_symreg.search.ranking import rank_final_trials
from pennylane_symreg.search.rounds import Search, SearchState
from pennylane_symreg.search.strategy import Strategy
from pennylane_symreg.search.trials import Trial
from pennylane_symreg.search.workers import WorkerPool

TARGET_DIGITS = (3, 1, 4, 1, 5)
OPTION_COUNT = 5


class DigitCandidate(NamedTuple):
    digits: tuple[int, ...]
    n_two_wire_gates: int = 0


class DigitSpace:
    def compute_prior(self, rotation_bias):
        return np.full((len(TARGET_DIGITS), OPTION_COUNT), 1 / OPTION_COUNT)

    def decode(self, choices):
        return DigitCandidate(tuple(map(int, choices)))

    def encode(self, candidate):
        return list(candidate.digits)

    def compute_key(self, candidate):
        return candidate.digits

    def find_redundant_choices(self, candidate):
        return []

    def simplify(self, candidate):
        return candidate

    def enforce_limits(self, candidate, rng):
        return candidate


class HammingProblem:
    def run_job(self, job):
        distance = float(np.count_nonzero(np.subtract(job.candidate.digits, TARGET_DIGITS)))
        return Trial(job.candidate, job.status, job.steps, loss=distance, score=-distance), ()


def test_swarm_finds_minimum_of_arbitrary_space():
    strategy = Strategy(
        method="pso",
        n_particles=8,
        steps=1,
        n_init=1,
        scoring="loss",
        gate_cost=0,
        rotation_bias=1,
        early_dropping=False,
        inherit_weights=False,
        categorical=True,
        distinct=True,
        average=False,
        n_finalists=1,
        refit_steps=0,
    )
    space = DigitSpace()
    saved_states = []
    with WorkerPool(HammingProblem(), n_jobs=1) as workers:
        state, stop_reason = run_search(
            Search(space, strategy, SearchState(seed=0)),
            workers,
            n_iterations=15,
            time_limit=None,
            save_state=saved_states.append,
            progress=False,
        )
    trials, _ = rank_final_trials(state, space, strategy)

    # 128 evaluations of 3,125 vectors: random search would succeed 4% of the time.
    assert trials[0].candidate.digits == TARGET_DIGITS
    assert stop_reason == "n_iterations"
    assert len(saved_states) == 16
