"""Split the batches that a device would simulate incorrectly."""

import pennylane as qp

from ..types import Tape, TransformResult

# `broadcast_expand` leaves other gates, such as the MultiRZ of IQPEmbedding, with a stale
# `batch_size`.
_SPLITTABLE_GATES = frozenset(
    {"RX", "RY", "RZ", "CRX", "CRY", "CRZ", "Rot", "PhaseShift", "AngleEmbedding", "StatePrep"}
    | {"AmplitudeEmbedding"}
)
# From this width, `default.qubit` mixes the samples of batched rotations under autograd.
_MIN_WIRES_WITH_BATCH_BUG = 12


def needs_batch_split(tape: Tape, device_name: str) -> bool:
    """Return whether `tape` must pass through `split_batch` to run correctly on `device_name`."""
    batched_gate_names = {op.name for op in tape.operations if op.batch_size}
    if device_name == "default.qubit":
        return len(tape.wires) >= _MIN_WIRES_WITH_BATCH_BUG
    if device_name.startswith("lightning."):
        return not batched_gate_names <= _SPLITTABLE_GATES
    return False


def split_batch(tape: Tape) -> TransformResult:
    """Return one tape per sample, in which no gate has a stale `batch_size`."""
    sample_tapes, combine = qp.transforms.broadcast_expand(tape)
    stale_indices = [index for index, op in enumerate(sample_tapes[0].operations) if op.batch_size]
    if not stale_indices:
        return sample_tapes, combine

    rebuilt_tapes = []
    for sample_tape in sample_tapes:
        operations = list(sample_tape.operations)
        for index in stale_indices:
            leaves, structure = qp.pytrees.flatten(operations[index])
            operations[index] = qp.pytrees.unflatten(leaves, structure)
        rebuilt_tapes.append(
            sample_tape.copy(operations=operations, trainable_params=sample_tape.trainable_params)
        )
    return rebuilt_tapes, combine
