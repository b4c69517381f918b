"""The settings that decide which candidates a search tries, and how it ranks them."""

from collections.abc import Iterable
from dataclasses import dataclass

from .._core.validation import (
    MAX_INITIALIZATIONS,
    validate_choice,
    validate_float,
    validate_integer,
)
from .trials import Trial

type SortKey = tuple[bool, float, float, int]
"""Whether a trial was dropped, its fitness, its loss and its two-wire gates. Lower is better."""


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """The algorithm of a search. `QCNNSearch` documents the fields that it has as parameters.

    The names and the order of the fields enter checkpoint fingerprints, so they must not change.
    """

    method: str
    n_particles: int
    steps: int
    n_init: int
    scoring: str  # "loss" or "accuracy". Any other value ranks by `Trial.score`.
    gate_cost: float
    rotation_bias: float
    early_dropping: bool
    inherit_weights: bool
    categorical: bool  # Whether the swarm moves by `CategoricalRule`, or else by `ClassicRule`.
    distinct: bool  # Whether blocks are simplified, and each circuit is trained only once.
    average: bool  # Whether a candidate's weights are the mean over its last steps.
    n_finalists: int
    refit_steps: int

    def __post_init__(self) -> None:
        validate_choice(self.method, "method", ("pso", "random", "exhaustive"))
        gate_cost = validate_float(self.gate_cost, "gate_cost")
        rotation_bias = validate_float(self.rotation_bias, "rotation_bias", positive=True)
        # Store both as floats, since 0 and 0.0 have different fingerprints.
        object.__setattr__(self, "gate_cost", gate_cost)
        object.__setattr__(self, "rotation_bias", rotation_bias)
        validate_integer(self.n_particles, "n_particles", limit=MAX_INITIALIZATIONS)
        validate_integer(self.steps, "steps")
        validate_integer(self.n_init, "n_init", limit=MAX_INITIALIZATIONS)
        validate_integer(self.n_finalists, "n_finalists", limit=MAX_INITIALIZATIONS)
        validate_integer(self.refit_steps, "refit_steps", minimum=0)
        validate_choice(self.early_dropping, "early_dropping", (True, False))
        validate_choice(self.inherit_weights, "inherit_weights", (True, False))

    def compute_fitness(self, trial: Trial) -> float | None:
        """Return the value that the search minimises, or None if `trial` failed.

        It is the loss, the error rate or the negated score, plus `gate_cost` per two-wire gate.
        """
        if trial.loss is None:
            return None
        if self.scoring == "loss":
            error = trial.loss
        elif self.scoring == "accuracy":
            assert trial.accuracy is not None
            error = 1 - trial.accuracy
        else:
            assert trial.score is not None
            error = -trial.score
        return error + self.gate_cost * trial.candidate.n_two_wire_gates

    def compute_sort_key(self, trial: Trial) -> SortKey | None:
        """Return the key that orders valid trials, or None if `trial` failed.

        A dropped trial was trained and scored on fewer samples, so it sorts after all others.
        """
        fitness = self.compute_fitness(trial)
        if fitness is None or trial.loss is None:
            return None
        is_dropped = trial.status == "dropped"
        return is_dropped, fitness, trial.loss, trial.candidate.n_two_wire_gates

    def argsort_trials(self, trials: Iterable[Trial]) -> list[int]:
        """Return the indices of the valid trials, best first. The earlier trial wins a tie."""
        keyed_indices = []
        for index, trial in enumerate(trials):
            sort_key = self.compute_sort_key(trial)
            if sort_key is not None:
                keyed_indices.append((sort_key, index))
        return [index for _, index in sorted(keyed_indices)]

    def sort_trials(self, trials: list[Trial]) -> list[Trial]:
        """Return the valid trials, best first."""
        return [trials[index] for index in self.argsort_trials(trials)]
