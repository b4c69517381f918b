"""State preparation by gates that are the same for every state, so that only angles vary.

Each wire gets a rotation for every value of the wires before it (Möttönen et al., 2005). With
signed angles, a real state needs only the RY stage: 2^n - 2 CNOTs on n wires.
"""

from functools import lru_cache

import numpy as np

from .ansatz import Ansatz, Gate


@lru_cache(maxsize=8)
def build_preparation(n_wires: int, has_phases: bool) -> Ansatz:
    """Build the gates that map the all-zero state to any state, up to a global phase.

    Args:
        n_wires: The number of wires.
        has_phases: Whether to add the RZ stage, which complex states require.
    """
    rotation_names = ["RY"]
    if has_phases:
        rotation_names.append("RZ")
    gates = []
    next_weight = 0
    for name in rotation_names:
        for wire in range(n_wires):
            for step in range(1, 2**wire + 1):
                gates.append(Gate(name, (wire,), next_weight))
                next_weight += 1
                if wire > 0:
                    # The control is the bit in which a cyclic Gray code changes next.
                    lowest_set_bit = step & -step
                    control_distance = min(lowest_set_bit.bit_length(), wire)
                    gates.append(Gate("CNOT", (wire - control_distance, wire)))
    return Ansatz(tuple(gates), n_wires)


def compute_preparation_angles(states: np.ndarray, has_phases: bool) -> np.ndarray:
    """Compute the weights with which the ansatz of `build_preparation` prepares each state.

    Args:
        states: State vectors of shape `(n_states, 2**n_wires)`.
        has_phases: Whether the ansatz has the RZ stage. Without it, `states` must be real.

    Returns:
        An array of shape `(n_states, n_weights)`.
    """
    amplitudes = states.real
    if has_phases:
        amplitudes = np.abs(states)
    phases = np.angle(states)

    # Each iteration eliminates the last wire, so the angles are collected in reverse wire order.
    ry_angles = []
    rz_angles = []
    while amplitudes.shape[1] > 1:
        ry_angles.append(2 * np.arctan2(amplitudes[:, 1::2], amplitudes[:, ::2]))
        rz_angles.append(phases[:, 1::2] - phases[:, ::2])
        amplitudes = np.hypot(amplitudes[:, 1::2], amplitudes[:, ::2])
        phases = (phases[:, 1::2] + phases[:, ::2]) / 2

    multiplexer_angles = ry_angles[::-1]
    if has_phases:
        multiplexer_angles += rz_angles[::-1]
    return np.hstack([_decompose_multiplexer(angles) for angles in multiplexer_angles])


def _decompose_multiplexer(angles: np.ndarray) -> np.ndarray:
    """Convert `angles`, one for each control value, to those between the CNOTs, in time order."""
    n_angles = angles.shape[1]
    for _ in range(n_angles.bit_length() - 1):  # A Walsh-Hadamard transform.
        even = angles[:, ::2]
        odd = angles[:, 1::2]
        angles = np.hstack([even + odd, even - odd]) / 2
    steps = np.arange(n_angles)
    gray_code = steps ^ (steps >> 1)
    return angles[:, gray_code]
