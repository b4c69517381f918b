"""Workarounds for bugs in PennyLane 0.45, its devices and its plugins.

`tests/test_workarounds.py` reproduces each bug without this package. When one of those tests
fails, the bug is fixed upstream, and its workaround can be removed.
"""

from .adjoint import decompose_for_adjoint
from .batches import split_batch
from .constants import detach_parameters, freeze_constants
from .decomposition import convert_to_differentiable_gates, decompose_once
from .density_matrices import measure_density_matrices
from .devices import (
    NATIVE_DIFF_METHODS,
    apply_workarounds,
    avoid_known_bugs,
    check_remote_wires,
    supports_trainable_batch,
    uses_backpropagation,
)
from .exponentials import contains_exponential
from .gradient_checks import check_gradient
from .parameter_shift import expand_for_shifts, param_shift
from .pauli import convert_to_pauli_sentence
from .state_preparation import merge_preparations, renormalize_state

__all__ = [
    "NATIVE_DIFF_METHODS",
    "apply_workarounds",
    "avoid_known_bugs",
    "check_gradient",
    "check_remote_wires",
    "contains_exponential",
    "convert_to_differentiable_gates",
    "convert_to_pauli_sentence",
    "decompose_for_adjoint",
    "decompose_once",
    "detach_parameters",
    "expand_for_shifts",
    "freeze_constants",
    "measure_density_matrices",
    "merge_preparations",
    "param_shift",
    "renormalize_state",
    "split_batch",
    "supports_trainable_batch",
    "uses_backpropagation",
]
