"""The batched state-vector simulator behind the device, the penalty and all training."""

from .lowering import LoweredCircuit, compile_ansatz, encode_samples, lower_operations
from .program import Program, check_width

__all__ = [
    "LoweredCircuit",
    "Program",
    "check_width",
    "compile_ansatz",
    "encode_samples",
    "lower_operations",
]
