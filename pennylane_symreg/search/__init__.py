"""Architecture search: particle swarms, the search spaces, and the rounds of training."""

from .gate_space import GateSpace
from .swarm import CategoricalRule, ClassicRule, Swarm

__all__ = ["CategoricalRule", "ClassicRule", "GateSpace", "Swarm"]
