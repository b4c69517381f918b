"""Symbolic arrays, which record each gate angle as a formula of the circuit's arguments."""

from . import functions  # noqa: F401  Importing it populates `values.ARRAY_FUNCTIONS`.
from .formula import Formula
from .graph import FrozenGraph, Graph
from .values import TracedArray, lift_value

__all__ = [
    "Formula",
    "FrozenGraph",
    "Graph",
    "TracedArray",
    "lift_value",
]
