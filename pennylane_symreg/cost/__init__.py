"""The cost of a run on devices: `plan` counts it in advance, and `budget` limits it."""

from .budgeting import Budget, budget
from .planning import Plan, plan

__all__ = ["Budget", "Plan", "budget", "plan"]
