import numpy as np
import pytest

from pennylane_symreg.search import CategoricalRule, ClassicRule, Swarm

UNIFORM_PRIOR = np.full(13, 1 / 13)


def minimize_fitness(compute_fitness, rule, n_choices, seed):
    rng = np.random.default_rng(seed)
    swarm = Swarm.scatter(16, n_choices, UNIFORM_PRIOR, rng)
    for _ in range(60):
        scores = [compute_fitness(choices) for choices in swarm.choices]
        swarm = rule.move(swarm.scored(scores), rng)
        assert 1 <= swarm.positions.min() <= swarm.positions.max() <= 13
    return swarm.best_scores[swarm.leader]


def test_classic_rule_matches_velocity_formula():
    positions = np.array([[2.0], [9.0]])
    velocities = np.array([[1.0], [-2.0]])
    best_positions = np.array([[4.0], [5.0]])
    swarm = Swarm(positions, velocities, best_positions, best_scores=(0.5, 0.2))
    r1, r2 = np.random.default_rng(3).random((2, 2, 1))
    cognitive_term = 1.5 * r1 * (best_positions - positions)
    social_term = 1.5 * r2 * (5 - positions)
    expected_velocities = np.clip(0.7 * velocities + cognitive_term + social_term, -6, 6)

    updated_swarm = ClassicRule(13).move(swarm, np.random.default_rng(3))

    np.testing.assert_allclose(updated_swarm.velocities, expected_velocities)
    np.testing.assert_allclose(updated_swarm.positions, positions + expected_velocities)


def test_classic_rule_minimizes_quadratic():
    def compute_squared_distance(choices):
        return np.sum((choices - [1, 7, 13, 4]) ** 2)

    assert minimize_fitness(compute_squared_distance, ClassicRule(13), n_choices=4, seed=0) == 0


def test_categorical_rule_beats_classic_rule_on_unordered_options():
    costs = np.random.default_rng(0).random((8, 14))
    minimum_cost = costs[:, 1:].min(axis=1).sum()

    def compute_cost(choices):
        return costs[range(8), choices].sum()

    def compute_mean_regret(rule):
        scores = [minimize_fitness(compute_cost, rule, n_choices=8, seed=seed) for seed in range(5)]
        return np.mean(scores) - minimum_cost

    categorical_regret = compute_mean_regret(CategoricalRule(UNIFORM_PRIOR))
    classic_regret = compute_mean_regret(ClassicRule(13))
    assert categorical_regret < classic_regret / 4


@pytest.mark.parametrize("invalid_score", [None, np.nan, np.inf, -np.inf])
def test_invalid_scores_ignored(invalid_score):
    swarm = Swarm.scatter(3, 2, UNIFORM_PRIOR, np.random.default_rng(0))
    swarm = swarm.scored([invalid_score, 2.0, 1.0])
    swarm = swarm.scored([invalid_score, 3.0, invalid_score])
    assert swarm.best_scores == (None, 2.0, 1.0)
    assert swarm.leader == 2
