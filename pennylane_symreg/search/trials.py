"""The interface between the search driver and a task: candidates, jobs and trials.

The driver does not depend on QCNNs or on labels. A task supplies a `SearchSpace` and a `Problem`.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._core.storage import storable
from ..training.objective import TrainState

type TrainStates = tuple[TrainState, ...]
"""The state of each of a candidate's models."""


class Candidate(Hashable, Protocol):
    """One circuit that a search may try."""

    @property
    def n_two_wire_gates(self) -> int:
        """The number of two-wire gates that `gate_cost` multiplies."""


@storable("Trial", {"candidate": "block"})
class Trial(NamedTuple):
    """The result of training one candidate."""

    candidate: Any
    status: str  # "trained", "dropped" after a short training, "refitted" or "failed".
    steps: int  # The number of training steps that it took.
    loss: float | None = None  # Its validation loss, or None if it failed.
    accuracy: float | None = None  # Its validation accuracy, if it classifies.
    # The weights and the head's parameters of each of its models.
    params: tuple[tuple[tuple[float, ...], tuple[float, ...]], ...] = ()
    reason: str | None = None  # The error message, if it failed.
    score: float | None = None  # By the search's metric.
    n_parameters: int | None = None  # The total of its circuits and heads.


class Job(NamedTuple):
    """A request to train one candidate.

    The order of the fields enters the key under which a checkpoint stores the job.
    """

    candidate: Any
    steps: int  # The number of steps to add to each model.
    status: str  # The status of the trial, unless it fails.
    seed: int  # Seeds the initial weights and the shot noise.
    batch_seed: int  # Seeds the batches. A round's jobs share it, so their scores are comparable.
    # Whether to score the mean weights of the last quarter of the steps, which have less
    # mini-batch noise than the final weights.
    average: bool
    n_init: int = 1  # The number of initialisations to train. The best one is returned.
    # A trial whose weights the first initialisation inherits, where their gates agree.
    parent: Trial | None = None
    states: TrainStates = ()  # The final states of an earlier job on this candidate, to resume.
    n_validation_samples: int | None = None  # The number to score on, or None for all.


class Problem(Protocol):
    """Trains and scores candidates. It is sent to each worker process once."""

    def run_job(self, job: Job) -> tuple[Trial, TrainStates]:
        """Return the trial of `job` and the final states. A failure is returned as a trial."""


class SearchSpace(Protocol):
    """A set of candidates, each of which is a vector of choices that count from 1."""

    def compute_prior(self, rotation_bias: float) -> np.ndarray:
        """Return the probability of each option, with shape `(n_choices, n_options)`."""

    def decode(self, choices: Iterable[int]) -> Any:
        """Return the candidate that `choices` encode."""

    def encode(self, candidate: Any) -> list[int]:
        """Return the choices that encode `candidate`."""

    def compute_key(self, candidate: Any) -> Hashable:
        """Return a value that is equal for two candidates only if they are the same circuit."""

    def find_redundant_choices(self, candidate: Any) -> list[int]:
        """Return the indices of the choices whose gates are redundant in `candidate`."""

    def simplify(self, candidate: Any) -> Any:
        """Return `candidate` without its redundant gates."""

    def enforce_limits(self, candidate: Any, rng: np.random.Generator) -> Any:
        """Return `candidate`, or if it exceeds a size limit, a valid neighbour drawn by `rng`."""

    def build_costliest_candidate(self) -> Any:
        """Return the candidate that takes the most circuits to differentiate."""

    def list_distinct_choices(self) -> list[list[int]]:
        """Return the choices of one candidate for each distinct circuit."""
