"""Run the rounds of a search. A round depends only on the seed and on the preceding rounds."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from math import ceil
from operator import eq
from typing import NamedTuple

import numpy as np

from .._core.storage import storable
from .strategy import Strategy
from .swarm import CategoricalRule, ClassicRule, Swarm, draw_options
from .trials import Candidate, Job, Problem, SearchSpace, TrainStates, Trial
from .workers import WorkerPool

SCREENING_FRACTION = 0.2
"""The fraction of its steps that a candidate gets before the low-ranking ones are dropped."""

N_SCREENING_SAMPLES = 500
"""The number of validation samples that decide which candidates are dropped."""

SURVIVOR_FRACTION = 0.25
"""The fraction of a round's candidates that is trained for all its steps."""

_MAX_REDRAWS = 20

# Each use of the search's seed has an independent random stream.
_ROUND_STREAM = 1
_ORDER_STREAM = 2
_REFIT_STREAM = 3


@storable("Visit", {"is_repeated": "repeated"})
class ParticleEvaluation(NamedTuple):
    """A particle's position in one round, and its trial. A repeated circuit has its first trial."""

    position: tuple[float, ...]
    trial: Trial
    is_repeated: bool


@storable("SearchState")
class SearchState(NamedTuple):
    """The progress of a search, from which it can resume."""

    seed: int  # The root of every random choice.
    swarm: Swarm | None = None  # The swarm after the last round, or None before the first.
    rounds: tuple[tuple[ParticleEvaluation, ...], ...] = ()  # By round, and then by particle.
    # Each finalist's trial before and after its refit.
    refits: tuple[tuple[Trial, Trial], ...] = ()

    def list_trials(self) -> list[Trial]:
        """Return the trials of all rounds in order, without the repeated ones."""
        evaluations = (evaluation for evaluations in self.rounds for evaluation in evaluations)
        return [evaluation.trial for evaluation in evaluations if not evaluation.is_repeated]

    def map_trials(self, function: Callable[[Trial], Trial]) -> SearchState:
        """Return the state with `function` applied to each trial of its rounds and refits."""

        def map_evaluation(evaluation: ParticleEvaluation) -> ParticleEvaluation:
            return evaluation._replace(trial=function(evaluation.trial))

        rounds = tuple(tuple(map(map_evaluation, evaluations)) for evaluations in self.rounds)
        refits = tuple((function(before), function(after)) for before, after in self.refits)
        return self._replace(rounds=rounds, refits=refits)


class Search:
    """Proposes candidates, trains them on a worker pool, and records the trials in `state`.

    The state is replaced atomically, so an interruption never leaves a partial round.

    Args:
        space: The candidates.
        strategy: The settings that propose and rank them.
        state: The rounds so far.
        is_worst_case: Whether each candidate is the costliest one, as in a dry run.
    """

    def __init__(
        self,
        space: SearchSpace,
        strategy: Strategy,
        state: SearchState,
        *,
        is_worst_case: bool = False,
    ) -> None:
        self.space = space
        self.strategy = strategy
        self.state = state
        self.is_worst_case = is_worst_case
        self._prior = space.compute_prior(strategy.rotation_bias)
        self._trials_by_key = {
            space.compute_key(trial.candidate): trial for trial in state.list_trials()
        }

    def count_rounds(self, n_iterations: int) -> int:
        """Return the total number of rounds of a search with `n_iterations`."""
        if self.strategy.method == "exhaustive":
            return ceil(len(self._all_positions) / self.strategy.n_particles)
        return n_iterations + 1

    def run_round(self, workers: WorkerPool) -> list[Trial]:
        """Move the particles, train their candidates, and return the new trials."""
        rng = np.random.default_rng([self.state.seed, _ROUND_STREAM, len(self.state.rounds)])
        swarm, candidates, keys = self._propose_candidates(rng)
        trained_particles = self._select_particles_to_train(keys)
        jobs = self._create_jobs(candidates, trained_particles, swarm, rng)
        trials = self._train_candidates(workers, jobs)
        new_trials = dict(zip(trained_particles, trials, strict=True))
        for particle, trial in new_trials.items():
            self._trials_by_key[keys[particle]] = trial

        evaluations = []
        for particle, position in enumerate(swarm.positions.tolist()):
            trial = new_trials.get(particle, self._trials_by_key[keys[particle]])
            is_repeated = particle not in new_trials
            evaluations.append(ParticleEvaluation(tuple(position), trial, is_repeated))
        sort_keys = [self.strategy.compute_sort_key(evaluation.trial) for evaluation in evaluations]
        swarm = swarm.scored(sort_keys)
        rounds = (*self.state.rounds, tuple(evaluations))
        self.state = self.state._replace(swarm=swarm, rounds=rounds)
        return trials

    def refit_finalists(self, workers: WorkerPool, finalists: list[Trial]) -> list[Trial]:
        """Train the `finalists` further on `workers`, and return the new trials."""
        if not self.strategy.refit_steps:
            return []
        rng = np.random.default_rng([self.state.seed, _REFIT_STREAM])
        seed = _draw_seed(rng)
        refits_by_finalist = dict(self.state.refits)
        pending_finalists = [trial for trial in finalists if trial not in refits_by_finalist]
        jobs = [
            Job(
                trial.candidate,
                steps=self.strategy.refit_steps,
                status="refitted",
                seed=seed,
                batch_seed=seed,
                average=self.strategy.average,
                parent=trial,
            )
            for trial in pending_finalists
        ]
        trials = [trial for trial, _ in workers.map(_run_job, jobs)]
        refits = (*self.state.refits, *zip(pending_finalists, trials, strict=True))
        self.state = self.state._replace(refits=refits)
        return trials

    def _propose_candidates(
        self, rng: np.random.Generator
    ) -> tuple[Swarm, list[Candidate], list[Hashable]]:
        """Return the moved swarm, its candidates, and the keys of their circuits."""
        space = self.space
        swarm = self._move_swarm(rng)
        positions = swarm.positions.copy()
        candidates = []
        keys: list[Hashable] = []
        for position in positions:
            if self.is_worst_case:
                candidate = space.build_costliest_candidate()
            else:
                candidate = space.decode(np.rint(position))
            if self.strategy.distinct:
                if self.strategy.method != "exhaustive":
                    candidate = self._redraw_until_new(candidate, keys, rng)
                candidate = space.simplify(candidate)
                candidate = space.enforce_limits(candidate, rng)
                position[:] = space.encode(candidate)
            candidates.append(candidate)
            keys.append(space.compute_key(candidate))
        return replace(swarm, positions=positions), candidates, keys

    def _select_particles_to_train(self, keys: list[Hashable]) -> list[int]:
        """Return all particles or, under `distinct`, the first with each new circuit in `keys`."""
        if not self.strategy.distinct:
            return list(range(len(keys)))
        particles = []
        for particle, key in enumerate(keys):
            if key not in self._trials_by_key and keys.index(key) == particle:
                particles.append(particle)
        return particles

    def _redraw_until_new(
        self, candidate: Candidate, round_keys: list[Hashable], rng: np.random.Generator
    ) -> Candidate:
        """Redraw the redundant gates of `candidate`, or any one choice if its circuit is not new.

        Args:
            candidate: The proposed candidate.
            round_keys: The keys of the circuits that this round has proposed so far.
            rng: The round's generator.
        """
        choices = np.array(self.space.encode(candidate))
        for _ in range(_MAX_REDRAWS):
            indices = self.space.find_redundant_choices(candidate)
            if not indices:
                key = self.space.compute_key(candidate)
                if key not in self._trials_by_key and key not in round_keys:
                    break
                indices = [int(rng.integers(len(choices)))]
            choices[indices] = draw_options(self._prior[indices], rng, len(indices))
            candidate = self.space.decode(choices)
        return candidate

    def _move_swarm(self, rng: np.random.Generator) -> Swarm:
        strategy = self.strategy
        swarm = self.state.swarm
        n_choices, n_options = self._prior.shape
        if strategy.method == "exhaustive":
            start = len(self.state.rounds) * strategy.n_particles
            positions = self._all_positions[start : start + strategy.n_particles]
            return Swarm(
                positions,
                velocities=np.zeros_like(positions),
                best_positions=positions,
                best_scores=(None,) * len(positions),
            )
        if strategy.method == "random" or swarm is None or not _has_valid_score(swarm):
            return Swarm.scatter(strategy.n_particles, n_choices, self._prior, rng)
        if strategy.categorical:
            return CategoricalRule(self._prior).move(swarm, rng)
        return ClassicRule(n_options).move(swarm, rng)

    def _create_jobs(
        self,
        candidates: list[Candidate],
        particles: list[int],
        swarm: Swarm,
        rng: np.random.Generator,
    ) -> list[Job]:
        batch_seed = _draw_seed(rng)
        return [
            Job(
                candidates[particle],
                steps=self.strategy.steps,
                status="trained",
                seed=_draw_seed(rng),
                batch_seed=batch_seed,
                average=self.strategy.average,
                n_init=self.strategy.n_init,
                parent=self._select_parent(candidates[particle], particle, swarm),
            )
            for particle in particles
        ]

    def _select_parent(self, candidate: Candidate, particle: int, swarm: Swarm) -> Trial | None:
        """Return the trial whose weights `candidate` inherits, or None.

        Args:
            candidate: The candidate to train.
            particle: The index of its particle.
            swarm: The parent is the best trial of its leader or of `particle`, whichever shares
                more choices with `candidate`.
        """
        if not self.strategy.inherit_weights:
            return None
        parents = []
        for index in (swarm.leader, particle):
            if swarm.best_scores[index] is None:
                continue
            best_candidate = self.space.decode(np.rint(swarm.best_positions[index]))
            trial = self._trials_by_key[self.space.compute_key(best_candidate)]
            if trial.params:
                parents.append(trial)
        choices = self.space.encode(candidate)

        def count_shared_choices(trial: Trial) -> int:
            return sum(map(eq, self.space.encode(trial.candidate), choices, strict=True))

        return max(parents, key=count_shared_choices, default=None)

    def _train_candidates(self, workers: WorkerPool, jobs: list[Job]) -> list[Trial]:
        """Run `jobs` on `workers`. Under early dropping, only the best get all their steps."""
        screening_steps = int(self.strategy.steps * SCREENING_FRACTION)
        if not (self.strategy.early_dropping and screening_steps):
            return [trial for trial, _ in workers.map(_run_job, jobs)]

        screening_jobs = [
            job._replace(
                steps=screening_steps, status="dropped", n_validation_samples=N_SCREENING_SAMPLES
            )
            for job in jobs
        ]
        screening_results = workers.map(_run_job, screening_jobs)
        trials = [trial for trial, _ in screening_results]
        survivor_count = ceil(len(jobs) * SURVIVOR_FRACTION)
        survivor_indices = self.strategy.argsort_trials(trials)[:survivor_count]

        remaining_jobs = []
        for index in survivor_indices:
            job = jobs[index]
            _, states = screening_results[index]
            steps = job.steps - screening_steps
            remaining_jobs.append(
                job._replace(steps=steps, seed=job.seed + 1, n_init=1, states=states)
            )
        remaining_results = workers.map(_run_job, remaining_jobs)
        for index, (trial, _) in zip(survivor_indices, remaining_results, strict=True):
            trials[index] = trial._replace(steps=trial.steps + trials[index].steps)
        return trials

    @cached_property
    def _all_positions(self) -> np.ndarray:
        """A position for each circuit, in random order so that each round is an unbiased sample."""
        rng = np.random.default_rng([self.state.seed, _ORDER_STREAM])
        positions = np.array(self.space.list_distinct_choices(), dtype=float)
        return rng.permutation(positions)


def _run_job(problem: Problem, job: Job) -> tuple[Trial, TrainStates]:
    return problem.run_job(job)


def _has_valid_score(swarm: Swarm) -> bool:
    return any(score is not None for score in swarm.best_scores)


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))
