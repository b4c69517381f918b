"""Particle swarm optimisation over vectors of discrete choices.

A position has one coordinate per choice, between 1 and `n_options`. The caller scores the
positions, so a score may be any sortable value. Lower is better.

Examples:
    >>> rng = np.random.default_rng(0)
    >>> prior = np.full(13, 1 / 13)
    >>> swarm = Swarm.scatter(n_particles=12, n_choices=3, prior=prior, rng=rng)
    >>> rule = CategoricalRule(prior)
    >>> for _ in range(20):
    ...     distances = (swarm.choices != [6, 6, 8]).sum(axis=1)
    ...     swarm = rule.move(swarm.scored(distances.tolist()), rng)
    >>> swarm.best_positions[swarm.leader]
    array([6., 6., 8.])
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.storage import storable

MAX_SPEED_FRACTION = 0.5
"""The maximum speed along one coordinate, as a fraction of the coordinate's range."""

_MAX_MUTATION_RATE = 0.5


def draw_options(
    prior: np.ndarray, rng: np.random.Generator, shape: int | tuple[int, ...]
) -> np.ndarray:
    """Draw an array of options, which count from 1.

    Args:
        prior: The relative probability of each option, with shape `(n_options,)` for all choices
            or `(n_choices, n_options)`.
        rng: The random number generator.
        shape: The shape of the result. Its last axis indexes the choices.
    """
    cumulative_odds = prior.cumsum(axis=-1)
    cumulative_probabilities = cumulative_odds / cumulative_odds[..., -1:]
    uniform_draws = rng.random(shape)
    return np.sum(uniform_draws[..., None] >= cumulative_probabilities, axis=-1) + 1


@storable("Swarm")
@dataclass(frozen=True, eq=False)
class Swarm:
    """The current position and the best position of each particle.

    Attributes:
        positions: The current positions, with shape `(n_particles, n_choices)`.
        velocities: The last move of each particle under `ClassicRule`, with the same shape.
        best_positions: The best position of each particle so far, with the same shape.
        best_scores: The score at each best position, or None before a particle's first valid score.
    """

    positions: np.ndarray
    velocities: np.ndarray
    best_positions: np.ndarray
    best_scores: tuple[Any, ...]

    @classmethod
    def scatter(
        cls, n_particles: int, n_choices: int, prior: np.ndarray, rng: np.random.Generator
    ) -> Swarm:
        """Create a swarm with random positions and uniformly random velocities.

        Args:
            n_particles: The number of particles.
            n_choices: The number of coordinates of a position.
            prior: The probability of each option, with shape `(n_options,)` or
                `(n_choices, n_options)`.
            rng: The random number generator.
        """
        shape = (n_particles, n_choices)
        n_options = prior.shape[-1]
        options = draw_options(prior, rng, shape)
        jitter = rng.uniform(-0.5, 0.5, shape)
        positions = (options + jitter).clip(1, n_options)
        max_speed = MAX_SPEED_FRACTION * (n_options - 1)
        velocities = rng.uniform(-max_speed, max_speed, shape)
        return cls(
            positions, velocities, best_positions=positions, best_scores=(None,) * n_particles
        )

    @property
    def choices(self) -> np.ndarray:
        """The positions, rounded to integer options."""
        return np.rint(self.positions).astype(int)

    @property
    def leader(self) -> int:
        """The index of the particle with the best score so far, or 0 while there is none."""
        particles = [index for index, score in enumerate(self.best_scores) if score is not None]
        return min(particles, key=lambda particle: self.best_scores[particle], default=0)

    def scored(self, scores: Sequence[Any]) -> Swarm:
        """Return the swarm with its best positions updated from one score per particle.

        A score of None, NaN or infinity is ignored.
        """
        best_positions = self.best_positions.astype(float)
        best_scores = list(self.best_scores)
        for particle, (score, best_score) in enumerate(zip(scores, self.best_scores, strict=True)):
            if score is None or not np.isfinite(score).all():
                continue
            if best_score is None or score < best_score:
                best_positions[particle] = self.positions[particle]
                best_scores[particle] = score
        return replace(self, best_positions=best_positions, best_scores=tuple(best_scores))


@dataclass(frozen=True)
class ClassicRule:
    r"""The standard velocity update, which treats neighbouring options as similar.

    $v \gets w v + c_1 r_1 (\rho - x) + c_2 r_2 (\gamma - x)$, then $x \gets x + v$, where $\rho$
    is the particle's best position, $\gamma$ is the swarm's, and $r_1, r_2$ are uniform on [0, 1)
    for each coordinate. Velocities and positions are clipped to their bounds.

    Attributes:
        n_options: The upper bound of a coordinate.
        inertia: $w$.
        cognitive: $c_1$.
        social: $c_2$.
    """

    n_options: int
    inertia: float = 0.7
    cognitive: float = 1.5
    social: float = 1.5

    def move(self, swarm: Swarm, rng: np.random.Generator) -> Swarm:
        """Return `swarm` after one update, with random factors from `rng`."""
        r1, r2 = rng.random((2, *swarm.positions.shape))
        leader_position = swarm.best_positions[swarm.leader]
        cognitive_term = self.cognitive * r1 * (swarm.best_positions - swarm.positions)
        social_term = self.social * r2 * (leader_position - swarm.positions)
        acceleration = cognitive_term + social_term
        max_speed = MAX_SPEED_FRACTION * (self.n_options - 1)
        velocities = (self.inertia * swarm.velocities + acceleration).clip(-max_speed, max_speed)
        positions = (swarm.positions + velocities).clip(1, self.n_options)
        return replace(swarm, positions=positions, velocities=velocities)


@dataclass(frozen=True, eq=False)
class CategoricalRule:
    """An update for unordered options, which copies coordinates and never averages them.

    Attributes:
        prior: The probability of each option in a mutation, as in `Swarm.scatter`.
        social: The probability that a coordinate is copied from the leader's best position.
            Otherwise it is copied from the particle's best position.
        mutations: The mean number of coordinates per particle that are then redrawn from `prior`.
    """

    prior: np.ndarray
    social: float = 0.9
    mutations: float = 1.0

    def move(self, swarm: Swarm, rng: np.random.Generator) -> Swarm:
        """Return `swarm` after one update, with random draws from `rng`."""
        best_choices = np.rint(swarm.best_positions)
        social_draws, mutation_draws = rng.random((2, *best_choices.shape))
        follows_leader = social_draws < self.social
        copied_choices = np.where(follows_leader, best_choices[swarm.leader], best_choices)

        random_choices = draw_options(self.prior, rng, best_choices.shape)
        n_choices = best_choices.shape[1]
        mutation_rate = min(self.mutations / n_choices, _MAX_MUTATION_RATE)
        positions = np.where(mutation_draws < mutation_rate, random_choices, copied_choices)
        return replace(swarm, positions=positions)
