"""Select and apply the workarounds that a device needs."""

from operator import itemgetter

import pennylane as qp

from ..types import DiffMethod, Tape, TransformResult
from ..upstream import enable_jax_support
from .adjoint import decompose_for_adjoint
from .batches import needs_batch_split, split_batch
from .decomposition import convert_to_differentiable_gates, expand_controlled_gate
from .gradient_checks import check_decomposition_angles

NATIVE_DIFF_METHODS = ("best", "adjoint", "backprop", "device")
"""The values of `diff_method` for which `symreg.qubit` uses its own adjoint method."""


def apply_workarounds(qnode: qp.QNode) -> qp.QNode:
    """Return a copy of `qnode` that applies `avoid_known_bugs` for its device."""
    enable_jax_support()
    return avoid_known_bugs(qnode, device_name=qnode.device.name, diff_method=qnode.diff_method)


@qp.transform
def avoid_known_bugs(
    tape: Tape, device_name: str, diff_method: DiffMethod = "best", split: bool = True
) -> TransformResult:
    """Rewrite the gates and batches that a device computes incorrectly, and only those.

    Args:
        tape: The circuit.
        device_name: The name of the device that will run it.
        diff_method: The method that will differentiate it.
        split: Whether to split such a batch. A caller that applies `split_batch` passes False.
    """
    if _uses_native_gradient(device_name, tape, diff_method):
        return (tape,), itemgetter(0)
    with qp.QueuingManager.stop_recording():
        tape = _rewrite_gates(tape, device_name, diff_method)
        if device_name.startswith("lightning.") and not tape.shots:
            tape = decompose_for_adjoint(tape)
        if needs_batch_split(tape, device_name) and split:
            return split_batch(tape)
    return (tape,), itemgetter(0)


def uses_backpropagation(device_name: str | None, shots: object, diff_method: DiffMethod) -> bool:
    """Return whether the gradient goes through every gate's matrix, and stores every state.

    Args:
        device_name: The name of the device.
        shots: The shots of the circuit. Only their truth value is used.
        diff_method: The requested differentiation method.
    """
    is_default_device = device_name in ("default.qubit", "default.mixed")
    return is_default_device and not shots and diff_method in ("best", "backprop")


def supports_trainable_batch(device_name: str, tape: Tape, diff_method: DiffMethod) -> bool:
    """Return whether a device differentiates a batched parameter, such as `x * w`, in one run.

    Args:
        device_name: The name of the device.
        tape: The circuit, of which only the shots matter.
        diff_method: The requested differentiation method.
    """
    if device_name == "default.qubit":
        return uses_backpropagation(device_name, tape.shots, diff_method)
    return _uses_native_gradient(device_name, tape, diff_method)


def check_remote_wires(device_name: str, wires: qp.wires.Wires | None) -> None:
    """Reject the `wires` for which `qiskit.remote` raises or returns wrong probabilities."""
    if device_name != "qiskit.remote" or wires is None:
        return
    labels = list(wires)
    if labels != list(range(len(labels))):
        raise ValueError(
            f"This `qiskit.remote` device has `wires={labels}`, but the plugin is only correct "
            f"for 0 to n - 1 in order. Create it with `wires={len(labels)}`, and choose physical "
            "qubits with `initial_layout=`."
        )


def _uses_native_gradient(device_name: str, tape: Tape, diff_method: DiffMethod) -> bool:
    return device_name == "symreg.qubit" and not tape.shots and diff_method in NATIVE_DIFF_METHODS


def _rewrite_gates(tape: Tape, device_name: str, diff_method: DiffMethod) -> Tape:
    """Return `tape` in gates that `diff_method` differentiates correctly on `device_name`."""
    is_backpropagation = uses_backpropagation(device_name, tape.shots, diff_method)
    supports_any_matrix = is_backpropagation and device_name == "default.qubit"
    gates = convert_to_differentiable_gates(tape.operations, as_matrices=supports_any_matrix)
    if not supports_any_matrix:
        gates = [new_gate for gate in gates for new_gate in expand_controlled_gate(gate)]
    if not is_backpropagation:
        for gate in gates:
            check_decomposition_angles(gate)

    is_unchanged = list(map(id, gates)) == list(map(id, tape.operations))
    if is_unchanged:
        return tape
    return tape.copy(operations=gates)
