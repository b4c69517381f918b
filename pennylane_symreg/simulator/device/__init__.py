"""The PennyLane device `symreg.qubit`."""

from .qubit import SymregQubit

__all__ = ["SymregQubit"]
