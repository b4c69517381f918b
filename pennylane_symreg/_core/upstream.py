"""Adapt to the installed builds of JAX and Lightning."""

import sys
import warnings
from functools import cache
from importlib import import_module

import pennylane as qp


@cache
def enable_jax_support() -> None:
    """Restore `jax.core.is_concrete` and `concrete_or_error`, which PennyLane 0.45 calls.

    JAX 0.11 removed them. PennyLane calls them while it records a QNode, before any method of a
    device runs, so the device cannot wait for its first JAX array.
    """
    jax = sys.modules.get("jax")  # PennyLane imports JAX if it is installed.
    if jax is None or jax.__version_info__ < (0, 11):
        return

    def is_concrete(value: object) -> bool:
        return not isinstance(value, jax.core.Tracer) or value.to_concrete_value() is not None

    extended_core = import_module("jax.extend.core")
    vars(jax.core).setdefault("is_concrete", is_concrete)
    vars(jax.core).setdefault("concrete_or_error", extended_core.concrete_or_error)


@cache
def select_default_device() -> str:
    """Return `"lightning.qubit"`, or `"default.qubit"` if Lightning has no binary installed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Lightning warns before it raises.
            qp.device("lightning.qubit", wires=1, seed=0)  # Unseeded, it draws from `np.random`.
    except ImportError:
        return "default.qubit"
    return "lightning.qubit"
