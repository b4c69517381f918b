"""Capture a user's circuit: its gates for one sample or a batch, and where W starts."""

from .circuit import CapturedCircuit
from .record import cut, lock_queue

__all__ = ["CapturedCircuit", "cut", "lock_queue"]
